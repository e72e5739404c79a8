"""A process's right to the sessions that it has locked, which a thread of its own renews.

The server counts the lease from when a renewal arrives, and we count a shorter one from when it
was sent. So an owner that is cut off has stopped before another can start, whatever their clocks.
"""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable

import psycopg

from playcall.snapshot.postgres.address import Address
from playcall.snapshot.postgres.link import Connection, GaveUp, Link

_HEARTBEAT = 0.4
"""Seconds between renewals. The view ``liveness`` allows for a few of these to be missed."""
_OUR_SHARE = 0.8
"""The rest of the lease is for the owner's agents to end in."""

_BEGIN = """
    WITH expired AS (
        DELETE FROM owners
        WHERE id IN (SELECT id FROM owners WHERE expires < now() FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO owners VALUES (%(id)s, %(name)s, now() + make_interval(secs => %(seconds)s))
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires
"""
_RENEW = """
    WITH renewed AS (
        UPDATE owners SET expires = now() + make_interval(secs => %(seconds)s)
        WHERE id = %(id)s AND expires > now() RETURNING id
    )
    INSERT INTO heartbeats SELECT id, now() FROM renewed
    ON CONFLICT (owner) DO UPDATE SET heard = excluded.heard
"""


class Lease:
    """Once it has ended it never comes back, and ``on_end`` is called from some thread."""

    def __init__(self, address: Address, on_end: Callable[["Lease"], None]) -> None:
        self.id = secrets.randbits(63)
        self._seconds = address.lease
        self._on_end = on_end
        self._ended = threading.Event()
        self._deadline = 0.0
        self._is_wanted: Callable[[], bool] = self.is_valid
        self._link = Link(address, lambda: self._is_wanted(), self._announce)
        self._thread = threading.Thread(target=self._keep, name="playcall lease", daemon=True)
        name = f"process {os.getpid()} on {socket.gethostname()}"
        self._values = {"id": self.id, "name": name, "seconds": self._seconds}

    def connect(self, is_wanted: Callable[[], bool]) -> None:
        """Do the slow part of `begin` ahead. It writes nothing."""
        self._is_wanted = is_wanted
        with contextlib.suppress(GaveUp, psycopg.Error):  # Then `begin` tries again.
            self._link.run(lambda db: None, retry=False)

    def begin(self, is_wanted: Callable[[], bool]) -> None:
        def register(db: Connection) -> None:
            while not (db.execute(_BEGIN, self._values) and self._renew(db) and self.is_valid()):
                if not is_wanted():
                    raise GaveUp("the server takes longer to answer than the lease lasts")

        self._is_wanted = is_wanted
        try:
            self._link.run(register)
            self._is_wanted = self.is_valid
            self._thread.start()
        except BaseException:
            self._link.close()
            raise

    def is_valid(self) -> bool:
        return not self._ended.is_set() and time.monotonic() < self._deadline

    def end(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            self._on_end(self)

    def close(self) -> None:
        self._ended.set()
        if self._thread.ident:
            self._thread.join()
        self._link.close()

    def _announce(self, db: Connection) -> None:
        # Shared, because the server may not know yet that our last connection has broken.
        db.execute("SELECT pg_advisory_lock_shared(%s::bigint)", (self.id,))

    def _renew(self, db: Connection) -> bool:
        sent = time.monotonic()
        if renewed := db.execute(_RENEW, self._values).rowcount > 0:
            self._deadline = sent + _OUR_SHARE * self._seconds
        return renewed

    def _keep(self) -> None:
        try:
            while not self._ended.wait(_HEARTBEAT) and self.is_valid():
                with contextlib.suppress(GaveUp, psycopg.Error):
                    if not self._link.run(self._renew):
                        break
        finally:
            self.end()
            self._link.close()
