"""The end of a script's output, which outlasts the script even when that is cancelled."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from playcall.ports.results import with_cut_notice

TAIL_BYTES = 16 * 1024
_NOTICE_BYTES = 64
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))


class OutputTail:
    def __init__(self) -> None:
        self._tail = bytearray()
        self._total = 0

    def add(self, chunk: bytes | bytearray) -> None:
        self._total += len(chunk)
        self._tail += chunk
        del self._tail[:-TAIL_BYTES]

    @property
    def text(self) -> str:
        """At most ``TAIL_BYTES`` of UTF-8, whose first line says so if the start is missing."""
        tail = bytes(self._tail)
        text = _as_text(tail)
        if self._total == len(tail) and len(text.encode()) <= TAIL_BYTES:
            return text
        room = TAIL_BYTES - _NOTICE_BYTES
        tail = tail[-room:].lstrip(_UTF8_CONTINUATIONS)
        # A replacement character is up to three times as long as what it stands for.
        while (excess := len((text := _as_text(tail)).encode()) - room) > 0:
            tail = tail[(excess + 2) // 3 :].lstrip(_UTF8_CONTINUATIONS)
        return with_cut_notice(text, self._total - len(tail))


def _as_text(output: bytes) -> str:
    # A NUL would keep the text out of a later script's environment.
    return output.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")


# A script runs on the far side of a port, and one that is cancelled returns nothing.
_watching: ContextVar[OutputTail | None] = ContextVar("watching", default=None)


@contextlib.contextmanager
def watching_output() -> Iterator[OutputTail]:
    """Collect what the block's scripts print, to have it after a timeout."""
    token = _watching.set(tail := OutputTail())
    try:
        yield tail
    finally:
        _watching.reset(token)


def watched_output() -> OutputTail | None:
    """That of the nearest `watching_output` block."""
    return _watching.get()
