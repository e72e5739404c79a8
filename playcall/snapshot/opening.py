"""Choosing a store by its address."""

import os
import re
from contextlib import AbstractAsyncContextManager

from playcall._extras import missing_extra
from playcall.ports.errors import StoreError
from playcall.snapshot import sqlite
from playcall.snapshot.store import SessionStore

_URL = re.compile(r"\s*([\w+.-]+)://")


def open_store(address: str | os.PathLike[str]) -> AbstractAsyncContextManager[SessionStore]:
    """Open the Postgres store at a ``postgresql://`` URL, or the SQLite store at a path.

    A new file and any new folders are for their owner alone.

    Raises:
        StoreError: It is damaged, is not a store, is too new, or cannot be reached or written.
    """
    if not (url := _URL.match(text := os.fspath(address))):
        if re.search(r"(^|\s)(host|dbname|password)\s*=", text):
            raise StoreError("give a Postgres store as a postgresql:// URL, not as NAME=VALUE")
        return sqlite.open_store(address)
    if url[1].lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise StoreError(
            f"there is no store for {url[1]}:// addresses; give a postgresql:// URL, or the path "
            "of a file"
        )
    if advice := missing_extra("postgres", "psycopg"):
        raise StoreError(f"cannot open a Postgres store: {advice}")
    from playcall.snapshot import postgres

    return postgres.open_store(text)
