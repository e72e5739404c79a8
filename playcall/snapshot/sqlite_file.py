"""The store's file: its schema, how it is opened, and what its errors mean."""

import os
import sqlite3
import threading
import time
from pathlib import Path

from playcall.ports.errors import StoreError

APPLICATION_ID = int.from_bytes(b"plcl")
BUSY_SECONDS = 60.0

# A session's trace rows are a chain, from ``last_trace`` back through ``previous``. An index by
# session would dirty one more page for each session in each commit, nearly doubling its cost.
#
# Item n takes a file from version n to n+1. Append to this list; never change an item.
MIGRATIONS = [
    """
    CREATE TABLE sessions (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        playbook_id TEXT NOT NULL,
        root_id TEXT NOT NULL,
        parent_id TEXT,
        parent_call_id TEXT,
        depth INTEGER NOT NULL,
        status TEXT NOT NULL,
        created REAL NOT NULL,
        updated REAL NOT NULL,
        last_trace INTEGER
    );
    CREATE INDEX roots ON sessions (number) WHERE depth = 0;
    CREATE INDEX kinds ON sessions (playbook_id) WHERE depth = 0;
    CREATE INDEX families ON sessions (root_id);
    CREATE TABLE entries (
        session_id TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (session_id, key)
    );
    CREATE TABLE trace (
        number INTEGER PRIMARY KEY,
        session_id TEXT NOT NULL,
        previous INTEGER,
        events BLOB NOT NULL
    );
    CREATE TABLE records (
        session_id TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (session_id, key)
    );
    CREATE TABLE summaries (
        number INTEGER PRIMARY KEY,
        session_id TEXT NOT NULL UNIQUE,
        cwd BLOB NOT NULL,
        summary BLOB NOT NULL
    );
    CREATE INDEX places ON summaries (cwd)
    """
]
SCHEMA_VERSION = len(MIGRATIONS)

# A checkpoint's events are a few KB, which fill large pages with less waste and fewer writes.
_SETTINGS = """
    PRAGMA synchronous = FULL;
    PRAGMA page_size = 16384;
    PRAGMA wal_autocheckpoint = 256;
    PRAGMA temp_store = MEMORY;
"""

_DAMAGED = "the file is damaged; restore it from a backup, or move it aside to start afresh"
_CAUSES = {
    sqlite3.SQLITE_BUSY: "another program has kept it locked for too long",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_FULL: "the disk is full; free some space, and all that was saved is still there",
    sqlite3.SQLITE_IOERR: "the disk is full, over a quota or size limit, or failing",
    sqlite3.SQLITE_NOTADB: "it is not a playcall store, or its start is damaged",
    sqlite3.SQLITE_CANTOPEN: "it must be a file that you may write, in a folder that you may write",
    sqlite3.SQLITE_READONLY: "the file or its folder is read-only",
}

# Closing any descriptor of a file drops the locks that SQLite holds on it in this whole process.
_creating = threading.Lock()


def explain(error: Exception, path: Path) -> StoreError:
    """Return a new StoreError that says what a failure means for the store at ``path``."""
    cause = _CAUSES.get(_primary_code(error))
    explained = StoreError(
        f"cannot use the session store {path}: " + (f"{cause} ({error})" if cause else str(error))
    )
    explained.__cause__ = error
    return explained


def connect(path: Path) -> sqlite3.Connection:
    """Open the store, creating or upgrading it. A file that is not ours is left as it is."""
    _create(path)
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        version = _version(db)
        if not version:
            path.chmod(0o600)  # SQLite gives the same mode to the -wal and -shm files.
        db.executescript(_SETTINGS)
        _enter_wal_mode(db)
        if version < SCHEMA_VERSION:
            _migrate(db)
    except BaseException:
        db.close()
        raise
    return db


def _create(path: Path) -> None:
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(0o700, exist_ok=True)
    with _creating:
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _version(db: sqlite3.Connection) -> int:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise StoreError("it is the database of another program")
    if version > SCHEMA_VERSION:
        raise StoreError(
            f"a newer playcall wrote it (format {version}; this one reads up to {SCHEMA_VERSION}), "
            "so upgrade playcall"
        )
    return int(version)


def _enter_wal_mode(db: sqlite3.Connection) -> None:
    # When two processes do this at once, SQLite refuses one without waiting out its busy timeout.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.005)


def _migrate(db: sqlite3.Connection) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[_version(db) :]:  # Another process may have come first.
            for statement in migration.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _primary_code(error: Exception) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF
