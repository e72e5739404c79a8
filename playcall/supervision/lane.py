"""A first-come, first-served queue of width one."""

import trio


class Lane:
    """A fair lock that costs no trip through the scheduler when it is free.

    Entering a free lane is therefore not a checkpoint. Waiting for a held one can be cancelled.
    """

    __slots__ = ("_held", "_waiting")

    def __init__(self) -> None:
        self._held = False
        self._waiting: trio.lowlevel.ParkingLot | None = None

    def enter_nowait(self) -> bool:
        """Enter the lane if it is free, and say whether it was."""
        held, self._held = self._held, True
        return not held

    async def enter(self) -> None:
        if not self.enter_nowait():
            if self._waiting is None:
                self._waiting = trio.lowlevel.ParkingLot()
            await self._waiting.park()

    def leave(self) -> None:
        # A waiter is handed the lane still held, so that no newcomer can slip in before it wakes.
        if self._waiting:
            self._waiting.unpark()
        else:
            self._held = False

    async def __aenter__(self) -> None:
        await self.enter()

    async def __aexit__(self, *exc_info: object) -> None:
        self.leave()
