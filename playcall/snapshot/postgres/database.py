"""The connection through which a store's batches go, each fenced and applied exactly once."""

import contextlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import attrs
import psycopg

from playcall.ports.errors import StoreError
from playcall.ports.ports import Checkpoint
from playcall.snapshot.changes import Change
from playcall.snapshot.postgres import reads, schema
from playcall.snapshot.postgres.address import Address
from playcall.snapshot.postgres.batch import Batch
from playcall.snapshot.postgres.lease import Lease
from playcall.snapshot.postgres.link import Connection, GaveUp, Link, Row, describe
from playcall.snapshot.store import OwnershipLost, SessionLocked, StoreUnreachable
from playcall.snapshot.watches import Topic

T = TypeVar("T")

log = logging.getLogger("playcall.store")

_BRIEF = 1.0
"""Seconds for which a call waits once there is little hope, as after another has given up."""
_WARN_AFTER = 2.0
_LEASE_ENDED, _SESSION_LOST, _SESSION_OWNED = "PC001", "PC002", "PC003"

_COMMIT = "CALL commit_batch(%s::bigint, %s::bigint, %s::bigint, %s::jsonb, %b)"
_OURS = "SELECT session_id FROM locks WHERE session_id = ANY (%b) AND owner = %s"
_HOLDERS = """
    SELECT session_id, name, alive AND connected FROM locks JOIN liveness ON id = owner
    WHERE session_id = ANY (%b)
"""
_LEAVE = """
    WITH forgotten AS (DELETE FROM writers WHERE seen < now() - interval '1 day')
    DELETE FROM owners WHERE id = %s
"""


@attrs.define(eq=False)
class Hold:
    """One `lock` block. ``on_loss`` may be called from any thread."""

    session_id: str
    on_loss: Callable[[], None]
    lease: Lease | None = None
    is_over: bool = False


class Take(NamedTuple):
    """Answered with ``None`` if the session is now ours, or else with its `Holder`."""

    hold: Hold


class Holder(NamedTuple):
    name: str
    is_certain: bool
    """If not, it is in the middle of a commit, or may have died a moment ago."""


_UNKNOWN = Holder("another process", is_certain=False)


class Release(NamedTuple):
    hold: Hold


class Load(NamedTuple):
    session_id: str


Query: TypeAlias = Take | Release | Load | Callable[[], Any]


class Database:
    """A ``Database`` for `Batches`. Its methods block, and one thread calls them at a time."""

    def __init__(self, address: Address) -> None:
        self.path = str(address)
        self.writer = secrets.randbits(63)
        self._address = address
        self._link = Link(address, self._is_wanted)
        self._number = 0
        self._lease: Lease | None = None
        self._next_lease = Lease(address, self._tell_holders)
        self._held: dict[str, Hold] = {}
        self._lost: set[str] = set()
        self._ending: list[Hold] = []
        self._unfolded: dict[str, int] = {}
        self._waited = self._checked = 0.0
        self._limit = self._closing_at = math.inf
        self._gave_up = self._warned = False

    def open(self) -> None:
        self._start_waiting(self._address.patience)
        self._link.run(partial(schema.prepare, schema=self._address.schema), retry=False)
        self._next_lease.connect(self._is_wanted)

    def hurry(self, seconds: float) -> None:
        """Let no wait go on for more than this, from now. Any thread may call it."""
        self._closing_at = min(self._closing_at, time.monotonic() + seconds)

    def close(self) -> None:
        self._next_lease.close()
        if self._lease:
            self._lease.close()
            with contextlib.suppress(GaveUp, psycopg.Error):  # It will be found dead anyway.
                self._start_waiting(_BRIEF)
                self._link.run(partial(_execute, _LEAVE, (self._lease.id,)), retry=False)
        self._link.close()

    def run(self, work: Callable[[Connection], T], *, patience: float | None = None) -> T:
        """Call ``work``, which must be safe to repeat, until the server has answered it."""
        self._start_waiting(patience or self._address.patience)
        try:
            answer = self._link.run(work)
        except GaveUp:
            self._gave_up = True
            raise
        self._gave_up = self._warned = False
        return answer

    def write(self, changes: Sequence[Change], before_waiting: Callable[[], None]) -> None:
        batch = Batch()
        batch.add(changes)
        fenced = {self._lock_for(change) for change in changes}
        before_waiting()
        self.commit(batch, fenced)
        self._fold(it for it in changes if isinstance(it, Checkpoint))

    def commit(self, batch: Batch, fenced: set[str] | frozenset[str] = frozenset()) -> None:
        """Apply the batch, if each of the ``fenced`` sessions is ours or has no owner."""
        lease = self._current_lease()
        if lost := fenced & self._lost:
            raise self.lost(min(lost))
        if borrowed := fenced - self._held.keys():
            batch.rows.update(borrow=list(borrowed), lost=list(self._lost))
        try:
            self._send(batch, lease if fenced else None)
        except psycopg.Error as error:
            if error.sqlstate != _LEASE_ENDED:
                raise
            self.commit(batch, fenced)

    def read(self, queries: Sequence[Query]) -> list[Any]:
        answers: dict[int, Any] = {}
        grouped: list[tuple[type[Release | Take | Load], Callable[[list[Any]], list[Any]]]]
        grouped = [(Release, self._release), (Take, self._take), (Load, self._load)]
        for kind, answer_all in grouped:
            if group := {n: it[0] for n, it in enumerate(queries) if isinstance(it, kind)}:
                answers.update(zip(group, self._each(answer_all, [*group.values()]), strict=True))
        silence = None
        for position, query in enumerate(queries):
            if callable(query):
                answers[position] = answer = silence or _attempt(query)
                silence = answer if isinstance(answer, GaveUp) else None
        return [answers[position] for position in range(len(queries))]

    def fails_all(self, error: Exception) -> bool:
        # The classes of errors for a lack of space or rights, and for a server that is read-only.
        state = getattr(error, "sqlstate", None) or ""
        return isinstance(error, GaveUp) or state.startswith(("53", "42", "25"))

    def explain(self, error: Exception) -> StoreError:
        if isinstance(error, OwnershipLost):
            return OwnershipLost(*error.args)
        if isinstance(error, GaveUp):
            return StoreUnreachable(f"cannot reach the session store {self.path}: {error}")
        if isinstance(error, psycopg.Error) and error.sqlstate == _SESSION_LOST:
            return self.lost(describe(error))
        if isinstance(error, psycopg.Error) and error.sqlstate == _SESSION_OWNED:
            return locked(describe(error), error.diag.message_detail or "")
        return StoreError(f"cannot use the session store {self.path}: {describe(error)}")

    def lost(self, session_id: str) -> OwnershipLost:
        return OwnershipLost(
            f"this process has lost session {session_id}: it was paused, or cut off from "
            f"{self.path}, for too long. All that it had saved is there"
        )

    def _send(self, batch: Batch, lease: Lease | None) -> None:
        self._number += 1
        values = self.writer, self._number, lease and lease.id, *batch.encode()
        try:
            try:
                self.run(partial(_execute, _COMMIT, values))
            except psycopg.Error as error:
                if lease and error.sqlstate == _LEASE_ENDED:
                    lease.end()
                if not self.run(self._has_committed):  # It may have failed only to notify.
                    raise
        except GaveUp:
            if lease:
                lease.end()  # We cannot tell what our sessions hold now.
            raise

    def _has_committed(self, db: Connection) -> bool:
        query = "SELECT FROM writers WHERE id = %s AND batch = %s"
        return db.execute(query, (self.writer, self._number)).rowcount > 0

    def _lock_for(self, change: Change) -> str:
        if not isinstance(change, Checkpoint):
            return change.session_id
        own = change.identity.session_id
        return own if own in self._held or own in self._lost else change.identity.root_session_id

    def _current_lease(self) -> Lease | None:
        if self._lease and not self._lease.is_valid():
            self._lease.end()
            self._lease.close()
            self._lease = None
            self._lost.update(self._held)
            self._held = {}
        return self._lease

    def _tell_holders(self, lease: Lease) -> None:
        self._ending = [hold for hold in self._held.copy().values() if hold.lease is lease]
        for hold in self._ending:
            hold.on_loss()

    def _take(self, holds: list[Hold]) -> list[Holder | None]:
        if not (lease := self._current_lease()):
            self._start_waiting(self._address.patience)
            lease, self._next_lease = self._next_lease, Lease(self._address, self._tell_holders)
            lease.begin(self._is_wanted)
            self._lease = lease
        ids = [hold.session_id for hold in holds if not hold.is_over]
        try:
            self._send(Batch(take=ids), lease)
        except psycopg.Error as error:
            if error.sqlstate != _LEASE_ENDED:
                raise
        with _ending_on_error(lease):
            ours = {it for (it,) in self._fetch(_OURS, ids, lease.id)}
            others = [it for it in ids if it not in ours]
            rows = self._fetch(_HOLDERS, others) if others else []
        holders = {session_id: Holder(*rest) for session_id, *rest in rows}
        answers: list[Holder | None] = []
        for hold in holds:
            if hold.session_id in ours:
                hold.lease, self._held[hold.session_id] = lease, hold
                self._lost.discard(hold.session_id)
            answers.append(None if hold.lease else holders.get(hold.session_id, _UNKNOWN))
        return answers

    def _fetch(self, query: str, *values: object) -> list[Row]:
        return self.run(lambda db: reads.fetch(db, query, values))

    def _release(self, holds: list[Hold]) -> list[None]:
        lease = self._current_lease()
        ids = [it.session_id for it in holds if self._held.get(it.session_id) is it]
        if lease and ids:
            batch = Batch(release=ids)
            batch.touches(map(Topic, ids))
            with _ending_on_error(lease):
                self._send(batch, lease)
            for session_id in ids:
                del self._held[session_id]
        return [None] * len(holds)

    def _load(self, ids: list[str]) -> list[Any]:
        return [_attempt(it.entries) for it in self.run(lambda db: reads.load(db, ids))]

    def _each(self, answer_all: Callable[[list[Any]], list[Any]], items: list[Any]) -> list[Any]:
        """Answer the items together, or one by one if one of them has a bad value."""
        try:
            return answer_all(items)
        except Exception as error:
            if len(items) == 1 or self.fails_all(error):
                return [error] * len(items)
        return [self._each(answer_all, [item])[0] for item in items]

    def _fold(self, checkpoints: Iterable[Checkpoint]) -> None:
        """Only running sessions are counted. Any other is folded when it is next loaded."""
        for who, status, _, _ in checkpoints:
            if status != "running":
                self._unfolded.pop(who.session_id, None)
            elif (count := self._unfolded.get(who.session_id, 0) + 1) < reads.FOLD_EVERY:
                self._unfolded[who.session_id] = count
            else:
                del self._unfolded[who.session_id]
                _attempt(partial(self.run, partial(reads.load, ids=[who.session_id], whole=False)))

    def _start_waiting(self, limit: float) -> None:
        self._limit, self._waited, self._checked = limit, 0.0, time.monotonic()

    def _is_wanted(self) -> bool:
        now = time.monotonic()
        self._waited += min(now - self._checked, _BRIEF / 2)  # Not the time that we were paused.
        self._checked = now
        if self._waited > _WARN_AFTER and not self._link.is_up and not self._warned:
            self._warned = True
            log.warning("cannot reach the session store %s; waiting for it", self.path)
        cut_off = not all(hold.is_over for hold in self._ending)  # They must not be kept waiting.
        hopeless = cut_off or (self._gave_up and not self._link.is_up)
        return now < self._closing_at and self._waited < (_BRIEF if hopeless else self._limit)


def locked(session_id: str, owner: str) -> SessionLocked:
    return SessionLocked(
        f"session {session_id} is in use by {owner}; wait for it to finish, or stop it"
    )


@contextlib.contextmanager
def _ending_on_error(lease: Lease) -> Iterator[None]:
    """A lock that we may hold without knowing would never be released."""
    try:
        yield
    except Exception:
        lease.end()
        raise


def _execute(statement: str, values: Sequence[object], db: Connection) -> None:
    db.execute(statement, values)


def _attempt(work: Callable[[], object]) -> Any:
    try:
        return work()
    except Exception as error:
        return error
