"""Group commit: all that is asked for while the disk is busy goes to it together, off the loop."""

import functools
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import attrs
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.sqlite.busy import PATIENCE, Busy, log, raising_busy, when_free
from playcall.snapshot.sqlite.errors import explain
from playcall.snapshot.sqlite.file import trim_log
from playcall.snapshot.sqlite.pending import PendingWrites
from playcall.snapshot.sqlite.writes import Change, apply, transaction

T = TypeVar("T")


class _Database:
    """The connection, and the writes that wait for its lock. Every method blocks, but not long."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db = db
        self.path = path
        self._pending = PendingWrites(path)

    def write(self, changes: Sequence[Change]) -> None:
        """Commit, or else make the changes durable as pending writes."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                with raising_busy(self.path):
                    if self._pending.has_own:
                        self._pending.replay(self.db)
                    with transaction(self.db):
                        apply(self.db, changes)
                return trim_log(self.db, self.path)
            except Busy as busy:
                if not self._pending.has_own:
                    if time.monotonic() < deadline:
                        continue
                    log.warning("%s; meanwhile, steps are saved in %s", busy, self._pending.folder)
                return self._pending.add(changes)

    def catch_up(self) -> tuple[Busy | None, set[str]]:
        """Apply the pending writes, or return why that cannot be done and whose they are."""
        try:
            with raising_busy(self.path):
                self._pending.replay(self.db)
        except Busy as busy:
            return busy, self._pending.sessions()
        return None, set()


@attrs.define
class _Batch:
    """Writes, each whole or absent, and then reads. Results are kept by position."""

    writes: list[Sequence[Change]] = attrs.Factory(list)
    reads: list[tuple[Callable[[sqlite3.Connection], Any], str | None]] = attrs.Factory(list)
    write_errors: dict[int, Exception] = attrs.Factory(dict)
    answers: list[Any] = attrs.Factory(list)
    done: trio.Event = attrs.Factory(trio.Event)

    def run(self, database: _Database) -> None:
        if self.writes:
            self._commit(database, range(len(self.writes)))
        catch_up = functools.cache(database.catch_up)
        for query, session_id in self.reads:
            try:
                busy, behind = catch_up()
                if busy and (session_id is None or session_id in behind):
                    raise busy
                with raising_busy(database.path):
                    self.answers.append(query(database.db))
            except Exception as error:
                self.answers.append(error)

    def _commit(self, database: _Database, positions: range) -> None:
        try:
            database.write([change for position in positions for change in self.writes[position]])
        except Exception as error:
            if len(positions) == 1 or isinstance(error, sqlite3.OperationalError):
                self.write_errors |= dict.fromkeys(positions, error)
            else:  # One write's bad value must not fail the others.
                half = len(positions) // 2
                self._commit(database, positions[:half])
                self._commit(database, positions[half:])


class Worker:
    """Owns the connection. What was asked for is done even if its caller is then cancelled."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._database = _Database(db, path)
        self._path = path
        self._next: _Batch | None = None
        self._latest: _Batch | None = None
        self._closed = False
        # Our own limiter: a host's other threads must not be able to starve its checkpoints.
        self._limiter = trio.CapacityLimiter(1)

    async def write(self, changes: Sequence[Change]) -> None:
        batch = self._next or self._open_batch()
        position = len(batch.writes)
        batch.writes.append(changes)
        await batch.done.wait()
        if position in batch.write_errors:
            raise explain(batch.write_errors[position], self._path)

    async def read(self, query: Callable[[sqlite3.Connection], T], about: str | None = None) -> T:
        """Run ``query`` after every write that was asked for so far, pending ones included.

        One that is only ``about`` a session does not wait for the pending writes of others.
        """
        return await when_free(lambda: self._try_read(query, about))

    async def _try_read(self, query: Callable[[sqlite3.Connection], T], about: str | None) -> T:
        batch = self._next or self._open_batch()
        position = len(batch.reads)
        batch.reads.append((query, about))
        await batch.done.wait()
        if isinstance(answer := batch.answers[position], Exception):
            raise answer if isinstance(answer, Busy) else explain(answer, self._path)
        return cast(T, answer)

    async def settle(self) -> None:
        """Wait, deaf to cancellation, for all that was asked for so far."""
        if self._latest:
            with trio.CancelScope(shield=True):
                await self._latest.done.wait()

    async def close(self) -> None:
        self._closed = True
        self._next = None
        await self.settle()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._database.db.close, limiter=self._limiter)

    def _open_batch(self) -> _Batch:
        if self._closed:
            raise StoreError(f"the session store {self._path} is closed")
        batch = _Batch()
        # A system task, because a nursery would wrap the exceptions of the store's user in groups.
        trio.lowlevel.spawn_system_task(self._run, batch, self._latest, name="playcall store")
        self._next = self._latest = batch
        return batch

    async def _run(self, batch: _Batch, previous: _Batch | None) -> None:
        with trio.CancelScope(shield=True):
            if previous:
                await previous.done.wait()
            self._next = None
            try:
                await trio.to_thread.run_sync(batch.run, self._database, limiter=self._limiter)
            except RuntimeError as error:  # No thread can be started.
                batch.write_errors = dict.fromkeys(range(len(batch.writes)), error)
                batch.answers = [error] * len(batch.reads)
        if self._latest is batch:
            self._latest = None
        batch.done.set()
