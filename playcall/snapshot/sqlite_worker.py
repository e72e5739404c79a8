"""Group commit: all that is asked for while the disk is busy goes to it together, off the loop."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import attrs
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.sqlite_file import explain
from playcall.snapshot.sqlite_writes import Change, commit

T = TypeVar("T")


@attrs.define
class _Batch:
    """Writes, each whole or absent, and then reads. Results are kept by position."""

    writes: list[Sequence[Change]] = attrs.Factory(list)
    reads: list[Callable[[sqlite3.Connection], Any]] = attrs.Factory(list)
    write_errors: dict[int, Exception] = attrs.Factory(dict)
    answers: list[Any] = attrs.Factory(list)
    done: trio.Event = attrs.Factory(trio.Event)

    def run(self, db: sqlite3.Connection) -> None:
        if self.writes:
            self._commit(db, range(len(self.writes)))
        for read in self.reads:
            try:
                self.answers.append(read(db))
            except Exception as error:
                self.answers.append(error)

    def _commit(self, db: sqlite3.Connection, positions: range) -> None:
        try:
            commit(db, [change for position in positions for change in self.writes[position]])
        except Exception as error:
            if len(positions) == 1 or isinstance(error, sqlite3.OperationalError):
                self.write_errors |= dict.fromkeys(positions, error)
            else:  # One write's bad value must not fail the others.
                half = len(positions) // 2
                self._commit(db, positions[:half])
                self._commit(db, positions[half:])


class Worker:
    """Owns the connection. What was asked for is done even if its caller is then cancelled."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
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

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run ``query`` after every write that was asked for so far."""
        batch = self._next or self._open_batch()
        position = len(batch.reads)
        batch.reads.append(query)
        await batch.done.wait()
        if isinstance(answer := batch.answers[position], Exception):
            raise explain(answer, self._path)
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
            await trio.to_thread.run_sync(self._db.close, limiter=self._limiter)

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
                await trio.to_thread.run_sync(batch.run, self._db, limiter=self._limiter)
            except RuntimeError as error:  # No thread can be started.
                batch.write_errors = dict.fromkeys(range(len(batch.writes)), error)
                batch.answers = [error] * len(batch.reads)
        if self._latest is batch:
            self._latest = None
        batch.done.set()
