"""Two ways to tell the time, because playcall's own process may be paused.

A limit on somebody's work uses `Timer`, `move_on_after` or `fail_after`. Trio's clock runs on
while this process is stopped (SIGSTOP, Ctrl-Z, a frozen container), so with Trio's deadlines all
limits would strike the moment it goes on, before it has seen what finished in the meantime. A
library cannot give its host another clock. So one task owns these timers and wakes often, and the
time by which it wakes late is not counted.

A wait for something in the outside world uses `sleep_on_wall_clock`, where all time counts.
"""

import contextlib
import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Self

import trio

_LATE = 0.2
"""Seconds by which the timers' task may oversleep before that is taken for a pause."""
_CATCH_UP = 0.5
"""Seconds after a pause in which no timer expires, so that finished work is noticed first."""
_WALL_CLOCK_POLL = 30.0


class Timer:
    """Counts ``seconds`` down while this process runs, and then calls ``on_expiry``.

    It starts at once. Call `stop`, or leave it as a context manager, when it is not needed.
    """

    __slots__ = ("_clock", "_deadline", "_on_expiry", "_ticket")

    def __init__(self, seconds: float, on_expiry: Callable[[], object] = lambda: None) -> None:
        self._clock = _current_clock()
        self._on_expiry = on_expiry
        self._ticket: int | None = None
        self.restart(seconds)

    @property
    def left(self) -> float:
        return max(0.0, self._deadline - self._clock.now())

    def restart(self, seconds: float) -> None:
        self.stop()
        self._deadline = self._clock.now() + seconds
        if seconds <= 0:
            self._on_expiry()
        elif seconds < math.inf:
            self._ticket = self._clock.add(self._deadline, seconds, self._on_expiry)

    def stop(self) -> None:
        if self._ticket is not None:
            self._clock.remove(self._ticket)
            self._ticket = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


@contextlib.contextmanager
def move_on_after(seconds: float, *, shield: bool = False) -> Iterator[trio.CancelScope]:
    """As Trio's, with a `Timer` in the place of the scope's ``deadline``."""
    with trio.CancelScope(shield=shield) as scope, Timer(seconds, scope.cancel):
        yield scope


@contextlib.contextmanager
def fail_after(seconds: float, *, shield: bool = False) -> Iterator[trio.CancelScope]:
    """`move_on_after`, and then raise ``trio.TooSlowError`` if the block was cut short."""
    with move_on_after(seconds, shield=shield) as scope:
        yield scope
    if scope.cancelled_caught:
        raise trio.TooSlowError


async def sleep_on_wall_clock(seconds: float) -> None:
    """Sleep, counting even the time that the machine is suspended, which Trio's clock leaves out.

    To wait for a stored deadline, pass ``deadline - time.time()``. One that is past takes no time.
    """
    deadline = time.time() + seconds
    with trio.move_on_after(max(seconds, 0)):
        await trio.lowlevel.checkpoint()
        while (left := deadline - time.time()) > 0:  # noqa: ASYNC110 (no event to wait for)
            await trio.sleep(min(left, _WALL_CLOCK_POLL))


class _Clock:
    """The timers of one Trio run. Its task lives only while there are any."""

    def __init__(self) -> None:
        self._paused = 0.0
        self._tickets = itertools.count()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._deadlines: list[tuple[float, int]] = []
        self._sleep: trio.CancelScope | None = None
        self._catching_up = False
        self._due = self._due_in_real_time = math.inf

    def now(self) -> float:
        # Whoever runs first after a pause must find it, and that may not be our own task.
        now = trio.current_time()
        # A test's clock may jump, and is not late for that.
        if now > self._due + _LATE and time.monotonic() > self._due_in_real_time + _LATE:
            self._paused += now - self._due
            self._due, self._due_in_real_time = now, time.monotonic()
        return now - self._paused

    @trio.lowlevel.enable_ki_protection
    def add(self, deadline: float, seconds: float, callback: Callable[[], object]) -> int:
        if len(self._deadlines) > 2 * len(self._callbacks) + 100:
            self._deadlines = sorted(it for it in self._deadlines if it[1] in self._callbacks)
        self._callbacks[ticket := next(self._tickets)] = callback
        heapq.heappush(self._deadlines, (deadline, ticket))
        if self._sleep is None:
            self._sleep = trio.CancelScope()
            trio.lowlevel.spawn_system_task(self._run, name="playcall timers")
        if (look := self._next_look(deadline, seconds)) < self._due and not self._catching_up:
            self._wake_at(look)
        return ticket

    def remove(self, ticket: int) -> None:
        if self._callbacks.pop(ticket, None) and not self._callbacks and self._sleep:
            self._sleep.cancel()  # The task will find nothing to do, and end.

    async def _run(self) -> None:
        paused = self._paused
        while self._sleep is not None:
            if self._callbacks:  # A timer is often stopped before this task begins.
                with self._sleep:
                    await trio.sleep_forever()
            now, self._sleep = self.now(), trio.CancelScope()
            self._catching_up = self._paused > paused and not self._catching_up
            paused = self._paused
            if self._catching_up and self._callbacks:
                self._wake_at(trio.current_time() + _CATCH_UP)
            elif (deadline := self._expire()) is not None:
                self._wake_at(self._next_look(deadline, deadline - now))
            else:
                self._sleep, self._due, self._catching_up = None, math.inf, False

    def _expire(self) -> float | None:
        """Call back the timers that are due, and return the next deadline."""
        now = trio.current_time()
        while self._deadlines:
            deadline, ticket = self._deadlines[0]
            if deadline + self._paused > now and ticket in self._callbacks:
                return deadline
            heapq.heappop(self._deadlines)
            if callback := self._callbacks.pop(ticket, None):
                callback()
        return None

    def _next_look(self, deadline: float, left: float) -> float:
        """A pause is seen only from the next look on, so those come faster as time runs out."""
        return min(deadline + self._paused, trio.current_time() + max(0.1, left / 50))

    def _wake_at(self, when: float) -> None:
        assert self._sleep is not None
        self._sleep.deadline = self._due = when
        self._due_in_real_time = time.monotonic() + when - trio.current_time()


_clock = trio.lowlevel.RunVar[_Clock | None]("clock", default=None)


def _current_clock() -> _Clock:
    if (clock := _clock.get()) is None:
        _clock.set(clock := _Clock())
    return clock
