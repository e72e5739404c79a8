"""Hearing of other processes' writes. They notify only those who have asked, by name."""

import contextlib
import threading

import psycopg
import trio

from playcall.snapshot.postgres.address import Address
from playcall.snapshot.postgres.batch import topic_name
from playcall.snapshot.postgres.link import Connection, GaveUp, Link
from playcall.snapshot.watches import Topic, Watches

_TICK = 0.05
"""The most seconds that a new watch waits for the server to be told of it."""

_LISTEN = """
    LISTEN playcall_{writer};
    DELETE FROM watches WHERE writer = {writer} OR backend NOT IN (SELECT pid FROM pg_stat_activity)
"""
_UPDATE = """
    WITH ended AS (DELETE FROM watches WHERE writer = %(writer)s AND topic = ANY (%(ended)s))
    INSERT INTO watches SELECT unnest(%(begun)s::text[]), %(writer)s
    ON CONFLICT (topic, writer) DO UPDATE SET backend = excluded.backend
"""


class Listener:
    """A thread with a connection of its own, from the store's first watch until it closes."""

    def __init__(self, address: Address, writer: int, watches: Watches) -> None:
        self._writer = writer
        self._watches = watches
        self._token = trio.lowlevel.current_trio_token()
        self._closed = threading.Event()
        self._link = Link(address, lambda: not self._closed.is_set())
        self._thread = threading.Thread(target=self._run, name="playcall listener", daemon=True)
        self._outdated = False

    def update(self) -> None:
        """Call this after a watch begins or ends."""
        self._outdated = True
        if self._thread.ident is None and not self._closed.is_set():
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread.ident:
            self._thread.join()

    def _run(self) -> None:
        with contextlib.closing(self._link):
            while not self._closed.is_set():
                try:
                    self._link.run(self._listen)
                except (GaveUp, psycopg.Error):
                    self._wake(self._watches.topics())  # Their next read will say what is wrong.
                    self._closed.wait(1)

    def _listen(self, db: Connection) -> None:
        db.execute(_LISTEN.format(writer=self._writer))
        known: dict[str, Topic] = {}
        self._outdated = True
        while not self._closed.is_set():
            if self._outdated:
                self._outdated = False
                known = self._register(db, known)
            for notice in db.notifies(timeout=_TICK):
                if topic := known.get(notice.payload):
                    self._wake([topic])
        db.execute("DELETE FROM watches WHERE writer = %s", (self._writer,))

    def _register(self, db: Connection, known: dict[str, Topic]) -> dict[str, Topic]:
        wanted = {name: it for it in self._watches.topics() if _fits(name := topic_name(it))}
        begun, ended = list(wanted.keys() - known), list(known.keys() - wanted)
        if begun or ended:
            db.execute(_UPDATE, {"writer": self._writer, "begun": begun, "ended": ended})
            self._wake([wanted[name] for name in begun])  # For what was written until now.
        return wanted

    def _wake(self, topics: list[Topic]) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._watches.wake, topics)


def _fits(name: str) -> bool:
    """No session can have an id that Postgres would refuse, and it must not stop other watches."""
    encoded = name.encode(errors="replace")
    return encoded.decode() == name and b"\0" not in encoded and len(encoded) < 2000
