"""One owner for each session: a POSIX lock on one byte of an empty file beside the store.

The kernel drops such a lock when its process dies, and no child inherits it. But it belongs to the
process as a whole, which loses all its locks when it closes any descriptor of the file. So a
process opens each lock file once, and keeps its own list of the sessions that it holds.
"""

import contextlib
import fcntl
import hashlib
import os
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import attrs

from playcall.snapshot.sqlite.errors import explain
from playcall.snapshot.store import SessionLocked

# The layout of C's struct flock.
if sys.platform == "darwin":
    _FLOCK, _FIELDS = struct.Struct("qqihh"), ("start", "length", "pid", "type", "whence")
else:
    _FLOCK, _FIELDS = struct.Struct("hhqqi0q"), ("type", "whence", "start", "length", "pid")


@attrs.define
class _LockFile:
    descriptor: int
    held: set[str] = attrs.Factory(set)


_files: dict[Path, _LockFile] = {}
_guard = threading.RLock()
os.register_at_fork(after_in_child=_files.clear)


@contextlib.contextmanager
def hold(store: Path, session_id: str) -> Iterator[None]:
    with _opened(store) as file:
        if session_id in file.held:
            raise SessionLocked(f"session {session_id} is already open in this process")
        try:
            fcntl.lockf(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _offset(session_id))
        except (BlockingIOError, PermissionError):
            pid = _other_owner(file, session_id)
            raise SessionLocked(
                f"session {session_id} is in use by another process"
                + (f" (pid {pid})" if pid else "")
                + "; wait for it to finish, or stop it"
            ) from None
        file.held.add(session_id)
    try:
        yield
    finally:
        with _opened(store) as file:
            file.held.discard(session_id)
            fcntl.lockf(file.descriptor, fcntl.LOCK_UN, 1, _offset(session_id))


def owner(store: Path, session_id: str) -> int | None:
    if store not in _files and not Path(f"{store}-lock").exists():
        return None  # Looking makes no file.
    with _opened(store) as file:
        return os.getpid() if session_id in file.held else _other_owner(file, session_id)


def writer_of(descriptor: int) -> int | None:
    """Return the pid of another process that has a write lock on any part of a file."""
    return _in_the_way(descriptor, type=fcntl.F_RDLCK)


@contextlib.contextmanager
def _opened(store: Path) -> Iterator[_LockFile]:
    try:
        with _guard:
            if store not in _files:
                _files[store] = _LockFile(os.open(f"{store}-lock", os.O_RDWR | os.O_CREAT, 0o600))
            try:
                yield _files[store]
            finally:
                if not _files[store].held:
                    os.close(_files.pop(store).descriptor)
    except OSError as error:
        raise explain(error, store) from error


def _other_owner(file: _LockFile, session_id: str) -> int | None:
    return _in_the_way(file.descriptor, type=fcntl.F_WRLCK, start=_offset(session_id), length=1)


def _in_the_way(descriptor: int, **ask: int) -> int | None:
    question = _FLOCK.pack(*(ask.get(field, 0) for field in _FIELDS))
    reply = fcntl.fcntl(descriptor, fcntl.F_GETLK, question)
    lock = dict(zip(_FIELDS, _FLOCK.unpack(reply), strict=True))
    return None if lock["type"] == fcntl.F_UNLCK else int(lock["pid"])


def _offset(session_id: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(session_id)).digest()[:8]) >> 2
