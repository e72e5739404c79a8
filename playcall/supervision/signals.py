"""Telling what a signal raised from the errors of the code that it broke into."""

import contextlib
import inspect
import itertools
import signal
import traceback
from collections.abc import Iterator
from types import FrameType

from playcall.ports.errors import first_leaf


def is_from_signal(error: BaseException) -> bool:
    """Whether it is Ctrl-C's error, or that of ``sys.exit()`` in a signal handler."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(itertools.starmap(_is_handler, itertools.pairwise(frames)))


@contextlib.contextmanager
def ungrouped_signals() -> Iterator[None]:
    """Take what a signal raised out of nurseries' groups, in which it sets no exit status."""
    try:
        yield
    except BaseExceptionGroup as group:
        if signalled := group.subgroup(is_from_signal):
            raise first_leaf(signalled) from None
        raise


def _is_handler(caller: FrameType, callee: FrameType) -> bool:
    """Python calls a handler from whatever frame is running, and passes it that frame.

    A handler may drop that argument, or replace itself, so either sign will do.
    """
    handlers = map(signal.getsignal, signal.valid_signals())
    if any(callee.f_code is getattr(it, "__code__", None) for it in handlers):
        return True
    names, rest, _, values = inspect.getargvalues(callee)
    more = values.get(rest) if rest else None
    arguments = *map(values.get, names), *(more if isinstance(more, tuple) else ())
    return any(it is caller for it in arguments)
