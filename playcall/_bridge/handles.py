"""What a host uses in place of the engine's objects, from any thread. Nothing here waits."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar

from playcall._bridge.block import Block
from playcall._bridge.thread import post_if_running
from playcall.host import CallRecord, Chat, Plan, Report, Run
from playcall.ports.errors import Aborted
from playcall.ports.values import Identity, RunResult, View
from playcall.ports.wire import JsonObject
from playcall.runtime.session import Session
from playcall.snapshot.store import SessionStore
from playcall.supervision import abort, timeouts
from playcall.supervision.abort import Cancellable

T = TypeVar("T")
Inner = TypeVar("Inner")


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

    def attach(self, scope: Cancellable) -> None:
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


class Handle(Generic[Inner]):
    """Stands for an object that lives on the Trio thread."""

    def __init__(self, inner: Inner, block: Block[Any]) -> None:
        self._inner = inner
        self._block = block

    def _look(self, function: Callable[[Inner], T]) -> T:
        return self._block.look(lambda: function(self._inner))


class SessionHandle(Handle[Session]):
    @property
    def identity(self) -> Identity:
        return self._inner.identity

    @property
    def result(self) -> RunResult:
        """Where the session stands, in the form of a boundary's result."""
        return self._look(lambda session: session.result)

    def describe(self) -> View:
        """Return the state, the pending questions and the actions on offer."""
        return self._look(Session.describe)

    def export_snapshot(self) -> JsonObject | None:
        """Return a snapshot, unless the session is closed, in a boundary, or finished."""
        return self._look(Session.export_snapshot)

    def park(self) -> JsonObject | None:
        """Close the session, to be restored later, and return its snapshot."""
        return self._look(Session.park)


class StoreHandle(Handle[SessionStore]):
    @property
    def path(self) -> object:
        """Where the store is. It holds no secret."""
        return self._inner.path


class RunHandle(Handle[Run]):
    @property
    def session_id(self) -> str:
        return self._inner.session_id

    @property
    def plan(self) -> Plan:
        return self._inner.plan

    @property
    def calls(self) -> list[CallRecord]:
        """Each agent call of the session, with its state, tokens and cost."""
        return self._look(lambda run: run.calls)

    @property
    def report(self) -> Report:
        """Where the run stands."""
        return self._look(lambda run: run.report)


class ChatHandle(Handle[Chat]):
    @property
    def run(self) -> RunHandle:
        """The session underneath, for its ``session_id``, ``plan``, ``report`` and ``calls``."""
        return RunHandle(self._inner.run, self._block)

    @property
    def mode(self) -> str:
        return self._inner.mode

    @property
    def commands(self) -> dict[str, str]:
        """Each slash command, without its slash, and what it is for."""
        return self._inner.commands

    @property
    def journal(self) -> list[JsonObject]:
        """All that was said and done, as ``{seq, turnId, kind, payload}``."""
        return self._look(lambda chat: list(chat.journal))
