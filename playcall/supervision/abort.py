"""A request to stop, with a reason."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import attrs
import trio

from playcall.ports.errors import Aborted


class Cancellable(Protocol):
    """A ``trio.CancelScope``, or something else that can be cancelled like one."""

    def cancel(self) -> None: ...


class Abort:
    """Cancels the work that it was passed to. It can be shared, and stays aborted for good."""

    __slots__ = ("_reason", "_scopes", "winding_down")

    def __init__(self) -> None:
        self._reason: BaseException | None = None
        self._scopes: set[Cancellable] = set()
        self.winding_down = False
        """A subclass sets this to have new work call `wind_down` instead of beginning."""

    @property
    def aborted(self) -> bool:
        return self._reason is not None

    @property
    def reason(self) -> BaseException | None:
        """The first reason given, or ``None`` before the abort."""
        return self._reason

    def abort(self, reason: BaseException | str = "aborted") -> None:
        """Abort, from any task. Text becomes the message of an ``Aborted`` error."""
        if self._reason is None:
            self._reason = reason if isinstance(reason, BaseException) else Aborted(reason)
            for scope in self._scopes:
                scope.cancel()

    def attach(self, scope: Cancellable) -> None:
        """Have the abort cancel ``scope``: at once, if it has happened."""
        self._scopes.add(scope)
        if self._reason is not None:
            scope.cancel()

    def detach(self, scope: Cancellable) -> None:
        self._scopes.discard(scope)

    def cancelling(self, scope: trio.CancelScope) -> AbstractContextManager[None]:
        """`attach` the scope for the length of a block."""
        return _Attachment(self, scope)

    @property
    def wound_down(self) -> bool:
        """Whether it aborted at the end of `wind_down`, and so has cut no work short."""
        return False

    async def wind_down(self) -> None:
        """Wait to be cancelled, which happens once the work under way is over."""

    def deferring(self) -> AbstractContextManager[None]:
        """Marks work that an abort would waste. A subclass that can wait does so for the block."""
        return nullcontext()


@attrs.define
class _Attachment:
    _abort: Abort
    _scope: trio.CancelScope

    def __enter__(self) -> None:
        self._abort.attach(self._scope)

    def __exit__(self, *exc_info: object) -> None:
        self._abort.detach(self._scope)


async def until_aborted(signal: Abort, work: Callable[[], Awaitable[object]]) -> None:
    with trio.CancelScope() as scope, signal.cancelling(scope):
        await work()
