"""Durable sessions in Postgres, which processes on any number of machines can share."""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from functools import partial
from typing import TypeVar

import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.base import BaseStore, LogRow, Span
from playcall.snapshot.batches import Batches
from playcall.snapshot.postgres import reads
from playcall.snapshot.postgres.address import Address
from playcall.snapshot.postgres.batch import Batch
from playcall.snapshot.postgres.database import Database, Hold, Load, Query, Release, Take, locked
from playcall.snapshot.postgres.link import Connection
from playcall.snapshot.postgres.listener import Listener
from playcall.snapshot.store import SessionLocked, StoredSession
from playcall.snapshot.watches import LISTING, Topic, Watch, Watches

__all__ = ["PostgresStore", "open_store"]

T = TypeVar("T")

_PARTING = 3.0
"""Seconds for which leaving a lock, or closing, waits for a server that does not answer."""
_DOUBT = 2.0
"""Seconds in which an owner whose connection has closed either is back or counts as dead."""
_VACUUM = (
    "VACUUM log, blocks, unerased, sessions, entries, records, pieces, summaries, messages, locks"
)


@contextlib.asynccontextmanager
async def open_store(url: str) -> AsyncIterator["PostgresStore"]:
    """Open the store at a ``postgresql://`` URL, creating or upgrading its tables.

    Raises:
        StoreError: The URL is wrong, the server cannot be reached, or the store is too new.
    """
    store = PostgresStore(Address.parse(url))
    try:
        await store._open()
        yield store
    finally:
        await store.aclose()


class PostgresStore(BaseStore):
    """The ``SessionStore`` that `open_store` makes. That protocol says what each method does.

    It has three connections at most: for reads and writes, for its lease, and for its watches.
    A call waits for a server that has gone away, and in the end raises ``StoreUnreachable``.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._database = Database(address)
        self._watches = Watches()
        self._batches = Batches[Query](self._database, self._watches)
        self._listener = Listener(address, self._database.writer, self._watches)
        self._holds: dict[str, Hold] = {}

    @property
    def path(self) -> str:
        return self._database.path

    @property
    def address(self) -> str:
        return self._address.url

    async def aclose(self) -> None:
        self._database.hurry(_PARTING)
        await self._batches.close()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._listener.close, limiter=trio.CapacityLimiter(1))

    async def _entries(self, session_id: str) -> dict[str, bytes]:
        entries: dict[str, bytes] = await self._batches.read(Load(session_id))
        return entries

    async def _records(
        self, session_id: str, prefix: str, after: str, before: str | None, last: int | None
    ) -> dict[str, bytes]:
        return await self._ask(
            lambda db: reads.records(db, session_id, prefix, after, before, last)
        )

    @contextlib.asynccontextmanager
    async def lock(self, session_id: str) -> AsyncIterator[None]:
        if session_id in self._holds:
            raise SessionLocked(f"session {session_id} is already open in this process")
        scope, token = trio.CancelScope(), trio.lowlevel.current_trio_token()
        self._holds[session_id] = hold = Hold(session_id, lambda: token.run_sync_soon(scope.cancel))
        try:
            await self._take(hold)
            assert hold.lease
            try:
                with scope:
                    if hold.lease.is_valid():
                        yield
            except Exception as error:
                if hold.lease.is_valid():
                    raise
                raise self._database.lost(session_id) from error
            if not hold.lease.is_valid():
                raise self._database.lost(session_id)
        finally:
            await self._release(hold)

    def holds(self, session_id: str) -> bool:
        return session_id in self._holds and self._holds[session_id].lease is not None

    async def sessions(
        self,
        *,
        limit: int | None = 20,
        playbook_id: str | None = None,
        summarised: bool = False,
        cwd: str | None = None,
        status: Collection[str] | None = None,
    ) -> list[StoredSession]:
        return await self._ask(
            lambda db: reads.roots(db, limit, playbook_id, summarised, cwd, status)
        )

    async def due(self, limit: int, skip: Collection[str] = ()) -> list[StoredSession]:
        return await self._ask(partial(reads.due, limit=limit, skip=list(skip)))

    async def family(self, root_id: str) -> list[StoredSession]:
        return await self._ask(lambda db: reads.family(db, root_id))

    async def send(self, root_id: str, message: bytes) -> None:
        batch = Batch()
        batch.rows["messages"] = [(root_id, batch.span(message))]
        await self._commit(batch, [Topic(root_id), Topic(root_id, inbox=True)])

    async def messages(self, root_id: str, after: int = 0) -> list[tuple[int, bytes]]:
        return await self._ask(lambda db: reads.messages(db, root_id, after))

    @contextlib.contextmanager
    def watch(self, root_id: str | None, *, inbox: bool = False) -> Iterator[Watch]:
        try:
            with self._watches.open(Topic(root_id, inbox)) as watch:
                self._listener.update()
                yield watch
        finally:
            self._listener.update()

    async def share(self, key: str, value: bytes | None) -> None:
        batch = Batch()
        if value is None:
            batch.rows["unshared"] = [batch.span(key.encode())]
        else:
            batch.rows["shared"] = [(batch.span(key.encode()), batch.span(value))]
        await self._commit(batch, [])

    async def shared(self, key: str) -> bytes | None:
        return await self._ask(lambda db: reads.shared(db, key))

    async def delete(self, root_id: str) -> None:
        await self._commit(Batch(delete=[root_id]), [Topic(root_id), LISTING], root_id)

    async def reclaim(self) -> None:
        while await self._ask(reads.erase_deleted):
            pass
        await self._ask(lambda db: db.execute(_VACUUM), patience=math.inf)

    async def _open(self) -> None:
        try:
            await self._batches.read(self._database.open)
        except BaseException:
            self._database.hurry(0)
            raise

    async def _take(self, hold: Hold) -> None:
        deadline = time.monotonic() + _DOUBT
        while True:
            is_last = time.monotonic() > deadline
            if not (holder := await self._batches.read(Take(hold))):
                return
            if holder.is_certain or is_last:
                raise locked(hold.session_id, holder.name)
            await trio.sleep(0.05)

    async def _release(self, hold: Hold) -> None:
        """The release follows the block's writes, so none of them can land on the next owner."""
        hold.is_over = True
        del self._holds[hold.session_id]
        parting = _PARTING if hold.lease and hold.lease.is_valid() else 0
        # If it fails the lease ends, which frees the session too.
        with trio.move_on_after(parting, shield=True), contextlib.suppress(StoreError):
            await self._batches.read(Release(hold))

    async def _commit(self, batch: Batch, topics: list[Topic], *fenced: str) -> None:
        batch.touches(topics)
        try:
            await self._batches.read(partial(self._database.commit, batch, set(fenced)))
        finally:
            self._watches.wake(topics)

    async def _starting_with(self, prefix: str, limit: int, *, whole: bool) -> list[StoredSession]:
        return await self._ask(lambda db: reads.starting_with(db, prefix, limit))

    async def _pieces(self, session_id: str, digests: Sequence[bytes]) -> list[bytes]:
        return await self._ask(lambda db: reads.pieces(db, session_id, digests))

    async def _numbers(self, span: Span, newest: int | None = None) -> list[int]:
        return await self._ask(lambda db: reads.numbers(db, span, newest))

    async def _rows(self, span: Span, numbers: Sequence[int]) -> list[LogRow]:
        return await self._ask(lambda db: reads.rows(db, span, numbers))

    async def _ask(self, query: Callable[[Connection], T], patience: float | None = None) -> T:
        answer: T = await self._batches.read(partial(self._database.run, query, patience=patience))
        return answer
