"""Notices the commits of other processes, of which SQLite tells nobody."""

import contextlib
import sqlite3
import threading
from pathlib import Path

import trio

from playcall.snapshot.sqlite import reads
from playcall.snapshot.sqlite.file import plain_connection
from playcall.snapshot.watches import Topic, Watches

_PERIOD = 0.05


class Poller:
    """A thread, so that it keeps real time and an idle store never wakes the event loop."""

    def __init__(self, path: Path, watches: Watches) -> None:
        self._path, self._watches = path, watches
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._version: int | None = None
        self._stamps: dict[Topic, object] = {}

    def start(self) -> None:
        if self._thread is None:
            token = trio.lowlevel.current_trio_token()
            self._thread = threading.Thread(
                target=self._run, args=[token], name="playcall store poller", daemon=True
            )
            self._thread.start()

    async def aclose(self) -> None:
        self._closing.set()
        if self._thread is not None:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._thread.join, limiter=trio.CapacityLimiter(1))

    def _run(self, token: trio.lowlevel.TrioToken) -> None:
        with contextlib.ExitStack() as stack:
            db = None
            while not self._closing.wait(_PERIOD):
                try:
                    db = db or stack.enter_context(contextlib.closing(plain_connection(self._path)))
                    topics = self._changed(db)
                except sqlite3.Error:  # All are woken, and their own reads say what is wrong.
                    self._version, topics = None, self._watches.topics()
                if topics:
                    token.run_sync_soon(self._watches.wake, topics)

    def _changed(self, db: sqlite3.Connection) -> list[Topic]:
        (version,) = db.execute("PRAGMA data_version").fetchone()
        if version == self._version:
            return []
        topics = self._watches.topics()  # Only now: one begun earlier may have missed this commit.
        before, self._version = self._stamps, version
        self._stamps = {topic: reads.stamp(db, topic) for topic in topics}
        return [topic for topic in topics if self._stamps[topic] != before.get(topic)]
