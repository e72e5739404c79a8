"""Group commit: all that is asked for while a database is busy goes to it together."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.changes import Change, topics
from playcall.snapshot.watches import Watches

Query = TypeVar("Query")
_Query_contra = TypeVar("_Query_contra", contravariant=True)


class Database(Protocol[_Query_contra]):
    """One connection. Its methods block, and one thread calls them at a time."""

    @property
    def path(self) -> object: ...

    def write(self, changes: Sequence[Change]) -> None:
        """Commit all of them or none."""

    def fails_all(self, error: Exception) -> bool:
        """Whether any write would have met this error, and not only one with a bad value."""

    def read(self, queries: Sequence[_Query_contra]) -> list[Any]:
        """Return the answer to each, or the exception that it raised."""

    def explain(self, error: Exception) -> StoreError: ...

    def close(self) -> None: ...


@attrs.define
class _Batch(Generic[Query]):
    """Writes, each whole or absent, and then reads. Results are kept by position."""

    writes: list[Sequence[Change]] = attrs.Factory(list)
    reads: list[Query] = attrs.Factory(list)
    write_errors: dict[int, Exception] = attrs.Factory(dict)
    answers: list[Any] = attrs.Factory(list)
    done: trio.Event = attrs.Factory(trio.Event)

    def run(self, database: Database[Query]) -> None:
        if self.writes:
            self._commit(database, range(len(self.writes)))
        if self.reads:
            self.answers = database.read(self.reads)

    def _commit(self, database: Database[Query], positions: range) -> None:
        try:
            database.write([change for position in positions for change in self.writes[position]])
        except Exception as error:
            if len(positions) == 1 or database.fails_all(error):
                self.write_errors |= dict.fromkeys(positions, error)
            else:  # One write's bad value must not fail the others.
                half = len(positions) // 2
                self._commit(database, positions[:half])
                self._commit(database, positions[half:])


class Batches(Generic[Query]):
    """Owns a connection. What was asked for is done even if its caller is then cancelled."""

    def __init__(self, database: Database[Query], watches: Watches) -> None:
        self._database = database
        self._watches = watches
        self._next: _Batch[Query] | None = None
        self._latest: _Batch[Query] | None = None
        self._closed = False
        # Our own limiter: a host's other threads must not be able to starve its checkpoints.
        self._limiter = trio.CapacityLimiter(1)

    async def write(self, changes: Sequence[Change]) -> None:
        batch = self._next or self._open_batch()
        position = len(batch.writes)
        batch.writes.append(changes)
        await batch.done.wait()
        if position in batch.write_errors:
            raise self._database.explain(batch.write_errors[position])

    async def read(self, query: Query) -> Any:
        """Answer ``query`` after every write that was asked for so far."""
        batch = self._next or self._open_batch()
        position = len(batch.reads)
        batch.reads.append(query)
        await batch.done.wait()
        if isinstance(answer := batch.answers[position], Exception):
            raise self._database.explain(answer)
        return answer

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
            await trio.to_thread.run_sync(self._database.close, limiter=self._limiter)

    def _open_batch(self) -> _Batch[Query]:
        if self._closed:
            raise StoreError(f"the session store {self._database.path} is closed")
        batch: _Batch[Query] = _Batch()
        # A system task, because a nursery would wrap the exceptions of the store's user in groups.
        trio.lowlevel.spawn_system_task(self._run, batch, self._latest, name="playcall store")
        self._next = self._latest = batch
        return batch

    async def _run(self, batch: _Batch[Query], previous: _Batch[Query] | None) -> None:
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
        if self._watches:
            self._watches.wake(topics(change for write in batch.writes for change in write))
