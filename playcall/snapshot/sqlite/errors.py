"""What SQLite's errors mean for the user of a store."""

import sqlite3
from pathlib import Path

from playcall.ports.errors import StoreError

_DAMAGED = "the file is damaged; restore it from a backup, or move it aside to start afresh"
_CAUSES = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_FULL: "the disk is full; free some space, and all that was saved is still there",
    sqlite3.SQLITE_IOERR: "the disk is full, over a quota or size limit, or failing",
    sqlite3.SQLITE_NOTADB: "it is not a playcall store, or its start is damaged",
    sqlite3.SQLITE_CANTOPEN: "it must be a file that you may write, in a folder that you may write",
    sqlite3.SQLITE_READONLY: "the file or its folder is read-only",
}


def explain(error: Exception, path: Path) -> StoreError:
    """Return a new StoreError that says what a failure means for the store at ``path``."""
    cause = _CAUSES.get(primary_code(error))
    explained = StoreError(
        f"cannot use the session store {path}: " + (f"{cause} ({error})" if cause else str(error))
    )
    explained.__cause__ = error
    return explained


def primary_code(error: Exception) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF
