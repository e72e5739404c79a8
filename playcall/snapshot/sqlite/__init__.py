"""Durable sessions in one SQLite file, which any number of tasks and processes can share."""

import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.base import BaseStore, LogRow, Span
from playcall.snapshot.batches import Batches
from playcall.snapshot.changes import HostChange
from playcall.snapshot.sqlite import lock, reads, writes
from playcall.snapshot.sqlite.busy import when_free
from playcall.snapshot.sqlite.database import Database, Query
from playcall.snapshot.sqlite.errors import explain
from playcall.snapshot.sqlite.file import connect, reclaim
from playcall.snapshot.sqlite.poller import Poller
from playcall.snapshot.store import AmbiguousSession, SessionLocked, StoredSession, UnknownSession
from playcall.snapshot.watches import LISTING, Topic, Watch, Watches

__all__ = ["AmbiguousSession", "SessionLocked", "SqliteStore", "UnknownSession", "open_store"]

T = TypeVar("T")

_SHARED = " "
"""The session under whose records the shared values are kept. No real one has a blank id."""


@contextlib.asynccontextmanager
async def open_store(path: str | os.PathLike[str]) -> AsyncIterator["SqliteStore"]:
    """Open the store at ``path``. A new file and any new folders are for their owner alone.

    Raises:
        StoreError: The file is damaged, is not a store, is too new, or cannot be written.
    """
    file = Path(path)
    try:
        file, db = await when_free(partial(trio.to_thread.run_sync, _open, file))
    except (OSError, ValueError, sqlite3.Error, StoreError) as error:
        raise explain(error, file) from error
    store = SqliteStore(file, db)
    try:
        yield store
    finally:
        await store.aclose()


def _open(path: Path) -> tuple[Path, sqlite3.Connection]:
    real = path.expanduser().resolve()  # Every name of the store must lead to the same lock file.
    return real, connect(real)


class SqliteStore(BaseStore):
    """The ``SessionStore`` that `open_store` makes. That protocol says what each method does.

    No write waits long for another process's lock: it is kept beside the store until it can be
    applied. A read that needs it waits until then, or until cancelled, and logs who is in the way.
    """

    def __init__(self, path: Path, db: sqlite3.Connection) -> None:
        self._path = path
        self._watches = Watches()
        self._batches = Batches(Database(db, path), self._watches)
        self._poller = Poller(path, self._watches)

    @property
    def path(self) -> Path:
        return self._path

    @property
    def address(self) -> str:
        return os.fspath(self._path)

    async def aclose(self) -> None:
        await self._poller.aclose()
        await self._batches.close()

    async def _entries(self, session_id: str) -> dict[str, bytes]:
        return await self._ask(lambda db: reads.entries(db, session_id), session_id)

    async def _records(
        self, session_id: str, prefix: str, after: str, before: str | None, last: int | None
    ) -> dict[str, bytes]:
        return await self._ask(
            lambda db: reads.records(db, session_id, prefix, after, before, last),
            session_id,
        )

    @contextlib.asynccontextmanager
    async def lock(self, session_id: str) -> AsyncIterator[None]:
        with lock.hold(self.path, session_id):
            try:
                yield
            finally:
                await self._batches.settle()  # A cancelled save must not land on the next owner.

    def owner(self, session_id: str) -> int | None:
        """Return the pid that holds the lock (0 if in another container), without taking it."""
        return lock.owner(self.path, session_id)

    def holds(self, session_id: str) -> bool:
        return self.owner(session_id) == os.getpid()

    async def sessions(
        self,
        *,
        limit: int | None = 20,
        playbook_id: str | None = None,
        summarised: bool = False,
        cwd: str | None = None,
        status: Collection[str] | None = None,
    ) -> list[StoredSession]:
        found = await self._with_owners(
            lambda db: reads.roots(db, limit, playbook_id, summarised, cwd, status)
        )
        return [it for it in found if status is None or it.summary.get("status") in status]

    async def due(self, limit: int, skip: Collection[str] = ()) -> list[StoredSession]:
        def wanted(session_id: str) -> bool:
            return session_id not in skip and self.owner(session_id) is None

        return await self._ask(lambda db: reads.due(db, limit, wanted))

    async def family(self, root_id: str) -> list[StoredSession]:
        return await self._with_owners(lambda db: reads.family(db, root_id), root_id)

    async def send(self, root_id: str, message: bytes) -> None:
        await self._ask(lambda db: writes.send(db, root_id, message), root_id)
        self._watches.wake([Topic(root_id), Topic(root_id, inbox=True)])

    async def messages(self, root_id: str, after: int = 0) -> list[tuple[int, bytes]]:
        # No message is ever among the pending writes, so this is about no session.
        return await self._ask(lambda db: reads.messages(db, root_id, after), "")

    def watch(
        self, root_id: str | None, *, inbox: bool = False
    ) -> contextlib.AbstractContextManager[Watch]:
        self._poller.start()
        return self._watches.open(Topic(root_id, inbox))

    async def share(self, key: str, value: bytes | None) -> None:
        await self._batches.write([HostChange(_SHARED, {key: value})])

    async def shared(self, key: str) -> bytes | None:
        found = await self._ask(lambda db: reads.records(db, _SHARED, key), "")
        return found.get(key)

    async def delete(self, root_id: str) -> None:
        await self._ask(lambda db: writes.delete(db, root_id))
        self._watches.wake([Topic(root_id), LISTING])

    async def reclaim(self) -> None:
        await self._ask(lambda db: reclaim(db, self.path))

    async def _starting_with(self, prefix: str, limit: int, *, whole: bool) -> list[StoredSession]:
        query = partial(reads.starting_with, prefix=prefix, limit=limit)
        return await self._with_owners(query, prefix if whole else None)

    async def _pieces(self, session_id: str, digests: Sequence[bytes]) -> list[bytes]:
        return await self._ask(lambda db: reads.pieces(db, session_id, digests), session_id)

    async def _numbers(self, span: Span, newest: int | None = None) -> list[int]:
        return await self._ask(lambda db: reads.numbers(db, span, newest), span.session_id)

    async def _rows(self, span: Span, numbers: Sequence[int]) -> list[LogRow]:
        return await self._ask(lambda db: reads.rows(db, span.session_id, numbers), span.session_id)

    async def _ask(self, run: Callable[[sqlite3.Connection], T], about: str | None = None) -> T:
        """Call ``run`` after every write that was asked for so far, pending ones included.

        What is only ``about`` one session does not wait for the pending writes of others.
        """
        answer: T = await when_free(lambda: self._batches.read(Query(run, about)))
        return answer

    async def _with_owners(
        self, query: Callable[[sqlite3.Connection], list[StoredSession]], about: str | None = None
    ) -> list[StoredSession]:
        return await self._ask(
            lambda db: [owned for it in query(db) if (owned := self._with_owner(db, it))], about
        )

    def _with_owner(self, db: sqlite3.Connection, session: StoredSession) -> StoredSession | None:
        """A lock is no part of the row: an owner may finish between the two looks, and not die."""
        while not session.identity.depth:
            if (pid := self.owner(session.session_id)) is not None:
                name = f"process {pid}" if pid else "a process of another container"
                return attrs.evolve(session, owner=name)
            if session.summary.get("status") != "running":
                break
            again = reads.session(db, session.session_id)
            if again is None or again == session:
                return again
            session = again
        return session
