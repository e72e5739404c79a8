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

    async def __aenter__(self) -> None:
        if self._held:
            if self._waiting is None:
                self._waiting = trio.lowlevel.ParkingLot()
            await self._waiting.park()
        self._held = True

    async def __aexit__(self, *exc_info: object) -> None:
        # A waiter is handed the lane still held, so that no newcomer can slip in before it wakes.
        if self._waiting:
            self._waiting.unpark()
        else:
            self._held = False
