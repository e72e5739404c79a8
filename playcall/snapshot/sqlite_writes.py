"""Apply many sessions' changes in one transaction of a few statements."""

import itertools
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence

import attrs

from playcall.ports.ports import Checkpoint

_MAX_ROWS = 512

_PUT_SESSIONS = """
    INSERT INTO sessions
        (id, playbook_id, root_id, parent_id, parent_call_id, depth, status, created, updated)
    SELECT *, column8 FROM (VALUES {rows}) WHERE true
    ON CONFLICT (id) DO UPDATE SET status = excluded.status, updated = excluded.updated
"""
_PUT_VALUES = "INSERT INTO {table} VALUES {{rows}} ON CONFLICT DO UPDATE SET value = excluded.value"
_DROP_VALUES = """
    DELETE FROM {table} WHERE (session_id, key) IN (SELECT * FROM (VALUES {{rows}}))
"""
_TOUCH_SESSIONS = "UPDATE sessions SET updated = column2 FROM (VALUES {rows}) WHERE id = column1"
_ADD_TRACE = "INSERT INTO trace (session_id, events) VALUES {rows}"
_PUT_SUMMARIES = "REPLACE INTO summaries (session_id, cwd, summary) VALUES {rows}"


@attrs.define
class HostChange:
    """What a host wants kept beside one session."""

    session_id: str
    records: dict[str, bytes | None] = attrs.Factory(dict)
    cwd_and_summary: tuple[bytes, bytes] | None = None


Change = Checkpoint | HostChange


def commit(db: sqlite3.Connection, changes: Iterable[Change]) -> None:
    """Apply the changes in order, all or none."""
    now = time.time()
    sessions, touched, trace, summaries = [], [], [], []
    entries: dict[tuple[str, str], bytes | None] = {}
    records: dict[tuple[str, str], bytes | None] = {}
    for change in changes:
        if isinstance(change, Checkpoint):
            who, status, changed, events = change
            session_id = who.session_id
            sessions.append(
                (
                    session_id,
                    who.playbook_id,
                    who.root_session_id,
                    who.parent_session_id,
                    who.parent_call_id,
                    who.depth,
                    status,
                    now,
                )
            )
            for key, value in changed.items():
                entries[session_id, key] = value
            if events:
                trace.append((session_id, b"\n".join(events)))
        else:
            touched.append((change.session_id, now))
            for key, value in change.records.items():
                records[change.session_id, key] = value
            if change.cwd_and_summary:
                summaries.append((change.session_id, *change.cwd_and_summary))
    with db:
        db.execute("BEGIN IMMEDIATE")
        _execute(db, _PUT_SESSIONS, sessions)
        _execute(db, _TOUCH_SESSIONS, touched)
        _update(db, "entries", entries)
        _execute(db, _ADD_TRACE, trace)
        _update(db, "records", records)
        _execute(db, _PUT_SUMMARIES, summaries)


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
