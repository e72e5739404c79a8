"""A blocking connection that is made again when it breaks, and never waits past being wanted."""

import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from concurrent import futures
from typing import Any, TypeAlias, TypeVar

import psycopg
from psycopg import errors

from playcall.snapshot.postgres.address import Address

T = TypeVar("T")

Row: TypeAlias = tuple[Any, ...]

_TICK = 0.1
# With these, a connection to a host that has vanished breaks after about ten seconds.
_DEFAULTS = {
    "fallback_application_name": "playcall",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# Every query has an index. Left to choose, the planner keeps the plans that suited empty tables.
_SETTINGS = """
    SET search_path = "{schema}";
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET tcp_keepalives_idle = {idle};
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'
"""
_PASSING = (errors.DeadlockDetected, errors.LockNotAvailable)


class GaveUp(Exception):
    """The wait for the server was ended. What had been sent may or may not take effect."""


class Connection(psycopg.Connection[Row]):
    """Calls ``check`` ten times a second while it waits for the server. Raising ends the wait."""

    check: Callable[[], None]

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._checking(gen), *args, **kwargs)

    def _checking(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        try:
            wanted = next(steps)
            while True:
                if not (ready := (yield wanted)):
                    self.check()
                wanted = steps.send(ready)
        except StopIteration as end:
            answer: T = end.value
            return answer


class Link:
    """One thread uses it at a time. ``is_wanted`` is asked all through each wait."""

    def __init__(
        self,
        address: Address,
        is_wanted: Callable[[], bool],
        on_connect: Callable[[Connection], object] = lambda db: None,
    ) -> None:
        self._address = address
        self._is_wanted = is_wanted
        self._on_connect = on_connect
        self._db: Connection | None = None
        self._connecting: futures.Future[Connection] | None = None
        self._trouble = ""

    @property
    def is_up(self) -> bool:
        return self._db is not None

    def run(self, work: Callable[[Connection], T], *, retry: bool = True) -> T:
        """Call ``work``, and again on a new connection if that one breaks. Raises `GaveUp`."""
        self._trouble, pause = "", _TICK / 8
        while True:
            try:
                return work(self._db or self._connect())
            except GaveUp:
                self._disconnect()
                raise
            except psycopg.Error as error:
                if self._db and not self._db.closed and not isinstance(error, _PASSING):
                    raise
                self._trouble = describe(error)
                if self._db and self._db.closed:
                    self._disconnect()
            if not retry:
                raise GaveUp(self._trouble)
            self._check()
            time.sleep(pause := min(2 * pause, 2 * _TICK))

    def close(self) -> None:
        self._disconnect()
        if self._connecting:
            self._connecting.add_done_callback(_discard)
            self._connecting = None

    def _check(self) -> None:
        if not self._is_wanted():
            raise GaveUp(self._trouble or "the server does not answer")

    def _connect(self) -> Connection:
        # Looking up a host cannot be interrupted, so a thread that can be left behind does it.
        if not self._connecting:
            self._connecting = futures.Future()
            arguments = self._address, self._connecting
            threading.Thread(target=_connect, args=arguments, daemon=True).start()
        while futures.wait([self._connecting], _TICK).not_done:
            self._check()
        connecting, self._connecting = self._connecting, None
        self._db = db = connecting.result()
        db.check = self._check
        _open.add(db)
        try:
            # The server drops a client that has vanished, but not while it may think it an owner.
            idle = math.ceil(2 * self._address.lease)
            db.execute(_SETTINGS.format(schema=self._address.schema, idle=idle))
            self._on_connect(db)
        except psycopg.Error:
            self._disconnect()
            raise
        return db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None


def describe(error: Exception) -> str:
    """One line, without the statement and the values that Postgres may quote."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((primary or str(error)).partition("\n")[0].split())


def _connect(address: Address, result: futures.Future[Connection]) -> None:
    parameters: dict[str, Any] = {**_DEFAULTS, **address.parameters, "client_encoding": "utf8"}
    try:
        result.set_result(Connection.connect(autocommit=True, **parameters))
    except Exception as error:
        # A new error: the frames of this one hold the password, and some tools print those.
        result.set_exception(psycopg.OperationalError(describe(error)))


def _discard(connecting: futures.Future[Connection]) -> None:
    if not connecting.exception():
        connecting.result().close()


def _let_go_after_fork() -> None:
    """A child's copy of a socket would keep the locks of a parent that has died."""
    for db in _open:
        with contextlib.suppress(psycopg.Error, OSError), open(os.devnull) as null:  # noqa: PTH123
            os.dup2(null.fileno(), db.fileno(), inheritable=False)


_open: weakref.WeakSet[Connection] = weakref.WeakSet()
os.register_at_fork(after_in_child=_let_go_after_fork)
