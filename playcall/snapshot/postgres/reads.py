"""The store's queries. Each is one statement, and so sees the store at one moment."""

import contextlib
import itertools
import os
import time
from collections.abc import Collection, Sequence
from datetime import UTC
from typing import Any

import attrs
import msgspec
import psycopg

from playcall.ports.values import Identity
from playcall.snapshot.base import LogRow, Span
from playcall.snapshot.blocks import entries_at, without
from playcall.snapshot.postgres.link import Connection, Row
from playcall.snapshot.store import StoredSession

FOLD_EVERY = 256
"""How many of a session's checkpoints are only in the log before ``entries`` takes them in."""

_LAST_CHARACTER = chr(0x10FFFF)
_LIVING = "WITH living AS MATERIALIZED (SELECT id AS owner, name FROM liveness WHERE alive)"
_OWNER = "(SELECT name FROM locks JOIN living USING (owner) WHERE session_id = id)"
_COLUMNS = f"""
    id, playbook_id, root_id, parent_id, parent_call_id, depth, sessions.status, created,
    greatest(updated, (SELECT saved FROM log WHERE session_id = id ORDER BY number DESC LIMIT 1)),
    cwd, summary, {_OWNER}
"""
_JOINED = "sessions LEFT JOIN summaries ON session_id = id"
_SUMMARISED = "sessions JOIN summaries ON session_id = id"
_OWN_LOG = "log WHERE session_id = %(session_id)s"
_NESTED_LOG = "log WHERE root_id = %(session_id)s"
_EVENTS = "(SELECT events FROM blocks WHERE blocks.number = block)"
_ENTRIES = "(SELECT entries FROM blocks WHERE blocks.number = block)"
_UNFOLDED = f"""
    SELECT id, folded, log.number, place, NULL::bytea, {_ENTRIES}
    FROM sessions JOIN log ON session_id = id AND log.number > folded WHERE id = ANY (%(ids)b)
"""
_FOLDED = "SELECT session_id, 0, 0, 0, key, value FROM entries WHERE session_id = ANY (%(ids)b)"
_OUTDATED = """
    SELECT number, remaining, places, events, entries FROM blocks JOIN (
        SELECT block, array_agg(place) AS places FROM unerased GROUP BY 1 ORDER BY 1 LIMIT 256
    ) AS it ON number = block ORDER BY 1
"""
_ERASE = """
    SELECT erase(number, remaining, texts(places::jsonb)::integer[], events, entries)
    FROM unnest(%b::bigint[], %b::integer[], %b::text[], %b::bytea[], %b::bytea[])
        AS new (number, remaining, places, events, entries)
"""


@attrs.define
class Loaded:
    """A session's entries as they are stored: some folded, and the rest still in its log."""

    session_id: str
    folded: dict[str, bytes | None] = attrs.Factory(dict)
    since: int = 0
    log: list[tuple[int, bytes, int]] = attrs.Factory(list)

    def changes(self) -> dict[str, bytes | None]:
        changed: dict[str, bytes | None] = {}
        for _, part, place in sorted(self.log):
            changed |= entries_at(part, place)
        return changed

    def entries(self) -> dict[str, bytes]:
        latest = self.folded | self.changes()
        return {key: value for key, value in sorted(latest.items()) if value is not None}


def load(db: Connection, ids: Collection[str], *, whole: bool = True) -> list[Loaded]:
    """Read sessions' entries, or only their logs, and fold the logs that have grown long."""
    found = {it: Loaded(it) for it in ids}
    query = f"{_UNFOLDED} UNION ALL {_FOLDED}" if whole else _UNFOLDED
    for session_id, since, number, place, key, value in fetch(db, query, {"ids": list(found)}):
        if number:
            found[session_id].since = since
            found[session_id].log.append((number, value, place))
        else:
            found[session_id].folded[key.decode()] = value
    for loaded in found.values():
        if len(loaded.log) >= FOLD_EVERY:
            _fold(db, loaded)
    return [found[it] for it in ids]


def _fold(db: Connection, loaded: Loaded) -> None:
    with contextlib.suppress(psycopg.Error, ValueError):  # It only makes later reads quicker.
        changed = loaded.changes()
        keys, values = [key.encode() for key in changed], list(changed.values())
        arguments = loaded.session_id, loaded.since, max(loaded.log)[0], keys, values
        db.execute("SELECT fold(%s, %s, %s, %s, %s)", arguments)


def erase_deleted(db: Connection) -> bool:
    """Take deleted checkpoints out of some blocks that others share. Say if there were any."""
    rewritten = [
        (number, remaining, str(places), without(events, places), without(entries, places))
        for number, remaining, places, events, entries in fetch(db, _OUTDATED, ())
    ]
    if rewritten:
        db.execute(_ERASE, [list(column) for column in zip(*rewritten, strict=True)])
    return bool(rewritten)


def records(
    db: Connection, session_id: str, prefix: str, after: str, before: str | None, last: int | None
) -> dict[str, bytes]:
    query = """
        SELECT key, value FROM records WHERE session_id = %s AND key >= %s AND key < %s
        ORDER BY key DESC LIMIT %s
    """
    first = max(prefix, after and f"{after}\0").encode()
    end = prefix + _LAST_CHARACTER
    end = end if before is None else min(before, end)
    rows = fetch(db, query, (session_id, first, end.encode(), last))
    return {key.decode(): value for key, value in reversed(rows)}


def pieces(db: Connection, session_id: str, digests: Sequence[bytes]) -> list[bytes]:
    query = "SELECT piece FROM pieces WHERE session_id = %s AND digest = ANY (%b)"
    return [piece for (piece,) in fetch(db, query, (session_id, list(digests)))]


def shared(db: Connection, key: str) -> bytes | None:
    rows = fetch(db, "SELECT value FROM shared WHERE key = %s", (key.encode(),))
    return rows[0][0] if rows else None


def messages(db: Connection, root_id: str, after: int) -> list[tuple[int, bytes]]:
    query = "SELECT number, message FROM messages WHERE session_id = %s AND number > %s ORDER BY 1"
    return fetch(db, query, (root_id, after))


def roots(
    db: Connection,
    limit: int | None,
    playbook_id: str | None,
    summarised: bool,
    cwd: str | None,
    status: Collection[str] | None,
) -> list[StoredSession]:
    source, newest = _JOINED, "sessions.number"
    if summarised or cwd is not None or status is not None:
        source, newest = _SUMMARISED, "summaries.number"
    given = {
        "playbook_id = %s": playbook_id,
        "sha256(cwd) = sha256(%s)": None if cwd is None else os.fsencode(cwd),
        "summaries.status = ANY (%s)": None if status is None else list(status),
    }
    filters = {test: value for test, value in given.items() if value is not None}
    source += f" WHERE {' AND '.join(['depth = 0', *filters])} ORDER BY {newest} DESC LIMIT %s"
    return _sessions(db, source, *filters.values(), limit)


def due(db: Connection, limit: int, skip: Collection[str]) -> list[StoredSession]:
    wanted = f"due <= %s AND id <> ALL (%s) AND {_OWNER} IS NULL"
    source = f"{_SUMMARISED} WHERE {wanted} ORDER BY due LIMIT %s"
    return _sessions(db, source, time.time(), list(skip), limit)


def family(db: Connection, root_id: str) -> list[StoredSession]:
    return _sessions(db, f"{_JOINED} WHERE root_id = %s ORDER BY sessions.number", root_id)


def starting_with(db: Connection, prefix: str, limit: int) -> list[StoredSession]:
    if "\0" in prefix:
        return []
    source = f"{_JOINED} WHERE id BETWEEN %s AND %s ORDER BY id LIMIT %s"
    return _sessions(db, source, prefix, prefix + _LAST_CHARACTER, limit)


def numbers(db: Connection, span: Span, newest: int | None) -> list[int]:
    wanted = "number > %(after)s AND number < %(before)s ORDER BY number DESC LIMIT %(newest)s"
    found = sorted(number for (number,) in _log(db, span, "number", wanted, newest=newest))
    return found[-newest:] if newest else found


def rows(db: Connection, span: Span, numbers: Sequence[int]) -> list[LogRow]:
    """The numbers follow one another in the span, so their first and last are enough."""
    columns = f"number, session_id, {_EVENTS}, {_ENTRIES}, place"
    wanted = "number BETWEEN %(first)s AND %(last)s"
    found = _log(db, span, columns, wanted, first=numbers[0], last=numbers[-1])
    return list(itertools.starmap(LogRow, sorted(found)))


def fetch(db: Connection, query: str, values: Any) -> list[Row]:
    return db.execute(query, values, binary=True).fetchall()


def _log(db: Connection, span: Span, columns: str, wanted: str, **values: object) -> list[Row]:
    sources = (_OWN_LOG, _NESTED_LOG) if span.nested else (_OWN_LOG,)
    query = " UNION ALL ".join(f"(SELECT {columns} FROM {it} AND {wanted})" for it in sources)
    return fetch(db, query, span._asdict() | values)


def _sessions(db: Connection, source: str, *values: object) -> list[StoredSession]:
    return [
        StoredSession(
            Identity(*identity),
            status,
            created.astimezone(UTC),
            updated.astimezone(UTC),
            None if cwd is None else os.fsdecode(cwd),
            msgspec.json.decode(summary or b"{}"),
            owner,
        )
        for *identity, status, created, updated, cwd, summary, owner in fetch(
            db, f"{_LIVING} SELECT {_COLUMNS} FROM {source}", values
        )
    ]
