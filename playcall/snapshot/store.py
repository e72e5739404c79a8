"""What the host needs of a store. `playcall.snapshot.sqlite` is one implementation."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Protocol

import attrs

from playcall.ports.errors import StoreError
from playcall.ports.ports import Checkpoint, Store
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject


class UnknownSession(StoreError):
    """No stored session has such an id."""


class AmbiguousSession(StoreError):
    """The ids of several stored sessions start this way."""


class SessionLocked(StoreError):
    """The session has another owner, which is still alive."""


@attrs.frozen
class StoredSession:
    """A session as of its last checkpoint, with the summary that its host gave it, if any."""

    identity: Identity
    status: str
    created: datetime
    updated: datetime
    cwd: str | None
    summary: JsonObject

    @property
    def session_id(self) -> str:
        return self.identity.session_id

    @property
    def playbook_id(self) -> str:
        return self.identity.playbook_id


class SessionStore(Store, Protocol):
    """A ``Store`` that also locks, finds and lists sessions, and keeps a host's own records.

    Any method may raise StoreError. A read sees every write that was begun before it. A write
    whose caller is cancelled still happens whole, or not at all.
    """

    @property
    def path(self) -> object:
        """Where the store is, the same in every process that opens it."""

    async def put(
        self,
        session_id: str,
        records: Mapping[str, bytes | None],
        *,
        summary: tuple[str, JsonObject] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Commit a host's records (``None`` deletes one), and all else that is given, or nothing.

        Args:
            summary: What listings show of the session: where it works, and a small JSON object.
            checkpoint: Of any session. Only a checkpoint, even an empty one, lists a session.
        """

    async def records(self, session_id: str, prefix: str = "") -> dict[str, bytes]:
        """Return the session's committed records whose keys start with ``prefix``, in key order."""

    def lock(self, session_id: str) -> AbstractAsyncContextManager[None]:
        """Be the session's one owner for the block, or until this process dies.

        Raises:
            SessionLocked: At once, if it has an owner, in this process or another.
        """

    def owner(self, session_id: str) -> int | None:
        """Return the pid that holds the lock (0 if in another container), without taking it.

        A session whose status is ``running`` and whose owner is ``None`` was cut short.
        """

    async def sessions(
        self, *, limit: int | None, playbook_id: str | None, summarised: bool, cwd: str | None
    ) -> list[StoredSession]:
        """List root sessions, newest first.

        With ``summarised`` or ``cwd``, list only those that have a summary, latest summary first.
        """

    async def find(self, session_id: str) -> StoredSession:
        """Return the session, root or nested, with just this id. Raises `UnknownSession`."""

    def trace_pages(
        self, session_id: str, *, nested: bool = False, after: int = 0
    ) -> AsyncIterator[tuple[int, list[JsonObject]]]:
        """Yield a trace, as it was at the start, in pages. ``nested`` adds a root's descendants.

        Each page comes with a cursor. Pass it as ``after`` to read only what was saved later.
        """

    async def last_event(self, session_id: str) -> JsonObject | None:
        """Return the last event of a session's own trace, without reading the rest."""
