"""Stopping a run for a limit, without losing work that is under way."""

from collections.abc import Hashable
from typing import NoReturn

import trio

from playcall.host.errors import LimitReached
from playcall.supervision.abort import Abort
from playcall.supervision.timeouts import timeout_paused


class Brake(Abort):
    """The abort of one turn. The caller's abort sets it off, but may be shared with other runs,
    so a limit never touches that one.

    A limit is an abort rather than a failure because ``on_error`` and ``restart`` would carry the
    run past the step that it has to be resumed at.
    """

    __slots__ = ("_limit", "_outer", "_released", "_working")

    def __init__(self, outer: Abort | None = None) -> None:
        super().__init__()
        self._outer = outer or Abort()
        self._working: set[Hashable] = set()
        self._limit: LimitReached | None = None
        self._released = trio.lowlevel.ParkingLot()

    @property
    def aborted(self) -> bool:
        return self.reason is not None

    @property
    def reason(self) -> BaseException | None:
        return super().reason or self._outer.reason

    @property
    def limit(self) -> LimitReached | None:
        return self._limit

    def attach(self, scope: trio.CancelScope) -> None:
        super().attach(scope)
        self._outer.attach(scope)

    def detach(self, scope: trio.CancelScope) -> None:
        super().detach(scope)
        self._outer.detach(scope)

    def hold(self, work: Hashable) -> None:
        """Have a limit wait for this work, which would otherwise be paid for and then lost."""
        self._working.add(work)

    def release(self, work: Hashable) -> None:
        self._working.discard(work)
        if self._limit and not self._working:
            self._released.unpark_all()

    async def stop_for(self, limit: LimitReached) -> NoReturn:
        """Abort once the other branches' work is over, and wait to be cancelled."""
        self._limit = self._limit or limit
        with timeout_paused():
            while self._working:
                await self._released.park()
            self.abort(self._limit)
            await trio.sleep_forever()
        raise self._limit
