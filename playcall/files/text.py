"""Files as text: UTF-8, UTF-16 or UTF-32, with no BOM and with ``\\n`` line ends."""

import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from playcall.files.faults import Fault, ValidationError

StrPath: TypeAlias = str | os.PathLike[str]

MAX_BYTES = 4 * 2**20


def read_text(path: StrPath, *, max_bytes: int = MAX_BYTES) -> str:
    """Return the text of a file.

    Raises:
        ValidationError: The file cannot be read, is over ``max_bytes``, or is not Unicode.
    """
    try:
        with Path(path).open("rb") as file:
            raw = file.read(max_bytes + 1)
        if len(raw) <= max_bytes:
            return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()
    except (OSError, ValueError) as error:
        raise _unreadable(path, error, 1) from None
    raise too_large(os.fspath(path), max_bytes)


def read_lines(path: StrPath, *, max_line: int = MAX_BYTES) -> Iterator[str]:
    """Yield the lines of a file of any size, each with its line end, as `read_text` reads them.

    Raises:
        ValidationError: As `read_text` does, but the limit is on the characters of one line.
    """
    number = 1
    try:
        with (
            Path(path).open("rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek(4))) as text,
        ):
            while len(line := text.readline(max_line + 1)) <= max_line:
                if not line:
                    return
                yield line
                number += 1
    except (OSError, ValueError) as error:
        raise _unreadable(path, error, number) from None
    message = f"the line is over the limit of {max_line:,} characters"
    raise ValidationError([Fault((), message, None, os.fspath(path), number)])


def too_large(name: str, max_bytes: int) -> ValidationError:
    return ValidationError([Fault((), f"is over the limit of {max_bytes:,} bytes", file=name)])


def _unreadable(path: StrPath, error: Exception, line: int) -> ValidationError:
    """Explain an error that came when the reader was on ``line``."""
    file = os.fspath(path)
    if isinstance(error, UnicodeDecodeError):
        line += error.object.count(b"\n", 0, error.start)
        fault = Fault((), f"is not {error.encoding.upper()} text", "save it as UTF-8", file, line)
    else:
        fault = Fault((), f"cannot be read: {getattr(error, 'strerror', error)}", file=file)
    return ValidationError([fault])
