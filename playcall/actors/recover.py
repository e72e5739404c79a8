"""Find the JSON object in a model's reply.

Models wrap their answer in prose or a code fence, and leave trailing commas. The first object in
the text wins. Handing each ``{`` to a decoder in turn would be quadratic, so one scan that fails
also rules out every object that was still open at that point.
"""

import re
from typing import Literal, TypeAlias

import msgspec

from playcall.ports.wire import MAX_DEPTH, JsonObject

_SPACE = r"[ \t\r\n]*+"
_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_SCALAR = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?|true|false|null"
_OPENING = re.compile(rf"\{{(?={_SPACE}(?:\}}|{_STRING}{_SPACE}:))")
_TOKEN = re.compile(
    rf"{_SPACE}(?:(?P<key>{_STRING}{_SPACE}:)|(?P<scalar>{_STRING}|{_SCALAR})"
    r"|(?P<open>[{\[])|(?P<close>[}\]])|(?P<comma>,))"
)
_decode = msgspec.json.Decoder(dict).decode

_Wanted: TypeAlias = Literal["key", "value", "item", "comma"]


def recover_object(text: str) -> JsonObject | None:
    """Return the first JSON object in ``text``. One that is cut short is not completed."""
    if (whole := _decoded(text)) is not None:
        return whole
    ruled_out: set[int] = set()
    for opening in _OPENING.finditer(text):
        if opening.start() not in ruled_out and (span := _scan(text, opening.start(), ruled_out)):
            return _decoded(span)
    return None


def _decoded(text: str) -> JsonObject | None:
    try:
        return _decode(text)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return None


def _scan(text: str, start: int, ruled_out: set[int]) -> str | None:
    """Return the object that opens at ``start``, without its trailing commas."""
    opened = [start]
    pieces: list[str] = []
    kept, end = start, start + 1
    wanted: _Wanted = "key"
    comma = None
    while len(opened) <= MAX_DEPTH and (token := _TOKEN.match(text, end)):
        kind, end = token.lastgroup, token.end()
        in_object = text[opened[-1]] == "{"
        if kind == "key" and wanted == "key":
            wanted = "value"
        elif kind == "scalar" and wanted in ("value", "item"):
            wanted = "comma"
        elif kind == "open" and wanted in ("value", "item"):
            opened.append(end - 1)
            wanted = "key" if token[kind] == "{" else "item"
        elif kind == "comma" and wanted == "comma":
            wanted = "key" if in_object else "item"
        elif kind == "close" and wanted != "value" and (token[kind] == "}") == in_object:
            if comma is not None:
                pieces.append(text[kept:comma])
                kept = comma + 1
            opened.pop()
            if not opened:
                return "".join(pieces) + text[kept:end]
            wanted = "comma"
        else:
            break
        comma = end - 1 if kind == "comma" else None
    ruled_out.update(opened)
    return None
