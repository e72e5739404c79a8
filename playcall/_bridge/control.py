"""Reaching into running work from outside the Trio thread."""

import contextlib
from collections.abc import Iterator
from contextvars import copy_context
from functools import partial

import trio

from playcall._bridge.thread import post_if_running
from playcall.ports.errors import Aborted
from playcall.supervision import abort, timeouts


class Abort(abort.Abort):
    """A ``playcall.Abort`` that any thread, or a signal handler, can set off."""

    __slots__ = ("_reasons",)

    def __init__(self) -> None:
        super().__init__()
        self._reasons: list[BaseException] = []  # Appending picks a winner without a lock.

    @property
    def aborted(self) -> bool:
        return bool(self._reasons)

    @property
    def reason(self) -> BaseException | None:
        return self._reasons[0] if self._reasons else None

    def abort(self, reason: BaseException | str = "aborted") -> None:
        if not self._reasons:
            self._reasons.append(reason if isinstance(reason, BaseException) else Aborted(reason))
            post_if_running(partial(super().abort, self._reasons[0]))

    def attach(self, scope: trio.CancelScope) -> None:
        super().attach(scope)
        if self._reasons:
            scope.cancel()


@contextlib.contextmanager
def timeout_paused() -> Iterator[None]:
    """In a port, stop the clock of each enclosing step's timeout for the block."""
    pause, context = contextlib.ExitStack(), copy_context()
    post_if_running(lambda: context.run(pause.enter_context, timeouts.timeout_paused()))
    try:
        yield
    finally:
        post_if_running(pause.close)
