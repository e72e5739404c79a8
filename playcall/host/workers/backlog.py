"""Which due sessions a worker tries next, and which it leaves to others for now."""

import contextlib
import json
import socket
from collections.abc import Collection

import attrs
import trio

from playcall.host.running.queueing import LEFT
from playcall.ports.errors import StoreError
from playcall.snapshot.store import SessionStore

FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


@attrs.define
class Backlog:
    _store: SessionStore
    _paused: dict[str, tuple[float, float]] = attrs.Factory(dict)
    """The sessions that were left: until when, and for how long that was."""
    _new_first: bool = False

    async def next(self, room: int, taken: Collection[str]) -> list[str]:
        """Those that were left are the oldest, so new ones go first at every other look."""
        now = trio.current_time()
        self._paused = {id_: it for id_, it in self._paused.items() if now < it[0] + _LONGEST_PAUSE}
        resting = [id_ for id_, (until, _) in self._paused.items() if now < until]
        self._new_first = not self._new_first
        found = []
        if self._new_first and len(resting) < len(self._paused):
            found = await self._due(room, {*taken, *self._paused})
        if len(found) < room:
            found += await self._due(room - len(found), {*taken, *resting, *found})
        return found

    def was_left(self, session_id: str) -> bool:
        return session_id in self._paused

    def pause(self, session_id: str, longest: float = _LONGEST_PAUSE) -> None:
        _, last = self._paused.get(session_id, (0, FIRST_PAUSE / 2))
        seconds = min(2 * last, longest)
        self._paused[session_id] = trio.current_time() + seconds, seconds

    def forget(self, session_id: str) -> None:
        self._paused.pop(session_id, None)

    async def say_why(self, session_id: str, why: str) -> None:
        """Store the reason for `explain`, unless another has taken the session meanwhile."""
        with contextlib.suppress(StoreError):
            async with self._store.lock(session_id):
                if (await self._store.find(session_id)).summary.get("due") is not None:
                    note = f"A worker on {socket.gethostname()} left it: {why}"
                    await self._store.put(session_id, {LEFT: json.dumps(note).encode()})

    async def _due(self, limit: int, skip: Collection[str]) -> list[str]:
        return [it.session_id for it in await self._store.due(limit, skip)]
