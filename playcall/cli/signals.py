"""SIGINT, SIGTERM and SIGHUP become an abort, so that work ends the way it always does."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType

import trio

from playcall.supervision.abort import Abort

_FORCE_EXIT_AFTER = 10.0
"""Seconds after which one more signal ends the process on the spot."""


class Signals:
    """Turns signals into ``abort``. ``received`` is the signal that aborted it, if one did."""

    def __init__(self, announce: Callable[[], None]) -> None:
        self.abort = Abort()
        self.received: signal.Signals | None = None
        self._announce = announce
        self._since = 0.0
        self._token = trio.lowlevel.current_trio_token()

    def exit_code(self, otherwise: int) -> int:
        return otherwise if self.received is None else 128 + self.received

    def reset_after_interrupt(self) -> None:
        """After a Ctrl-C that was meant for one piece of work, be ready for the next."""
        if self.received == signal.SIGINT:
            self.abort, self.received = Abort(), None

    @contextlib.contextmanager
    def cancelling(self) -> Iterator[trio.CancelScope]:
        """Have a signal cancel the block, for work that takes no abort."""
        with trio.CancelScope() as scope, self.abort.cancelling(scope):
            yield scope

    @contextlib.contextmanager
    def ignoring_hangup(self) -> Iterator[None]:
        """After a signal, ignore a failure to print in this block: the terminal may be gone."""
        try:
            yield
        except OSError:
            if self.received is None:
                raise

    def handle(self, number: int, frame: FrameType | None = None) -> None:
        if self.received is None:
            self._since = time.monotonic()
        elif time.monotonic() - self._since > _FORCE_EXIT_AFTER:
            os._exit(128 + number)  # The watchdog ends what is left, and the store is whole.
        if self.received in (None, signal.SIGINT):
            self.received = signal.Signals(number)
            self._token.run_sync_soon(self._stop, self.abort, self.received)

    def _stop(self, abort: Abort, received: signal.Signals) -> None:
        if not abort.aborted:
            abort.abort(f"stopped by {received.name}")
            self._announce()


@contextlib.contextmanager
def catch_signals(announce: Callable[[], None] = lambda: None) -> Iterator[Signals]:
    """Use this inside ``trio.run``, around the work and the report of how it ended."""
    signals = Signals(announce)
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, signals.handle) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
