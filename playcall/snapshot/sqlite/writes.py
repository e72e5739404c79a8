"""Apply many sessions' changes in one statement.

Python gives up the GIL for each call into SQLite, and a busy event loop is slow to hand it back.
So the changes are rows of one INSERT into a temporary view, whose triggers do all the work.
"""

import contextlib
import functools
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from playcall.ports.ports import Checkpoint
from playcall.snapshot.base import Span
from playcall.snapshot.blocks import pack, without
from playcall.snapshot.changes import Change, HostChange, identity_columns
from playcall.snapshot.sqlite import reads

_MAX_ROWS = 1024
_FOLD_EVERY = 64
"""How many of a session's checkpoints are only in the log before ``entries`` takes them in."""
_LONG_VALUE = 1024
"""For a value of more bytes, ``entries`` has only the number of the log's row that holds it."""

# A row is its kind and up to eight values, which its trigger knows as new.a to new.h.
_WIDTH = 9
_BLOCK, _CHECKPOINT, _TOUCH, _RECORD, _ENTRY, _PIECE, _SUMMARY = range(1, 8)
_PUT_OR_DROP = """
    INSERT INTO {table} SELECT new.a, new.b, new.c WHERE new.c IS NOT NULL
    ON CONFLICT DO UPDATE SET value = excluded.value;
    DELETE FROM {table} WHERE new.c IS NULL AND session_id = new.a AND key = new.b
"""
_TRIGGERS = {
    _BLOCK: "INSERT INTO blocks (remaining, events, entries) VALUES (new.a, new.b, new.c)",
    # Its identity, its status, and its place in the last block.
    _CHECKPOINT: f"""
        INSERT INTO trace (session_id, previous, events, block, place)
        SELECT new.a, (SELECT last_trace FROM sessions WHERE id = new.a), x'',
            (SELECT max(number) FROM blocks), new.h
        WHERE new.h IS NOT NULL;
        INSERT INTO sessions (
            id, playbook_id, root_id, parent_id, parent_call_id, depth, status,
            created, updated, last_trace, unfolded
        ) VALUES (
            new.a, new.b, new.c, new.d, new.e, new.f, new.g,
            new.now, new.now, iif(new.h IS NULL, NULL, last_insert_rowid()), new.h IS NOT NULL
        )
        ON CONFLICT (id) DO UPDATE SET
            status = excluded.status,
            updated = excluded.updated,
            last_trace = coalesce(excluded.last_trace, last_trace),
            unfolded = unfolded + excluded.unfolded;
        SELECT fold_later(id) FROM sessions
        WHERE id = new.a AND unfolded > 0 AND unfolded % {_FOLD_EVERY} = 0
    """,
    _TOUCH: "UPDATE sessions SET updated = new.now WHERE id = new.a",
    _RECORD: _PUT_OR_DROP.format(table="records"),
    _ENTRY: _PUT_OR_DROP.format(table="entries"),
    _PIECE: "INSERT OR IGNORE INTO pieces VALUES (new.a, new.b, new.c)",
    _SUMMARY: "REPLACE INTO summaries (session_id, cwd, summary) VALUES (new.a, new.b, new.c)",
}
_VIEW = f"""
    CREATE TEMP VIEW IF NOT EXISTS changes (now, kind, a, b, c, d, e, f, g, h)
    AS SELECT 0{", 0" * _WIDTH}
"""


def define_changes(db: sqlite3.Connection) -> None:
    """Make the view. The connection also needs a function ``fold_later`` of a session's id."""
    db.execute(_VIEW)
    for kind, statements in _TRIGGERS.items():
        db.execute(
            f"CREATE TEMP TRIGGER IF NOT EXISTS change_{kind} INSTEAD OF INSERT ON changes"
            f" WHEN new.kind = {kind} BEGIN {statements}; END"
        )


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock for the block, and commit all that it did or nothing."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield


def apply(
    db: sqlite3.Connection,
    changes: Sequence[Change],
    before_waiting: Callable[[], None] = lambda: None,
) -> None:
    """Make all the changes in order, or none. Outside a `transaction`, this commits them."""
    rows: list[object] = []
    for block in pack([it for it in changes if isinstance(it, Checkpoint)]):
        if block.size:
            rows += _row(_BLOCK, block.size, block.events, block.entries)
        for (who, status, _, _), place in block.places:
            rows += (_CHECKPOINT, *identity_columns(who), status, place)
    for change in changes:
        if isinstance(change, HostChange):
            _add_host_change(rows, change)
    _insert(db, rows, before_waiting)


def fold(db: sqlite3.Connection, session_ids: Iterable[str]) -> None:
    """Bring these sessions' entries up to date from their logs."""
    rows: list[object] = []
    with transaction(db):
        for session_id in session_ids:
            for key, (number, value) in reads.unfolded(db, session_id).items():
                is_long = value and len(value) > _LONG_VALUE
                rows += _row(_ENTRY, session_id, key, number if is_long else value)
            db.execute("UPDATE sessions SET unfolded = 0 WHERE id = ?", (session_id,))
        _insert(db, rows)


def send(db: sqlite3.Connection, root_id: str, message: bytes) -> None:
    statement = """
        INSERT INTO messages
        SELECT ?1, coalesce(max(number), 0) + 1, ?2 FROM messages WHERE session_id = ?1
    """
    with transaction(db):
        db.execute(statement, (root_id, message))


def delete(db: sqlite3.Connection, root_id: str) -> None:
    """Remove a session and all that is nested in it."""
    family = "SELECT id FROM sessions WHERE root_id = ?1 UNION SELECT ?1"
    with transaction(db):
        _delete_log(db, reads.numbers(db, Span(root_id, nested=True)))
        for table in ("entries", "records", "pieces", "summaries", "messages"):
            db.execute(f"DELETE FROM {table} WHERE session_id IN ({family})", (root_id,))
        db.execute(f"DELETE FROM sessions WHERE id IN ({family})", (root_id,))


def _delete_log(db: sqlite3.Connection, numbers: list[int]) -> None:
    """A block that other sessions share is made anew, without these rows."""
    rows = "trace WHERE number IN (SELECT value FROM json_each(:numbers))"
    given = {"numbers": str(numbers)}
    counts = (
        f"(SELECT block, count(*) AS gone, group_concat(place) AS places FROM {rows} GROUP BY 1)"
    )
    shared = (
        f"SELECT block, places FROM {counts} JOIN blocks ON number = block AND remaining > gone"
    )
    kept = db.execute(shared, given).fetchall()
    emptied = f"SELECT block FROM {counts} JOIN blocks ON number = block AND remaining <= gone"
    db.execute(f"DELETE FROM blocks WHERE number IN ({emptied})", given)
    db.execute(f"DELETE FROM {rows}", given)
    for number, listed in kept:
        places = set(map(int, listed.split(",")))
        (parts,) = db.execute("SELECT events, entries FROM blocks WHERE number = ?", (number,))
        db.execute(
            "UPDATE blocks SET events = ?, entries = ?, remaining = remaining - ? WHERE number = ?",
            (*(without(it, places) for it in parts), len(places), number),
        )


def _add_host_change(rows: list[object], change: HostChange) -> None:
    rows += _row(_TOUCH, session_id := change.session_id)
    for kind, table in (_RECORD, change.records), (_PIECE, change.pieces):
        for key, value in table.items():
            rows += _row(kind, session_id, key, value)
    if change.cwd_and_summary:
        rows += _row(_SUMMARY, session_id, *change.cwd_and_summary)


def _row(*values: object) -> tuple[object, ...]:
    return values + (0,) * (_WIDTH - len(values))


def _insert(
    db: sqlite3.Connection, rows: list[object], before_waiting: Callable[[], None] = lambda: None
) -> None:
    """``rows`` has the values of one row after another."""
    now, most, statements = time.time(), _MAX_ROWS * _WIDTH, []
    for start in range(0, len(rows), most):
        values = rows[start : start + most]
        # Rows of no kind round the count up, so that few statements are ever compiled.
        count = len(values) // _WIDTH
        padding = -count % (1 << max(count.bit_length() - 3, 0))
        statements.append((_statement(count + padding), [now, *values, *[0] * padding * _WIDTH]))
    before_waiting()
    is_atomic = len(statements) == 1 or db.in_transaction
    with contextlib.nullcontext() if is_atomic else transaction(db):
        for statement in statements:
            db.execute(*statement)


@functools.cache
def _statement(count: int) -> str:
    row = f"({','.join('?' * _WIDTH)})"
    return f"INSERT INTO changes SELECT ?, * FROM (VALUES {','.join([row] * count)})"
