"""Waiting for a time of day, which comes nearer while the machine sleeps too."""

import time

import trio

_LOOK_EVERY = 30.0


async def sleep_on_wall_clock(seconds: float) -> None:
    """Sleep, counting the time that the machine is suspended, which Trio's clock leaves out.

    To wait for a stored deadline, pass ``deadline - time.time()``. One that is past takes no time.
    """
    deadline = time.time() + seconds
    with trio.move_on_after(max(seconds, 0)):
        await trio.lowlevel.checkpoint()
        while (left := deadline - time.time()) > 0:  # noqa: ASYNC110 (no event tells of it)
            await trio.sleep(min(left, _LOOK_EVERY))
