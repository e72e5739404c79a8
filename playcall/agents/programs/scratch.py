"""Folders that an agent may have filled with anything."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playcall.supervision.confinement import current_sandbox


@contextlib.contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """In a sandbox, its programs can read the folder but not write it."""
    if sandbox := current_sandbox():
        parent = sandbox.inbox
    folder = Path(tempfile.mkdtemp(prefix="playcall-", dir=parent)).resolve()
    try:
        yield folder
    finally:
        remove(folder)


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # Go's module cache is read-only, and a runaway copy nests deeper than Python recurses.
        for command in ("/bin/chmod", "-R", "u+rwx"), ("/bin/rm", "-rf"):
            subprocess.run([*command, path.absolute()], stderr=subprocess.DEVNULL, check=False)
