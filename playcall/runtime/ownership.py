"""Keeps a stored session to one owner, even when its host has not taken the store's lock."""

import contextlib
from typing import Protocol, TypeGuard


class LockingStore(Protocol):
    @property
    def path(self) -> object: ...

    def lock(self, session_id: str, /) -> contextlib.AbstractAsyncContextManager[None]: ...

    def holds(self, session_id: str, /) -> bool: ...


def has_locks(store: object) -> TypeGuard[LockingStore]:
    # `isinstance` with a protocol would cost as much as a step.
    return hasattr(store, "path") and hasattr(store, "lock") and hasattr(store, "holds")


# A lock of this process is the host's, to share as it likes, unless a session has taken it.
_taken: dict[tuple[object, str], "Ownership"] = {}


class Ownership:
    """A session's hold on its lock in the store."""

    def __init__(self, store: LockingStore, session_id: str) -> None:
        self._store, self._session_id = store, session_id
        self._key = store.path, session_id
        self._lock = contextlib.AsyncExitStack()

    async def acquire(self) -> None:
        """Take the lock unless the host holds it. The store refuses a second owner."""
        if self._key in _taken or not self._store.holds(self._session_id):
            await self._lock.enter_async_context(self._store.lock(self._session_id))
            _taken[self._key] = self

    def share(self) -> None:
        """Let this process open the session again, as it may once that is parked."""
        if _taken.get(self._key) is self:
            del _taken[self._key]

    async def release(self) -> None:
        self.share()
        await self._lock.aclose()
