"""Files as text."""

import io
import json
import os
from pathlib import Path

from playcall.files.faults import Fault, ValidationError

MAX_BYTES = 4 * 2**20


def read_text(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> str:
    """Return the text of a UTF-8, UTF-16 or UTF-32 file, with no BOM and ``\\n`` line ends.

    Raises:
        ValidationError: The file cannot be read, is over ``max_bytes``, or is not Unicode.
    """

    def refusal(message: str, hint: str | None = None, line: int | None = None) -> ValidationError:
        return ValidationError([Fault((), message, hint, os.fspath(path), line)])

    try:
        with Path(path).open("rb") as file:
            raw = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise refusal(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(raw) > max_bytes:
        raise refusal(f"is over the limit of {max_bytes:,} bytes")
    try:
        return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(f"is not {error.encoding.upper()} text", "save it as UTF-8", line) from None
