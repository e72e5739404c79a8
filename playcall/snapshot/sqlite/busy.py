"""Waiting for another process to let go of the store's file, and saying which one it is."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.sqlite.errors import primary_code
from playcall.snapshot.sqlite.lock import writer_of
from playcall.supervision.timeouts import timeout_paused

T = TypeVar("T")

PATIENCE = 2.0
"""Seconds after which a lock is no longer taken for somebody's ordinary commit."""

log = logging.getLogger("playcall.store")


class Busy(StoreError):
    """The file is locked. Whoever gets this tries again."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"the session store {path} is locked by {_holder(path)}")


@contextlib.contextmanager
def raising_busy(path: Path) -> Iterator[None]:
    """Turn SQLite's refusal into `Busy`, while the connection is still open to ask through."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if primary_code(error) == sqlite3.SQLITE_BUSY:
            raise Busy(path) from error
        raise


async def when_free(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until it raises no `Busy`, or until cancelled. A long wait is logged once."""
    began, said = trio.current_time(), False
    while True:
        try:
            return await attempt()
        except Busy as busy:
            if not said and (said := trio.current_time() - began > PATIENCE):
                log.warning("%s; waiting for it", busy)
        with timeout_paused():
            await trio.sleep(0.01)


def _holder(path: Path) -> str:
    # Closing a descriptor of our own would drop this process's locks, so SQLite's are borrowed.
    with contextlib.suppress(psutil.Error, OSError):
        for file in psutil.Process().open_files():
            if file.path in (os.fspath(path), f"{path}-shm") and (pid := writer_of(file.fd)):
                holder = psutil.Process(pid)
                if holder.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                    return f"process {pid}, which is stopped (`kill -CONT {pid}` lets it go on)"
                return f"process {pid} ({holder.name()!r})"
    return "another connection"
