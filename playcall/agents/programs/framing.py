"""From an agent's bytes to JSON objects, with no I/O."""

import json
import re

from playcall.agents.base import Failure, valid_text
from playcall.ports.wire import JsonObject

MAX_MESSAGE_BYTES = 128 * 2**20

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise Failure(f"the agent sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB")


class Lines:
    """Splits at ``\\n`` alone, since agents print U+2028 raw, and looks at each byte once."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that ``chunk`` completes. An empty chunk is the end of the stream."""
        first, *others = (chunk or b"\n").split(b"\n")
        self._partial += first
        check_size(len(self._partial))
        if not others:
            return []
        lines = [bytes(self._partial), *others[:-1]]
        self._partial = bytearray(others[-1])
        return lines


def parse_object(line: bytes) -> JsonObject | None:
    """Return the JSON object on a line, all of its text valid, or None if there is none."""
    text = line.decode("utf-8-sig", errors="replace")
    try:
        value = json.loads(text)
        if _SURROGATE_ESCAPE.search(text):
            value = json.loads(valid_text(json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
