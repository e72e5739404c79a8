"""One trip from the engine's thread to the host, and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sized
from contextvars import Context
from typing import Any, ClassVar, Protocol, TypeAlias

import outcome
import trio

Port: TypeAlias = Callable[[], Any]
"""A function of the host's, with its arguments."""

_UNTIL_ABORTED = 5.0
"""The most seconds that a step waits for its caller's interruption to reach it."""
_TAKEN = outcome.Value(None)


class Caller(Protocol):
    """The host's call into the engine that a crossing belongs to."""

    @property
    def interrupted(self) -> bool: ...

    def wait_briefly(self) -> None: ...


class Backlog(Protocol):
    """Emissions that go before a crossing's port. The host's thread calls these."""

    @property
    def emissions(self) -> Sized: ...

    def deliver_one(self) -> Any:
        """Take the first emission, and return what its sink returns."""

    def may_go_on(self) -> bool:
        """Whether the port is still wanted, now that the sinks have ended."""

    def enter_call(self) -> None:
        """The port is about to begin."""


class Crossing(ABC):
    """The host delivers the ``backlog`` and runs the ``port``, in ``context``, until one raises."""

    __slots__ = (
        "_backlog",
        "_caller",
        "_port",
        "_unclaimed",
        "_waiter",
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
        port: Port | None,
        is_work: bool,
        backlog: Backlog | None,
    ) -> None:
        self._caller, self.context, self._port, self._backlog = caller, context, port, backlog
        self.is_work = is_work and backlog is None
        """Whether it has got as far as a step's work. A sink, a store or an observer is none."""
        self.ending: outcome.Outcome[Any] | None = None
        self.cancelled = self.finished = self.withdrawn = False
        self._unclaimed = [True] if is_work and backlog else []
        self._waiter: trio.lowlevel.Task | None = None

    def ports(self) -> Iterator[Port]:
        """On the host's thread, yield each thing to call when its turn has come."""
        if backlog := self._backlog:
            while backlog.emissions:
                yield backlog.deliver_one
                if self.cancelled:
                    return
            if self._caller.interrupted or not backlog.may_go_on() or not self._claim():
                return
            backlog.enter_call()
            self.is_work = True
        if self._port is not None:
            yield self._port

    async def wait(self) -> Any:
        """In Trio, wait until the host has really ended, and return what its last port returned.

        A cancellation is passed on to the port that runs, and goes on its way once that raises
        `cancellation`. But if work still waits behind sinks, it is withdrawn, and this raises at
        once. The sinks then go on, and must be waited for again.
        """
        if not self.finished:
            self._caller.wait_briefly()
        if not self.finished:
            self._waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._pass_on)
        assert self.ending is not None
        try:
            return self.ending.unwrap()
        except self.cancellation:
            await trio.lowlevel.checkpoint_if_cancelled()
            if self.is_work and self._caller.interrupted:
                # A worker aborts its runs a moment after it is cancelled. This step has not failed.
                await trio.sleep(_UNTIL_ABORTED)
            raise
        finally:
            self.ending = _TAKEN  # An error's traceback refers back to this.

    def finish(self) -> None:
        """In Trio, learn that ``ending`` is set. A second time does nothing."""
        self.finished = True
        waiter, self._waiter = self._waiter, None
        if waiter is not None:
            trio.lowlevel.reschedule(waiter)

    @abstractmethod
    def _cancel(self) -> None:
        """In Trio, have the host cancel the port that it runs."""

    def _pass_on(self, _: trio.lowlevel.RaiseCancelT) -> trio.lowlevel.Abort:
        if self._claim():
            self._waiter, self.withdrawn = None, True
            return trio.lowlevel.Abort.SUCCEEDED
        self.cancelled = True
        self._cancel()
        return trio.lowlevel.Abort.FAILED

    def _claim(self) -> bool:
        """The host claims the work to begin it, and Trio to withdraw it. Popping picks one."""
        try:
            return self._unclaimed.pop()
        except IndexError:
            return False
