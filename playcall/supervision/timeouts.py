"""Timeouts whose clock the code inside can stop, and the wait before another attempt."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import attrs
import trio

from playcall.ports.errors import StepTimeout
from playcall.supervision.clock import Timer

MAX_BACKOFF = 3600.0


@attrs.define
class _Countdown:
    timer: Timer
    left: float = 0.0
    pauses: int = 0

    def pause(self) -> None:
        if not self.pauses:
            self.left = self.timer.left
            self.timer.restart(math.inf)
        self.pauses += 1

    def resume(self) -> None:
        self.pauses -= 1
        if not self.pauses:
            self.timer.restart(self.left)


# The pause is asked for on the far side of a port, whose signature has no place for a timer.
_timers: ContextVar[tuple[_Countdown, ...]] = ContextVar("timers", default=())


@contextlib.contextmanager
def time_limit(seconds: float, scope: trio.CancelScope) -> Iterator[Timer]:
    """Enter ``scope``, and cancel it after ``seconds`` that were not `timeout_paused`."""
    with scope, Timer(seconds, scope.cancel) as timer:
        token = _timers.set((*_timers.get(), _Countdown(timer)))
        try:
            yield timer
        finally:
            _timers.reset(token)


@contextlib.contextmanager
def step_timeout(seconds: float) -> Iterator[None]:
    """Cancel the block after ``seconds`` and raise StepTimeout, even if it then ends well."""
    with time_limit(seconds, scope := trio.CancelScope()):
        yield
    if scope.cancel_called:
        raise StepTimeout(f"timed out after {seconds:g} s")


@contextlib.contextmanager
def timeout_paused() -> Iterator[None]:
    """Stop the clock of each enclosing step's timeout, for a wait that is not the step's work."""
    timers = _timers.get()
    for timer in timers:
        timer.pause()
    try:
        yield
    finally:
        for timer in timers:
            timer.resume()


def pause_own_timeout() -> Callable[[], None]:
    """Stop the clock of the innermost timeout alone, and return what starts it again."""
    timer = _timers.get()[-1]
    timer.pause()
    return timer.resume


def backoff_delay(backoff: float, attempt: int) -> float:
    """Seconds to wait before ``attempt``: about ``backoff`` for the second, then doubling.

    The jitter keeps sessions that failed together from coming back together.
    """
    return min(backoff * 2.0 ** min(attempt - 2, 64), MAX_BACKOFF) * random.uniform(0.75, 1.25)
