"""Writes that could not get the store's lock, kept in files until somebody can apply them.

A process that is stopped in mid-commit holds the lock for as long as it stays stopped. The others
must not hang on it, and must not drop a finished step either.

Each writer numbers its files. The transaction that applies them also stores the last number, so
each is applied once and in order, whichever process does it and wherever that one is killed.
"""

import fcntl
import itertools
import os
import sqlite3
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import msgspec

from playcall.ports.errors import StoreError
from playcall.ports.ports import Checkpoint, CheckpointStatus
from playcall.ports.values import Identity
from playcall.snapshot.changes import Change, HostChange
from playcall.snapshot.sqlite import reads
from playcall.snapshot.sqlite.writes import apply, transaction

_PROGRESS = ""
"""The session under whose records the numbers are stored. No real one has a blank id."""


class _File(msgspec.Struct):
    format: Literal[1, 2]
    """Format 2 adds the pieces of large values."""
    checkpoints: list[tuple[dict[str, Any], CheckpointStatus, dict[str, bytes | None], list[bytes]]]
    host_changes: list[HostChange]


class PendingWrites:
    """The folder beside a store. Every method blocks."""

    def __init__(self, store: Path) -> None:
        self.folder = Path(f"{store}-pending")
        self._writer = uuid.uuid4().hex
        self._count = 0
        self.has_own = False
        """Whether files of this writer's may be waiting, which its next commit must follow."""

    def add(self, changes: Sequence[Change]) -> None:
        """Return once the changes are durable."""
        _decode(data := _encode(changes))  # A bad value would block the store for everybody.
        self.folder.mkdir(0o700, exist_ok=True)
        draft = self.folder / f"{self._writer}.new"
        draft.touch(0o600)
        draft.write_bytes(data)
        _sync(draft)
        draft.replace(self.folder / f"{self._writer}.{self._count + 1}")
        self._count += 1
        self.has_own = True
        _sync(self.folder)
        _sync(self.folder.parent)

    def replay(self, db: sqlite3.Connection) -> None:
        """Apply every writer's files, and remove them. With none, this takes no lock."""
        if files := self._files():
            with transaction(db):
                done = {writer: self._apply(db, writer) for writer in {it.stem for it in files}}
            for file in files:
                if int(file.suffix[1:]) <= done[file.stem]:
                    file.unlink(missing_ok=True)
        self.has_own = False

    def sessions(self) -> set[str]:
        """The ids of the sessions that have writes here, and of their roots."""
        return {name for file in self._files() for name in _ids(_read(file) or ())}

    def _files(self) -> list[Path]:
        return list(self.folder.glob("*.[0-9]*"))

    def _apply(self, db: sqlite3.Connection, writer: str) -> int:
        done = int(reads.records(db, _PROGRESS, writer).get(writer, 0))
        for number in itertools.count(done + 1):
            if (changes := _read(self.folder / f"{writer}.{number}")) is None:
                break
            apply(db, [*changes, HostChange(_PROGRESS, {writer: b"%d" % number})])
        return number - 1


def _encode(changes: Sequence[Change]) -> bytes:
    checkpoints = [
        (attrs.asdict(it.identity), it.status, dict(it.entries), list(it.events))
        for it in changes
        if isinstance(it, Checkpoint)
    ]
    others = [it for it in changes if isinstance(it, HostChange)]
    return msgspec.msgpack.encode(_File(2, checkpoints, others))


def _decode(data: bytes) -> list[Change]:
    file = msgspec.msgpack.decode(data, type=_File)
    checkpoints = [Checkpoint(Identity(**it[0]), *it[1:]) for it in file.checkpoints]
    return [*checkpoints, *file.host_changes]


def _read(file: Path) -> list[Change] | None:
    try:
        return _decode(file.read_bytes())
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise StoreError(f"{file} is damaged, or a newer playcall wrote it ({error})") from error


def _ids(changes: Sequence[Change]) -> Iterator[str]:
    for change in changes:
        if isinstance(change, Checkpoint):
            yield from (change.identity.session_id, change.identity.root_session_id)
        else:
            yield change.session_id


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
