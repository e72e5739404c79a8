"""Durable sessions in one SQLite file, which any number of tasks and processes can share."""

import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Mapping
from functools import partial
from pathlib import Path

import msgspec
import trio

from playcall.ports.errors import StoreError
from playcall.ports.ports import Checkpoint
from playcall.ports.wire import JsonObject, detach
from playcall.snapshot.sqlite import lock, reads
from playcall.snapshot.sqlite.busy import when_free
from playcall.snapshot.sqlite.errors import explain
from playcall.snapshot.sqlite.file import connect
from playcall.snapshot.sqlite.worker import Worker
from playcall.snapshot.sqlite.writes import HostChange
from playcall.snapshot.store import AmbiguousSession, SessionLocked, StoredSession, UnknownSession

__all__ = ["AmbiguousSession", "SessionLocked", "SqliteStore", "UnknownSession", "open_store"]

_CHECKPOINTS_PER_PAGE = 64
_CANDIDATES_SHOWN = 5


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
    worker = Worker(db, file)
    try:
        yield SqliteStore(file, worker)
    finally:
        await worker.close()


def _open(path: Path) -> tuple[Path, sqlite3.Connection]:
    real = path.expanduser().resolve()  # Every name of the store must lead to the same lock file.
    return real, connect(real)


class SqliteStore:
    """The ``SessionStore`` that `open_store` makes. That protocol says what each method does.

    No write waits long for another process's lock: it is kept beside the store until it can be
    applied. A read that needs it waits until then, or until cancelled, and logs who is in the way.
    """

    def __init__(self, path: Path, worker: Worker) -> None:
        self.path = path
        self._worker = worker

    async def save(self, checkpoint: Checkpoint, /) -> None:
        await self._worker.write((checkpoint,))

    async def load(self, session_id: str, /) -> dict[str, bytes]:
        return await self._worker.read(
            lambda db: reads.values(db, "entries", session_id, ""), session_id
        )

    @contextlib.asynccontextmanager
    async def lock(self, session_id: str) -> AsyncIterator[None]:
        with lock.hold(self.path, session_id):
            try:
                yield
            finally:
                await self._worker.settle()  # A cancelled save must not land on the next owner.

    def owner(self, session_id: str) -> int | None:
        return lock.owner(self.path, session_id)

    async def sessions(
        self,
        *,
        limit: int | None = 20,
        playbook_id: str | None = None,
        summarised: bool = False,
        cwd: str | None = None,
    ) -> list[StoredSession]:
        return await self._worker.read(
            lambda db: reads.roots(db, limit, playbook_id, summarised, cwd)
        )

    async def family(self, root_id: str) -> list[StoredSession]:
        """List a root session and all that are nested in it, oldest first."""
        return await self._worker.read(lambda db: reads.family(db, root_id), root_id)

    async def find(self, session_id: str) -> StoredSession:
        text = session_id.encode(errors="replace").decode()
        query = partial(reads.starting_with, prefix=text, limit=1)
        for found in await self._worker.read(query, session_id):
            if found.session_id == session_id:
                return found
        raise UnknownSession(f"there is no session {session_id!r} in {self.path}")

    async def complete_id(self, prefix: str) -> str:
        """Return the id that a person means: this one, or the only one that starts with it.

        Raises:
            UnknownSession, AmbiguousSession: There is none, or more than one.
        """
        if not (prefix := prefix.strip().encode(errors="replace").decode()):
            raise UnknownSession("the session id is blank")
        for start in dict.fromkeys([prefix, prefix.lower()]):
            query = partial(reads.starting_with, prefix=start, limit=_CANDIDATES_SHOWN + 1)
            if found := await self._worker.read(query):
                if len(found) == 1 or found[0].session_id == start:
                    return found[0].session_id
                names = [f"{each.session_id} ({each.playbook_id})" for each in found]
                names[_CANDIDATES_SHOWN:] = ["and more"] if names[_CANDIDATES_SHOWN:] else []
                raise AmbiguousSession(f"{prefix!r} fits several sessions: {', '.join(names)}")
        raise UnknownSession(f"no session's id starts with {prefix!r} in {self.path}")

    async def trace(self, session_id: str, *, nested: bool = False) -> list[JsonObject]:
        """Return a session's trace. ``nested`` merges in a root's descendants, as saved."""
        pages = self.trace_pages(session_id, nested=nested)
        return [event async for _, events in pages for event in events]

    async def trace_pages(
        self, session_id: str, *, nested: bool = False, after: int = 0
    ) -> AsyncIterator[tuple[int, list[JsonObject]]]:
        rows = await self._worker.read(
            lambda db: reads.trace_rows(db, session_id, nested, after), session_id
        )
        for start in range(0, len(rows), _CHECKPOINTS_PER_PAGE):
            page = rows[start : start + _CHECKPOINTS_PER_PAGE]
            query = partial(reads.events, rows=page)
            yield page[-1], await self._worker.read(query, session_id)

    async def last_event(self, session_id: str) -> JsonObject | None:
        query = partial(reads.last_event, session_id=session_id)
        return await self._worker.read(query, session_id)

    async def put(
        self,
        session_id: str,
        records: Mapping[str, bytes | None],
        *,
        summary: tuple[str, JsonObject] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        change = HostChange(session_id, dict(records))
        if summary:
            cwd, shown = summary
            change.cwd_and_summary = os.fsencode(cwd), msgspec.json.encode(detach(shown, "summary"))
        await self._worker.write((checkpoint, change) if checkpoint else (change,))

    async def records(self, session_id: str, prefix: str = "") -> dict[str, bytes]:
        return await self._worker.read(
            lambda db: reads.values(db, "records", session_id, prefix), session_id
        )
