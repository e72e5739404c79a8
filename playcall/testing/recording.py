"""Reading a trace that was written earlier, and may have been damaged since."""

import os
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

import msgspec

from playcall.files import Fault, ValidationError, read_lines
from playcall.ports.wire import JsonObject

MAX_LINE = 2**28
REWRITE = "`playcall show SESSION --trace FILE` writes a whole one"

Trace: TypeAlias = str | os.PathLike[str] | Iterable[JsonObject]


class Recorded(msgspec.Struct, rename="camel"):
    """The members of an event that a replay reads."""

    schema_version: Literal[3]
    session_id: str
    playbook_id: str
    sequence: int
    type: str
    payload: JsonObject
    parent_session_id: str | None = None


def read_trace(trace: Trace) -> Iterator[tuple[int, Recorded]]:
    """Yield each event with its line, or raise ``ValidationError`` at the first that is unsound."""
    entries = (
        read_lines(trace, max_line=MAX_LINE) if isinstance(trace, str | os.PathLike) else trace
    )
    last: dict[str, int] = {}
    for line, entry in enumerate(entries, 1):
        if isinstance(entry, str) and entry.isspace():
            continue
        try:
            event = msgspec.convert(
                msgspec.json.decode(entry) if isinstance(entry, str) else entry, Recorded
            )
        except (msgspec.MsgspecError, RecursionError) as error:
            raise damaged(trace, line, f"is not an event of a trace: {error}") from None
        expected = last[event.session_id] = last.get(event.session_id, 0) + 1
        if event.sequence != expected:
            message = f"is event {event.sequence} of its session, where {expected} should be"
            raise damaged(trace, line, message)
        yield line, event


def damaged(trace: Trace, line: int | None, message: str, hint: str = REWRITE) -> ValidationError:
    file = os.fspath(trace) if isinstance(trace, str | os.PathLike) else "<trace>"
    return ValidationError([Fault((), message, hint, file, line)])
