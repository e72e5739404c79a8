"""The store's queries. Each uses an index, so that none slows down as sessions pile up."""

import contextlib
import functools
import itertools
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime

import msgspec

from playcall.ports.values import Identity
from playcall.snapshot.base import LogRow, Span
from playcall.snapshot.blocks import entries_at
from playcall.snapshot.store import StoredSession
from playcall.snapshot.watches import Topic

_LAST_CHARACTER = chr(0x10FFFF)
_COLUMNS = """
    id, playbook_id, root_id, parent_id, parent_call_id, depth,
    sessions.status, created, updated, cwd, summary
"""
_JOINED = "sessions LEFT JOIN summaries ON session_id = id"
_LOG = "trace LEFT JOIN blocks ON blocks.number = block"


def records(
    db: sqlite3.Connection,
    session_id: str,
    prefix: str,
    after: str = "",
    before: str | None = None,
    last: int | None = None,
) -> dict[str, bytes]:
    # SQLite seeks by one bound at each end, so it is given only the tighter.
    low, end = max(prefix, after), prefix + _LAST_CHARACTER
    high = end if before is None else min(before, end)
    query = f"""
        SELECT key, value FROM records
        WHERE session_id = ? AND key {">" if after and low == after else ">="} ? AND key < ?
        ORDER BY 1 DESC LIMIT ?
    """
    found = db.execute(query, (session_id, low, high, -1 if last is None else last)).fetchall()
    return dict(reversed(found))


def entries(db: sqlite3.Connection, session_id: str) -> dict[str, bytes]:
    with db:
        db.execute("BEGIN")  # Another process may fold between two statements.
        folded = dict(
            db.execute("SELECT key, value FROM entries WHERE session_id = ?", (session_id,))
        )
        latest = {key: value for key, (_, value) in unfolded(db, session_id).items()}
        logged = functools.cache(functools.partial(_logged_entries, db))
        for key in folded.keys() - latest.keys():
            latest[key] = logged(folded[key])[key] if type(folded[key]) is int else folded[key]
    return {key: value for key, value in sorted(latest.items()) if value is not None}


def _logged_entries(db: sqlite3.Connection, number: int) -> dict[str, bytes | None]:
    query = f"SELECT entries, place FROM {_LOG} WHERE trace.number = ?"
    return entries_at(*db.execute(query, (number,)).fetchone())


def unfolded(db: sqlite3.Connection, session_id: str) -> dict[str, tuple[int, bytes | None]]:
    """What a session's log has changed since its entries were brought up to date, and where."""
    query = f"""
        WITH RECURSIVE chain (link, depth) AS (
            SELECT last_trace, unfolded FROM sessions WHERE id = ? AND unfolded
            UNION ALL
            SELECT previous, depth - 1 FROM chain JOIN trace ON number = link
            WHERE depth > 1
        )
        SELECT link, entries, place FROM chain CROSS JOIN {_LOG} WHERE trace.number = link
    """
    return {
        key: (number, value)
        for number, part, place in sorted(db.execute(query, (session_id,)))
        for key, value in entries_at(part, place).items()
    }


def roots(
    db: sqlite3.Connection,
    limit: int | None,
    playbook_id: str | None,
    summarised: bool,
    cwd: str | None,
    status: Collection[str] | None,
) -> list[StoredSession]:
    source, newest = _JOINED, "sessions.number"
    if summarised or cwd is not None or status is not None:
        # The first table leads. One playbook's sessions, such as chats, may be few among many.
        tables = ("summaries", "sessions") if playbook_id is None else ("sessions", "summaries")
        source, newest = f"{' CROSS JOIN '.join(tables)} ON session_id = id", "summaries.number"
    given = {"playbook_id": playbook_id, "cwd": None if cwd is None else os.fsencode(cwd)}
    filters = {column: value for column, value in given.items() if value is not None}
    wanted = " AND ".join(["depth = 0", *(f"{column} = ?" for column in filters)])
    if status is not None:
        wanted += f" AND summaries.status IN ({','.join('?' * len(status))})"
    source += f" WHERE {wanted} ORDER BY {newest} DESC LIMIT ?"
    return _sessions(db, source, *filters.values(), *(status or ()), -1 if limit is None else limit)


def due(db: sqlite3.Connection, limit: int, wanted: Callable[[str], bool]) -> list[StoredSession]:
    query = "SELECT session_id FROM summaries WHERE due <= ? ORDER BY due"
    with contextlib.closing(db.execute(query, (time.time(),))) as waiting:
        ids = list(itertools.islice(filter(wanted, (it for (it,) in waiting)), limit))
    return [found for it in ids if (found := session(db, it))]


def session(db: sqlite3.Connection, session_id: str) -> StoredSession | None:
    return next(iter(_sessions(db, f"{_JOINED} WHERE id = ?", session_id)), None)


def family(db: sqlite3.Connection, root_id: str) -> list[StoredSession]:
    return _sessions(db, f"{_JOINED} WHERE root_id = ? ORDER BY sessions.number", root_id)


def starting_with(db: sqlite3.Connection, prefix: str, limit: int) -> list[StoredSession]:
    source = f"{_JOINED} WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?"
    return _sessions(db, source, prefix, prefix + _LAST_CHARACTER, limit)


def numbers(db: sqlite3.Connection, span: Span, newest: int | None = None) -> list[int]:
    # The ORDER BY makes the walk take the newest link of any chain first, so it can stop early.
    query = """
        WITH RECURSIVE chain (link) AS (
            SELECT last_trace FROM sessions WHERE id = ?1 AND last_trace > ?3
            UNION ALL
            SELECT last_trace FROM sessions INDEXED BY descendants
            WHERE ?2 AND root_id = ?1 AND depth > 0 AND last_trace > ?3
            UNION ALL
            SELECT previous FROM chain JOIN trace ON number = link
            WHERE previous < link AND previous > ?3
            ORDER BY 1 DESC
        )
        SELECT json_group_array(link) FROM (SELECT link FROM chain WHERE link < ?4 LIMIT ?5)
    """
    (found,) = db.execute(query, (*span, newest or -1)).fetchone()
    return sorted(msgspec.json.decode(found))


def rows(db: sqlite3.Connection, session_id: str, numbers: Sequence[int]) -> list[LogRow]:
    """After a deletion, SQLite may give the same numbers to the rows of other sessions."""
    query = f"""
        SELECT trace.number, session_id, coalesce(blocks.events, trace.events), entries, place
        FROM {_LOG} CROSS JOIN sessions ON id = session_id
        WHERE ? IN (id, root_id) AND trace.number IN ({",".join("?" * len(numbers))}) ORDER BY 1
    """
    return list(itertools.starmap(LogRow, db.execute(query, (session_id, *numbers))))


def pieces(db: sqlite3.Connection, session_id: str, digests: Sequence[bytes]) -> list[bytes]:
    query = f"""
        SELECT piece FROM pieces WHERE session_id = ? AND digest IN ({",".join("?" * len(digests))})
    """
    return [piece for (piece,) in db.execute(query, (session_id, *digests))]


def messages(db: sqlite3.Connection, root_id: str, after: int) -> list[tuple[int, bytes]]:
    query = "SELECT number, message FROM messages WHERE session_id = ? AND number > ? ORDER BY 1"
    return db.execute(query, (root_id, after)).fetchall()


def stamp(db: sqlite3.Connection, topic: Topic) -> object:
    """Return a value that differs after any write to the topic."""
    if topic.root_id is None:
        query = """
            SELECT number, summary, (SELECT count(*) FROM summaries)
            FROM summaries ORDER BY number DESC LIMIT 1
        """
        return db.execute(query).fetchall()
    query = "SELECT (SELECT max(number) FROM messages WHERE session_id = ?1)"
    if not topic.inbox:
        query += """,
            (SELECT updated FROM sessions WHERE id = ?1),
            (SELECT max(last_trace) FROM sessions WHERE root_id = ?1 AND depth > 0)
        """
    return db.execute(query, (topic.root_id,)).fetchall()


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
