"""Apply many sessions' changes in one transaction of a few statements."""

import contextlib
import itertools
import operator
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from playcall.ports.ports import Checkpoint
from playcall.snapshot.base import Span
from playcall.snapshot.changes import Change, HostChange, pack
from playcall.snapshot.sqlite import reads

_MAX_ROWS = 512
_FOLD_EVERY = 64
"""How many of a session's checkpoints are only in the log before ``entries`` takes them in."""
_LONG_VALUE = 1024
"""For a value of more bytes, ``entries`` has only the number of the log's row that holds it."""
_IDENTITY = operator.attrgetter(
    "session_id", "playbook_id", "root_session_id", "parent_session_id", "parent_call_id", "depth"
)

_PUT_SESSIONS = """
    INSERT INTO sessions (
        id, playbook_id, root_id, parent_id, parent_call_id, depth,
        status, last_trace, unfolded, created, updated
    )
    SELECT *, column10 FROM (VALUES {rows}) WHERE true
    ON CONFLICT (id) DO UPDATE SET
        status = excluded.status,
        updated = excluded.updated,
        last_trace = coalesce(excluded.last_trace, last_trace),
        unfolded = unfolded + excluded.unfolded
    RETURNING id, unfolded
"""
_ADD_TRACE = """
    INSERT INTO trace (number, session_id, previous, events, entries)
    SELECT column1, column2, coalesce(column3, last_trace), column4, column5
    FROM (VALUES {rows}) LEFT JOIN sessions ON id = column2
"""
_PUT_VALUES = "INSERT INTO {table} VALUES {{rows}} ON CONFLICT DO UPDATE SET value = excluded.value"
_DROP_VALUES = """
    DELETE FROM {table} WHERE (session_id, key) IN (SELECT * FROM (VALUES {{rows}}))
"""
_ADD_PIECES = "INSERT OR IGNORE INTO pieces VALUES {rows}"
_TOUCH_SESSIONS = "UPDATE sessions SET updated = column2 FROM (VALUES {rows}) WHERE id = column1"
_PUT_SUMMARIES = "REPLACE INTO summaries (session_id, cwd, summary) VALUES {rows}"


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock for the block, and commit all that it did or nothing."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield


def apply(db: sqlite3.Connection, changes: Sequence[Change]) -> None:
    """Make the changes in order, inside a `transaction`."""
    now = time.time()
    _apply_checkpoints(db, [each for each in changes if isinstance(each, Checkpoint)], now)
    _apply_host_changes(db, [each for each in changes if isinstance(each, HostChange)], now)


def send(db: sqlite3.Connection, root_id: str, message: bytes) -> None:
    statement = """
        INSERT INTO messages
        SELECT ?1, coalesce(max(number), 0) + 1, ?2 FROM messages WHERE session_id = ?1
    """
    with transaction(db):
        db.execute(statement, (root_id, message))


def delete(db: sqlite3.Connection, root_id: str) -> None:
    """Remove a session and all that is nested in it, leaving none of its text in free pages."""
    family = "SELECT id FROM sessions WHERE root_id = ?1 UNION SELECT ?1"
    db.execute("PRAGMA secure_delete = ON")
    with transaction(db):
        numbers = reads.numbers(db, Span(root_id, nested=True))
        _execute(db, "DELETE FROM trace WHERE number IN (VALUES {rows})", [(it,) for it in numbers])
        for table in ("entries", "records", "pieces", "summaries", "messages"):
            db.execute(f"DELETE FROM {table} WHERE session_id IN ({family})", (root_id,))
        db.execute("DELETE FROM sessions WHERE root_id = ?", (root_id,))


def _apply_checkpoints(db: sqlite3.Connection, checkpoints: list[Checkpoint], now: float) -> None:
    (number,) = db.execute("SELECT coalesce(max(number), 0) FROM trace").fetchone()
    sessions, trace = [], []
    last_trace: dict[str, int] = {}
    for checkpoint in checkpoints:
        who, status, entries, events = checkpoint
        session_id = who.session_id
        if logged := bool(events or entries):
            number += 1
            trace.append((number, session_id, last_trace.get(session_id), *pack(checkpoint)))
            last_trace[session_id] = number
        sessions.append((*_IDENTITY(who), status, last_trace.get(session_id), logged, now))
    _execute(db, _ADD_TRACE, trace)
    for session_id, unfolded in dict(_execute(db, _PUT_SESSIONS, sessions)).items():
        if unfolded >= _FOLD_EVERY:
            _fold(db, session_id)


def _fold(db: sqlite3.Connection, session_id: str) -> None:
    entries = {
        (session_id, key): number if value and len(value) > _LONG_VALUE else value
        for key, (number, value) in reads.unfolded(db, session_id).items()
    }
    _update(db, "entries", entries)
    db.execute("UPDATE sessions SET unfolded = 0 WHERE id = ?", (session_id,))


def _apply_host_changes(db: sqlite3.Connection, changes: list[HostChange], now: float) -> None:
    records = {
        (each.session_id, key): value for each in changes for key, value in each.records.items()
    }
    summaries = [
        (each.session_id, *each.cwd_and_summary) for each in changes if each.cwd_and_summary
    ]
    pieces = [(each.session_id, *piece) for each in changes for piece in each.pieces.items()]
    _update(db, "records", records)
    _execute(db, _ADD_PIECES, pieces)
    _execute(db, _PUT_SUMMARIES, summaries)
    _execute(db, _TOUCH_SESSIONS, [(each.session_id, now) for each in changes])


def _update(
    db: sqlite3.Connection, table: str, values: Mapping[tuple[str, str], bytes | int | None]
) -> None:
    kept = [(*key, value) for key, value in values.items() if value is not None]
    _execute(db, _PUT_VALUES.format(table=table), kept)
    dropped = [key for key, value in values.items() if value is None]
    _execute(db, _DROP_VALUES.format(table=table), dropped)


def _execute(
    db: sqlite3.Connection, statement: str, rows: Sequence[tuple[object, ...]]
) -> list[Any]:
    # Not executemany: it gives up the GIL for each row, and a busy event loop is slow to hand it
    # back. Row counts are powers of two, so that few statements are ever compiled.
    done = 0
    returned: list[Any] = []
    while left := len(rows) - done:
        count = min(1 << (left.bit_length() - 1), _MAX_ROWS)
        row = f"({','.join('?' * len(rows[0]))})"
        returned += db.execute(
            statement.format(rows=",".join([row] * count)),
            list(itertools.chain.from_iterable(rows[done : done + count])),
        )
        done += count
    return returned
