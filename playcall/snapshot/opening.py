"""Choosing a store by its address."""

import os
import re
from contextlib import AbstractAsyncContextManager

from playcall.ports.errors import StoreError
from playcall.snapshot import sqlite
from playcall.snapshot.store import SessionStore

_URL = re.compile(r"\s*([\w+.-]+)://")


def open_store(address: str | os.PathLike[str]) -> AbstractAsyncContextManager[SessionStore]:
    """Open the SQLite store at a path. A new file and any new folders are for their owner alone.

    Raises:
        StoreError: It is damaged, is not a store, is too new, or cannot be written.
    """
    if url := _URL.match(os.fspath(address)):
        raise StoreError(f"there is no store for {url[1]}:// addresses; give the path of a file")
    return sqlite.open_store(address)
