"""The store's queries. Each uses an index, so that none slows down as sessions pile up."""

import os
import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject
from playcall.snapshot.store import StoredSession

_LAST_CHARACTER = chr(0x10FFFF)
_COLUMNS = """
    id, playbook_id, root_id, parent_id, parent_call_id, depth,
    status, created, updated, cwd, summary
"""
_JOINED = "sessions LEFT JOIN summaries ON session_id = id"


def values(db: sqlite3.Connection, table: str, session_id: str, prefix: str) -> dict[str, bytes]:
    query = (
        f"SELECT key, value FROM {table} WHERE session_id = ? AND key BETWEEN ? AND ? ORDER BY 1"
    )
    return dict(db.execute(query, (session_id, prefix, prefix + _LAST_CHARACTER)))


def roots(
    db: sqlite3.Connection,
    limit: int | None,
    playbook_id: str | None,
    summarised: bool,
    cwd: str | None,
) -> list[StoredSession]:
    source, newest = _JOINED, "sessions.number"
    if summarised or cwd is not None:
        # The first table leads. One playbook's sessions, such as chats, may be few among many.
        tables = ("summaries", "sessions") if playbook_id is None else ("sessions", "summaries")
        source, newest = f"{' CROSS JOIN '.join(tables)} ON session_id = id", "summaries.number"
    given = {"playbook_id": playbook_id, "cwd": None if cwd is None else os.fsencode(cwd)}
    filters = {column: value for column, value in given.items() if value is not None}
    wanted = " AND ".join(["depth = 0", *(f"{column} = ?" for column in filters)])
    source += f" WHERE {wanted} ORDER BY {newest} DESC LIMIT ?"
    return _sessions(db, source, *filters.values(), -1 if limit is None else limit)


def family(db: sqlite3.Connection, root_id: str) -> list[StoredSession]:
    return _sessions(db, f"{_JOINED} WHERE root_id = ? ORDER BY sessions.number", root_id)


def starting_with(db: sqlite3.Connection, prefix: str, limit: int) -> list[StoredSession]:
    source = f"{_JOINED} WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?"
    return _sessions(db, source, prefix, prefix + _LAST_CHARACTER, limit)


def trace_rows(db: sqlite3.Connection, session_id: str, nested: bool, after: int) -> list[int]:
    query = """
        WITH RECURSIVE chain (link) AS (
            SELECT last_trace FROM sessions WHERE id = ?1 OR root_id = ?2
            UNION ALL
            SELECT previous FROM chain JOIN trace ON number = link
            WHERE previous < link AND previous > ?3
        )
        SELECT json_group_array(link) FROM chain WHERE link > ?3
    """
    (numbers,) = db.execute(query, (session_id, session_id if nested else None, after)).fetchone()
    return sorted(msgspec.json.decode(numbers))


def last_event(db: sqlite3.Connection, session_id: str) -> JsonObject | None:
    row = db.execute("SELECT last_trace FROM sessions WHERE id = ?", (session_id,)).fetchone()
    return events(db, row)[-1] if row and row[0] else None


def events(db: sqlite3.Connection, rows: Sequence[int]) -> list[JsonObject]:
    query = (
        f"SELECT events FROM trace WHERE number IN ({','.join('?' * len(rows))}) ORDER BY number"
    )
    decoder = msgspec.json.Decoder(JsonObject)
    try:
        return [
            event for (lines,) in db.execute(query, rows) for event in decoder.decode_lines(lines)
        ]
    except ValueError as error:
        raise ValueError(f"a stored trace is damaged ({error})") from error


def _sessions(db: sqlite3.Connection, source: str, *parameters: object) -> list[StoredSession]:
    return [
        StoredSession(
            Identity(*identity),
            status,
            datetime.fromtimestamp(created, UTC),
            datetime.fromtimestamp(updated, UTC),
            None if cwd is None else os.fsdecode(cwd),
            msgspec.json.decode(summary or b"{}"),
        )
        for *identity, status, created, updated, cwd, summary in db.execute(
            f"SELECT {_COLUMNS} FROM {source}", parameters
        )
    ]
