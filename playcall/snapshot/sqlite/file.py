"""The store's file: its schema, how it is opened, and how its log is kept short."""

import contextlib
import os
import sqlite3
import threading
from pathlib import Path

import psutil

from playcall.ports.errors import StoreError
from playcall.snapshot.sqlite.busy import raising_busy
from playcall.snapshot.sqlite.writes import define_changes, transaction

APPLICATION_ID = int.from_bytes(b"plcl")
_BUSY_SECONDS = 0.1
"""SQLite cannot be interrupted while it waits for a lock, so longer waits are made of these."""
_LOG_BYTES = 4 << 20
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afs", "ceph", "lustre", "gpfs", "beegfs")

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
    """,
    """
    CREATE TABLE blocks (
        number INTEGER PRIMARY KEY,
        remaining INTEGER NOT NULL,
        entries BLOB NOT NULL,
        events BLOB NOT NULL
    );
    ALTER TABLE trace ADD COLUMN block INTEGER;
    ALTER TABLE trace ADD COLUMN place INTEGER;
    ALTER TABLE sessions ADD COLUMN unfolded INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX descendants ON sessions (root_id, last_trace) WHERE depth > 0;
    ALTER TABLE summaries ADD COLUMN status AS (json_extract(CAST(summary AS TEXT), '$.status'));
    ALTER TABLE summaries ADD COLUMN due AS (json_extract(CAST(summary AS TEXT), '$.due'));
    CREATE INDEX statuses ON summaries (status);
    CREATE INDEX queue ON summaries (due) WHERE due IS NOT NULL;
    CREATE TABLE pieces (
        session_id TEXT NOT NULL,
        digest BLOB NOT NULL,
        piece BLOB NOT NULL,
        PRIMARY KEY (session_id, digest)
    );
    CREATE TABLE messages (
        session_id TEXT NOT NULL,
        number INTEGER NOT NULL,
        message BLOB NOT NULL,
        PRIMARY KEY (session_id, number)
    )
    """,
]
SCHEMA_VERSION = len(MIGRATIONS)

# Without `fullfsync`, macOS leaves a commit in the drive's cache. Other systems ignore it.
# Without `secure_delete`, a record that was replaced would outlast its session in a free page.
_SETTINGS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = {_LOG_BYTES};
    PRAGMA temp_store = MEMORY;
"""

# Closing any descriptor of a file drops the locks that SQLite holds on it in this whole process.
_creating = threading.Lock()


def connect(path: Path) -> sqlite3.Connection:
    """Open the store, creating or upgrading it. A file that is not ours is left as it is."""
    _create(path)
    db = plain_connection(path)
    try:
        with raising_busy(path):
            version = _version(db)
            if not version:
                path.chmod(0o600)  # SQLite gives the same mode to the -wal and -shm files.
            db.executescript(_SETTINGS)
            db.execute(f"PRAGMA journal_mode = {'TRUNCATE' if _is_remote(path) else 'WAL'}")
            if version < SCHEMA_VERSION:
                _migrate(db)
            define_changes(db)
    except BaseException:
        db.close()
        raise
    return db


def reclaim(db: sqlite3.Connection, path: Path) -> None:
    """Leave nothing of what was deleted in the file or its log, even if others have them open."""
    _compact(db)
    trim_log(db, path, longer_than=0)
    try:  # The next commit starts the log anew, and cuts off the rest. This one changes nothing.
        db.executescript(f"PRAGMA journal_size_limit = 0; PRAGMA application_id = {APPLICATION_ID}")
    finally:
        db.executescript(_SETTINGS)


def _compact(db: sqlite3.Connection) -> None:
    """Shrink the file if a tenth of it is free. That rewrites it, and less is soon used again."""
    free, pages = db.execute("SELECT * FROM pragma_freelist_count, pragma_page_count").fetchone()
    if free * 10 >= pages:
        try:
            db.executescript("PRAGMA temp_store = FILE; VACUUM")
        finally:
            db.executescript(_SETTINGS)
            define_changes(db)  # A new `temp_store` drops all that is temporary.


def trim_log(db: sqlite3.Connection, path: Path, longer_than: int = _LOG_BYTES) -> None:
    """Move a long write-ahead log into the file, which SQLite calls a checkpoint.

    Before 3.51.3, SQLite loses pages if a commit resets the log just as another connection begins
    a checkpoint (its "WAL-reset bug"). So none is automatic, and ours runs while ``db`` keeps the
    writers out. A FULL one would not do: if it cannot get that lock, it goes on without.
    """
    # What was committed is safe in the log, and the next commit tries again.
    with contextlib.suppress(sqlite3.Error, OSError):
        if os.stat(f"{path}-wal").st_size > longer_than:  # noqa: PTH116 (at each commit)
            with transaction(db), contextlib.closing(plain_connection(path)) as other:
                other.executescript(f"{_SETTINGS} PRAGMA wal_checkpoint(PASSIVE);")


def plain_connection(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


def _is_remote(path: Path) -> bool:
    """A write-ahead log needs shared memory, so two machines with one home would corrupt it."""
    mounts = {Path(it.mountpoint): it.fstype for it in psutil.disk_partitions(all=True)}
    kind = next((mounts[folder] for folder in path.parents if folder in mounts), "")
    return kind.startswith(_NETWORK_FILE_SYSTEMS)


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


def _migrate(db: sqlite3.Connection) -> None:
    with transaction(db):
        for migration in MIGRATIONS[_version(db) :]:  # Another process may have come first.
            for statement in migration.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
