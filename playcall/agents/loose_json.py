"""Reading an agent's JSON, in which any member may be missing, null or of another type."""

import math
from typing import TypeVar

from playcall.ports.wire import Json, JsonObject

T = TypeVar("T")

_OUTPUT_TAIL = 16_000


def get(kind: type[T], value: Json, *path: str) -> T | None:
    """The member at ``path`` if it is a ``kind``."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) is kind else None


def text(value: Json, *path: str) -> str:
    return get(str, value, *path) or ""


def number(value: Json, *path: str) -> float | None:
    found = get(float, value, *path) or get(int, value, *path)
    return found if found is not None and 0 <= found < math.inf else None


def objects(value: Json, *path: str) -> list[JsonObject]:
    return [member for member in get(list, value, *path) or () if isinstance(member, dict)]


def tail(output: str) -> str:
    """The end of a command's output, from the start of a word, so that no secret is cut in two."""
    if len(output) <= _OUTPUT_TAIL:
        return output
    return "".join(output[-_OUTPUT_TAIL:].split(maxsplit=1)[1:])
