"""What the host needs of a store. `open_store` makes one, on SQLite or on Postgres."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime
from typing import NamedTuple, Protocol

import attrs

from playcall.ports.errors import StoreError
from playcall.ports.ports import Checkpoint, Store
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject
from playcall.snapshot.watches import Watch


class UnknownSession(StoreError):
    """No stored session has such an id."""


class AmbiguousSession(StoreError):
    """The ids of several stored sessions start this way."""


class SessionLocked(StoreError):
    """The session has another owner, which is still alive."""


class OwnershipLost(StoreError):
    """This process was cut off from the store, and another may have taken the session."""


class StoreUnreachable(StoreError):
    """The store's server did not answer in time. A write may or may not have happened, whole."""


class StoredCheckpoint(NamedTuple):
    """One entry of a session's history."""

    number: int
    """Its cursor, as in `SessionStore.trace_pages`."""
    session_id: str
    entries: Mapping[str, bytes | None] | None
    """What it changed. ``None`` if it was stored in format 1, which kept no history."""
    events: list[JsonObject]


@attrs.frozen
class StoredSession:
    """A session as of its last checkpoint, with the summary that its host gave it, if any."""

    identity: Identity
    status: str
    created: datetime
    updated: datetime
    cwd: str | None
    summary: JsonObject
    owner: str | None = None
    """Who holds its lock, in words. One that is ``running`` with no owner was cut short."""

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
        """Where the store is, the same in every process that opens it. It holds no secret."""

    @property
    def address(self) -> str:
        """What `open_store` takes to open it again. It may hold a password, so never show it."""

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
                Its ``status`` is for `sessions` to filter by, and its ``due`` is for `due`.
            checkpoint: Of any session. Only a checkpoint, even an empty one, lists a session.
        """

    async def records(
        self,
        session_id: str,
        prefix: str = "",
        *,
        after: str = "",
        before: str | None = None,
        last: int | None = None,
    ) -> dict[str, bytes]:
        """Return the session's committed records whose keys start with ``prefix``, in key order.

        The other arguments leave out keys, which then cost no time: those that do not lie between
        ``after`` and ``before``, and all but the ``last`` so many.
        """

    def lock(self, session_id: str) -> AbstractAsyncContextManager[None]:
        """Be the session's one owner for the block, or until this process dies.

        Raises:
            SessionLocked: At once, if it has an owner, in this process or another.
            OwnershipLost: The lock was lost, and so the block was cancelled.
        """

    def holds(self, session_id: str) -> bool:
        """Whether this process has the session's lock."""

    async def sessions(
        self,
        *,
        limit: int | None = 20,
        playbook_id: str | None = None,
        summarised: bool = False,
        cwd: str | None = None,
        status: Collection[str] | None = None,
    ) -> list[StoredSession]:
        """List root sessions, newest first.

        With ``summarised``, ``cwd`` or ``status``, list only those that have a summary, latest
        summary first. ``status`` is then that of the summary.
        """

    async def due(self, limit: int, skip: Collection[str] = ()) -> list[StoredSession]:
        """List those with no owner whose summary's ``due``, in seconds since the epoch, has passed.

        The one that has waited longest comes first. ``skip`` holds ids to leave out.
        """

    async def family(self, root_id: str) -> list[StoredSession]:
        """List a root session and all that are nested in it, oldest first."""

    async def find(self, session_id: str) -> StoredSession:
        """Return the session, root or nested, with just this id. Raises `UnknownSession`."""

    async def complete_id(self, prefix: str) -> str:
        """Return the id that a person means: this one, or the only one that starts with it.

        Raises:
            UnknownSession, AmbiguousSession: There is none, or more than one.
        """

    async def trace(self, session_id: str, *, nested: bool = False) -> list[JsonObject]:
        """Return a session's trace. ``nested`` merges in a root's descendants, as saved."""

    def trace_pages(
        self, session_id: str, *, nested: bool = False, after: int = 0, before: int | None = None
    ) -> AsyncIterator[tuple[int, list[JsonObject]]]:
        """Yield a trace, as it was at the start, in pages. ``nested`` adds a root's descendants.

        Each page comes with a cursor. Pass it as ``after`` to read only what was saved later.
        With ``before``, the newest page comes first, and its cursor is the next ``before``.

        Raises:
            UnknownSession: It was deleted, and a page that was due is gone.
        """

    async def cursor(self, root_id: str) -> int:
        """Return the cursor of the last checkpoint of a root or its descendants, or 0."""

    async def last_event(self, session_id: str) -> JsonObject | None:
        """Return the last event of a session's own trace, without reading the rest."""

    def history(self, root_id: str, after: int = 0) -> AsyncGenerator[StoredCheckpoint, None]:
        """Yield the checkpoints of a root and its descendants, oldest first."""

    async def send(self, root_id: str, message: bytes) -> None:
        """Add to a session's inbox. Anyone may, without its lock."""

    async def messages(self, root_id: str, after: int = 0) -> list[tuple[int, bytes]]:
        """Return the inbox with its numbers, which rise in the order of their commits."""

    def watch(self, root_id: str | None, *, inbox: bool = False) -> AbstractContextManager[Watch]:
        """Hear of any process's writes to a root and its descendants, or only to its ``inbox``.

        With ``None``, hear of every summary and deletion.
        """

    async def share(self, key: str, value: bytes | None) -> None:
        """Set a small value that belongs to no session, or with ``None`` delete it."""

    async def shared(self, key: str) -> bytes | None: ...

    async def delete(self, root_id: str) -> None:
        """Remove a root, its descendants, records and inbox. The caller holds its lock."""

    async def reclaim(self) -> None:
        """Erase the text of what was deleted, and give back its space. Call it after `delete`."""
