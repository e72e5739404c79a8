"""The store's connection, and the writes that wait for its lock."""

import contextlib
import functools
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from playcall.ports.errors import StoreError
from playcall.snapshot.changes import Change
from playcall.snapshot.sqlite.busy import PATIENCE, Busy, log, raising_busy
from playcall.snapshot.sqlite.errors import explain
from playcall.snapshot.sqlite.file import trim_log
from playcall.snapshot.sqlite.pending import PendingWrites
from playcall.snapshot.sqlite.writes import apply, fold


class Query(NamedTuple):
    run: Callable[[sqlite3.Connection], Any]
    about: str | None
    """The session whose pending writes it must follow; ``None`` for those of every session."""


class Database:
    """What `Batches` calls in its thread. Every method blocks, but not long."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db = db
        self.path = path
        self._pending = PendingWrites(path)
        self._long_logs: set[str] = set()
        db.create_function("fold_later", 1, self._long_logs.add)

    def write(self, changes: Sequence[Change], before_waiting: Callable[[], None]) -> None:
        """Commit, or else make the changes durable as pending writes."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                with raising_busy(self.path):
                    if self._pending.has_own:
                        self._pending.replay(self.db)
                    apply(self.db, changes, before_waiting)
                break
            except Busy as busy:
                before_waiting()
                if not self._pending.has_own:
                    if time.monotonic() < deadline:
                        continue
                    log.warning("%s; meanwhile, steps are saved in %s", busy, self._pending.folder)
                return self._pending.add(changes)
        if self._long_logs:
            with contextlib.suppress(sqlite3.Error, ValueError):  # It only makes loads quicker.
                fold(self.db, self._long_logs)
            self._long_logs.clear()
        return trim_log(self.db, self.path)

    def fails_all(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.OperationalError)

    def read(self, queries: Sequence[Query]) -> list[Any]:
        catch_up = functools.cache(self._catch_up)
        answers = []
        for run, about in queries:
            try:
                busy, behind = catch_up()
                if busy and (about is None or about in behind):
                    raise busy
                with raising_busy(self.path):
                    answers.append(run(self.db))
            except Exception as error:
                answers.append(error)
        return answers

    def explain(self, error: Exception) -> StoreError:
        return error if isinstance(error, Busy) else explain(error, self.path)

    def close(self) -> None:
        self.db.close()

    def _catch_up(self) -> tuple[Busy | None, set[str]]:
        """Apply the pending writes, or return why that cannot be done and whose they are."""
        try:
            with raising_busy(self.path):
                self._pending.replay(self.db)
        except Busy as busy:
            return busy, self._pending.sessions()
        return None, set()
