"""Replacing a file all at once, so that nobody reads half of it and a failure loses nothing."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, *, mode: int = 0o666, sole_writer: bool = False) -> Iterator[Path]:
    """Yield an empty draft beside ``path``, which takes its place if the block succeeds.

    A sole writer's draft is always ``<name>.new``, so that kills leave at most one behind.
    """
    draft = path.with_name(f"{path.name}.{'new' if sole_writer else os.urandom(4).hex()}")
    if_present = os.O_TRUNC if sole_writer else os.O_EXCL
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | if_present, mode))
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
