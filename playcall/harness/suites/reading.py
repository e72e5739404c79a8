"""What the readers of suites have in common."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from playcall.files import Fault, ValidationError, read_lines
from playcall.ports.wire import Json, JsonObject

T = TypeVar("T")

MAX_LINE = 2**30
"""A JSON array may be all on one line."""


class SetAside(NamedTuple):
    """A task that needs what playcall lacks. It is named, and neither run nor counted."""

    id: str
    reason: str


def refusal(path: Path, message: str, hint: str | None = None) -> ValidationError:
    return ValidationError([Fault((), message, hint, str(path))])


def read_records(path: Path, kind: type[T]) -> Iterator[tuple[T, JsonObject]]:
    """Each record of JSON Lines, gzipped or not, or of a JSON array: as a ``kind``, and whole."""
    number = 1
    try:
        for record in _values(path):
            yield msgspec.convert(record, kind), record
            number += 1
    except (ValueError, RecursionError) as error:
        raise refusal(path, f"record {number} is not of this format: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise refusal(path, f"cannot be read: {error}") from None


def _values(path: Path) -> Iterator[Json]:
    if path.suffix.lower() == ".parquet":
        hint = "save it as JSON Lines, as `datasets.load_dataset(...).to_json(FILE)` does"
        raise refusal(path, "is a Parquet file", hint)
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as packed, tempfile.NamedTemporaryFile() as plain:
            shutil.copyfileobj(packed, plain)
            plain.flush()
            yield from _values(Path(plain.name))
        return
    lines = filter(str.strip, read_lines(path, max_line=MAX_LINE))
    for line in lines:
        if line.lstrip().startswith("["):
            yield from msgspec.json.decode("".join([line, *lines]))
        else:
            yield msgspec.json.decode(line)


def pattern_for(name: str) -> str:
    """The pattern of ``submit`` that matches just this path."""
    return "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", name)
