"""Catching Ctrl-C, and ``sys.exit()`` in a signal handler, while plain code waits for the engine.

Python raises these anywhere, where they could lose an event or be swallowed by a port.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TypeAlias

import attrs

OnExit: TypeAlias = Callable[[BaseException], bool]
"""Is told of the error, and returns whether to raise it in the code that the signal broke into."""

_Function: TypeAlias = Callable[[int, FrameType | None], object]
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@attrs.define(eq=False)
class _Handler:
    """Stands in for the program's own, with a listener for each call, from the outermost in."""

    own: _Function
    listeners: list[OnExit] = attrs.Factory(list)
    pid: int = attrs.Factory(os.getpid)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.own(number, frame)
        except (KeyboardInterrupt, SystemExit) as error:
            should_raise = True  # There is no call to tell, if this outlived it or was forked.
            for listener in self.listeners if os.getpid() == self.pid else ():
                should_raise = listener(error)
            if should_raise:
                raise


@contextlib.contextmanager
def catching_exits(on_exit: OnExit) -> Iterator[None]:
    """Wrap the program's handlers. Only the main thread runs any."""
    with contextlib.ExitStack() as stack:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if callable(before := signal.getsignal(number)):
                match before:
                    case _Handler(pid=pid) if pid == os.getpid():  # This call is inside another.
                        handler = before
                    case _:
                        handler = _Handler(before)
                handler.listeners.append(on_exit)
                stack.callback(handler.listeners.remove, on_exit)
                stack.callback(_restore, number, before, handler)
                signal.signal(number, handler)
        yield


def _restore(number: int, before: _Function, ours: _Handler) -> None:
    if signal.getsignal(number) is ours:  # A port may have set one of its own.
        signal.signal(number, before)
