"""Stopping a run at a limit without losing work under way, and waiting out rate limits."""

import time
from contextlib import AbstractContextManager
from typing import NoReturn

import attrs
import trio

from playcall.host.errors import HandedOver, LimitReached
from playcall.host.records import Records
from playcall.host.running.meter import Meter
from playcall.host.running.provider_limits import ProviderLimits
from playcall.host.running.visits import VisitCounter
from playcall.ports.current import CallInfo
from playcall.supervision.abort import Abort, Cancellable
from playcall.supervision.timeouts import timeout_paused


@attrs.define
class _WorkUnderWay:
    """Counts the blocks that it is entered for."""

    _blocks: int = 0
    _ended: trio.Event | None = None

    def __enter__(self) -> None:
        self._blocks += 1

    def __exit__(self, *exc_info: object) -> None:
        self._blocks -= 1
        if self._ended is not None and not self._blocks:
            self._ended.set()
            self._ended = None

    async def wait_for_none(self) -> None:
        while self._blocks:
            if self._ended is None:
                self._ended = trio.Event()
            await self._ended.wait()


class TurnAbort(Abort):
    """The abort of one turn, set off by the caller's abort or by a limit.

    The caller's may be shared with other runs, so a limit never touches it. A limit is an abort
    and not a failure, or ``on_error`` and ``restart`` would carry the run past the step that it
    has to be resumed at.
    """

    __slots__ = ("_outer", "_work", "limit")

    def __init__(self, outer: Abort | None = None) -> None:
        super().__init__()
        self.limit: LimitReached | None = None
        self._outer = outer or Abort()
        self._work = _WorkUnderWay()

    @property
    def aborted(self) -> bool:
        return self.reason is not None

    @property
    def reason(self) -> BaseException | None:
        return super().reason or self._outer.reason

    @property
    def wound_down(self) -> bool:
        return isinstance(self.reason, HandedOver)

    def attach(self, scope: Cancellable) -> None:
        super().attach(scope)
        self._outer.attach(scope)

    def detach(self, scope: Cancellable) -> None:
        super().detach(scope)
        self._outer.detach(scope)

    def deferring(self) -> AbstractContextManager[None]:
        """Have a limit wait for the block, whose work would otherwise be paid for and then lost."""
        return self._work

    async def wind_down(self) -> None:
        assert self.limit is not None
        await self.stop_for(self.limit)

    async def stop_for(self, limit: LimitReached) -> NoReturn:
        """Abort once the other branches' work is over, and wait to be cancelled."""
        self.limit = self.limit or limit
        with timeout_paused():
            await self._work.wait_for_none()
            self.abort(self.limit)
            await trio.sleep_forever()
        raise self.limit


@attrs.define
class Limits:
    """Checks the spend cap and the visit limit, and aborts the current turn at either."""

    _meter: Meter
    _visits: VisitCounter
    _providers: ProviderLimits
    abort: TurnAbort = attrs.Factory(TurnAbort)
    handing_over: bool = False

    def begin_turn(self, abort: Abort | None) -> None:
        self.abort = TurnAbort(abort)
        self._providers.begin_turn()
        if self.handing_over:
            self.hand_over()

    @property
    def reached(self) -> LimitReached | None:
        return self.abort.limit or self._meter.limit_reached()

    def hand_over(self) -> None:
        """Let the work under way finish, and begin no more."""
        self.handing_over = True
        self.abort.limit = self.abort.limit or HandedOver("its worker shut down")
        self.abort.winding_down = True

    async def count_visit(self, call: CallInfo) -> None:
        """Count the step that is calling a port. If it has had too many visits, abort."""
        if limit := self._visits.count(call):
            await self.abort.stop_for(limit)

    async def stop_if_reached(self) -> None:
        if limit := self.reached:
            await self.abort.stop_for(limit)


@attrs.frozen
class _Wait:
    until: float
    """Seconds since the epoch."""


class RateLimitWaits:
    """The steps that wait to call an agent, stored so that a kill cuts no wait for a reset short.

    A step is listed from when its call is refused or held back until its next call begins. So it
    has no work in flight, and after a crash goes on without ``retry``. Flush the records before
    acting on them.
    """

    def __init__(self, records: Records, providers: ProviderLimits) -> None:
        self._records = records
        self._providers = providers
        self._waits = dict(records.under("wait", _Wait))

    def __contains__(self, step: str) -> bool:
        return step in self._waits

    def begin(self, step: str, seconds: float) -> None:
        self._waits[step] = wait = _Wait(time.time() + seconds)
        self._records.put(f"wait/{step}", wait)

    def seconds_left(self, step: str) -> float:
        return max(0.0, wait.until - time.time()) if (wait := self._waits.get(step)) else 0.0

    def end(self, step: str) -> None:
        if self._waits.pop(step, None):
            self._records.delete(f"wait/{step}")

    def cut_short(self) -> None:
        """Let every step call at once: the limit was that of an agent which has been replaced."""
        if self._waits:
            self._providers.doubt()
        for step in self._waits:
            self.begin(step, 0)


def step_key(session_id: str, state_id: str | None) -> str:
    return f"{session_id}/{state_id}"
