"""One trip from the engine's thread to the host, and back."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any, ClassVar, Protocol, TypeAlias

import outcome
import trio

Port: TypeAlias = Callable[[], Any]
"""A function of the host's, with its arguments."""


class Caller(Protocol):
    @property
    def interrupted(self) -> bool: ...


class Crossing(ABC):
    """The host runs the ``sinks`` and then the ``work``, in ``context``, until one of them raises.

    The sinks, among which a store and an observer count, are taken from their queue one by one.
    After sinks, the work begins only if ``may_begin``, which is called on the host's thread.
    """

    __slots__ = (
        "_caller",
        "_may_begin",
        "_raise_cancel",
        "_sinks",
        "_unclaimed",
        "_waiter",
        "_work",
        "cancelled",
        "context",
        "ending",
        "finished",
        "is_work",
        "withdrawn",
    )

    cancellation: ClassVar[type[BaseException]]
    """What a port raises when it has been cancelled."""

    def __init__(
        self,
        caller: Caller,
        context: Context,
        sinks: deque[Port],
        work: Port | None,
        may_begin: Callable[[], bool],
    ) -> None:
        self._caller = caller
        self.context = context
        self.ending: outcome.Outcome[Any] | None = None
        self.cancelled = False
        self.is_work = not sinks
        """Whether it has got as far as the work."""
        self._sinks, self._work, self._may_begin = sinks, work, may_begin
        self._unclaimed = [work] if sinks and work else []
        self.finished = self.withdrawn = False
        self._waiter: trio.lowlevel.Task | None = None
        self._raise_cancel: trio.lowlevel.RaiseCancelT | None = None

    def ports(self) -> Iterator[Port]:
        """On the host's thread, yield each port when its turn has come."""
        if not self.is_work:
            while self._sinks:
                yield self._sinks.popleft()
                if self.cancelled:
                    return
            if self._caller.interrupted or not self._may_begin() or not self._claim():
                return
            self.is_work = True
        assert self._work is not None
        yield self._work

    async def wait(self) -> Any:
        """In Trio, wait until the host has really ended, and return what its last port returned.

        A cancellation is passed on to the port that runs, and goes on its way once that raises
        `cancellation`. But if work still waits behind sinks, it is withdrawn, and this raises at
        once. The sinks then go on, and must be waited for again.
        """
        if not self.finished:
            self._waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._pass_on)
        assert self.ending is not None
        try:
            return self.ending.unwrap()
        except self.cancellation:
            if self._raise_cancel is None:
                raise
        return self._raise_cancel()

    def finish(self) -> None:
        """In Trio, learn that ``ending`` is set. A second time does nothing."""
        self.finished = True
        waiter, self._waiter = self._waiter, None
        if waiter is not None:
            trio.lowlevel.reschedule(waiter)

    @abstractmethod
    def _cancel(self) -> None:
        """In Trio, have the host cancel the port that it runs."""

    def _pass_on(self, raise_cancel: trio.lowlevel.RaiseCancelT) -> trio.lowlevel.Abort:
        if self._claim():
            self._waiter, self.withdrawn = None, True
            return trio.lowlevel.Abort.SUCCEEDED
        self._raise_cancel, self.cancelled = raise_cancel, True
        self._cancel()
        return trio.lowlevel.Abort.FAILED

    def _claim(self) -> bool:
        """The host claims the work to begin it, and Trio to withdraw it. Popping picks one."""
        try:
            return bool(self._unclaimed.pop())
        except IndexError:
            return False
