"""Apply many sessions' changes in one transaction of a few statements."""

import contextlib
import itertools
import operator
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence

import attrs

from playcall.ports.ports import Checkpoint

_MAX_ROWS = 512
_IDENTITY = operator.attrgetter(
    "session_id", "playbook_id", "root_session_id", "parent_session_id", "parent_call_id", "depth"
)

_PUT_SESSIONS = """
    INSERT INTO sessions (
        id, playbook_id, root_id, parent_id, parent_call_id, depth,
        status, last_trace, created, updated
    )
    SELECT *, column9 FROM (VALUES {rows}) WHERE true
    ON CONFLICT (id) DO UPDATE SET
        status = excluded.status,
        updated = excluded.updated,
        last_trace = coalesce(excluded.last_trace, last_trace)
"""
_ADD_TRACE = """
    INSERT INTO trace (number, session_id, previous, events)
    SELECT column1, column2, coalesce(column3, last_trace), column4
    FROM (VALUES {rows}) LEFT JOIN sessions ON id = column2
"""
_PUT_VALUES = "INSERT INTO {table} VALUES {{rows}} ON CONFLICT DO UPDATE SET value = excluded.value"
_DROP_VALUES = """
    DELETE FROM {table} WHERE (session_id, key) IN (SELECT * FROM (VALUES {{rows}}))
"""
_TOUCH_SESSIONS = "UPDATE sessions SET updated = column2 FROM (VALUES {rows}) WHERE id = column1"
_PUT_SUMMARIES = "REPLACE INTO summaries (session_id, cwd, summary) VALUES {rows}"


@attrs.define
class HostChange:
    """What a host wants kept beside one session."""

    session_id: str
    records: dict[str, bytes | None] = attrs.Factory(dict)
    cwd_and_summary: tuple[bytes, bytes] | None = None


Change = Checkpoint | HostChange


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


def _apply_checkpoints(db: sqlite3.Connection, checkpoints: list[Checkpoint], now: float) -> None:
    (number,) = db.execute("SELECT coalesce(max(number), 0) FROM trace").fetchone()
    sessions, trace = [], []
    last_trace: dict[str, int] = {}
    entries: dict[tuple[str, str], bytes | None] = {}
    for who, status, changed, events in checkpoints:
        session_id = who.session_id
        if events:
            number += 1
            trace.append((number, session_id, last_trace.get(session_id), b"\n".join(events)))
            last_trace[session_id] = number
        sessions.append((*_IDENTITY(who), status, last_trace.get(session_id), now))
        for key, value in changed.items():
            entries[session_id, key] = value
    _execute(db, _ADD_TRACE, trace)
    _execute(db, _PUT_SESSIONS, sessions)
    _update(db, "entries", entries)


def _apply_host_changes(db: sqlite3.Connection, changes: list[HostChange], now: float) -> None:
    records = {
        (each.session_id, key): value for each in changes for key, value in each.records.items()
    }
    summaries = [
        (each.session_id, *each.cwd_and_summary) for each in changes if each.cwd_and_summary
    ]
    _update(db, "records", records)
    _execute(db, _PUT_SUMMARIES, summaries)
    _execute(db, _TOUCH_SESSIONS, [(each.session_id, now) for each in changes])


def _update(
    db: sqlite3.Connection, table: str, values: Mapping[tuple[str, str], bytes | None]
) -> None:
    kept = [(*key, value) for key, value in values.items() if value is not None]
    _execute(db, _PUT_VALUES.format(table=table), kept)
    dropped = [key for key, value in values.items() if value is None]
    _execute(db, _DROP_VALUES.format(table=table), dropped)


def _execute(db: sqlite3.Connection, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
    # Not executemany: it gives up the GIL for each row, and a busy event loop is slow to hand it
    # back. Row counts are powers of two, so that few statements are ever compiled.
    done = 0
    while left := len(rows) - done:
        count = min(1 << (left.bit_length() - 1), _MAX_ROWS)
        row = f"({','.join('?' * len(rows[0]))})"
        db.execute(
            statement.format(rows=",".join([row] * count)),
            list(itertools.chain.from_iterable(rows[done : done + count])),
        )
        done += count
