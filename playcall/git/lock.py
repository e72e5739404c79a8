"""One run at a time may change a worktree, whatever process or store it belongs to.

The lock is a ``flock`` on Git's own folder, which each linked worktree has one of. The kernel
drops it when its process dies, so there is never anything to clean up.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path

import attrs

from playcall._atomic_write import replacing
from playcall.git.worktree import Worktree
from playcall.ports.errors import GitError, WorktreeBusy

_LAST_WRITER = "playcall-last-run"


@attrs.define
class _Lock:
    descriptor: int
    holders: set[str] = attrs.Factory(set)
    exclusive: bool = False
    follows_another: bool = False


_locks: dict[tuple[str, str], _Lock] = {}


@contextlib.contextmanager
def hold(worktree: Worktree, run_id: str, holder: str, *, exclusive: bool) -> Iterator[bool]:
    """Hold the worktree for a run. Runs that only read may share it.

    Args:
        holder: Which part of the run this is, such as a nested playbook. They share one lock.

    Yields:
        Whether the last run that could change the worktree was another one.

    Raises:
        WorktreeBusy: Another run holds it.
    """
    if not worktree.runner.local:
        yield False
        return
    key = worktree.git_dir, run_id
    if (lock := _locks.get(key)) is None:
        lock = _locks[key] = _Lock(os.open(worktree.git_dir, os.O_RDONLY))
    elif holder in lock.holders:  # Another store has a run with the same id.
        raise _busy(worktree)
    lock.holders.add(holder)
    try:
        if not lock.exclusive:
            _take(worktree, lock, run_id, exclusive)
        yield lock.follows_another
    finally:
        lock.holders.remove(holder)
        if not lock.holders:
            # Closing is not enough: a child that is just being started has the descriptor too.
            with contextlib.suppress(OSError):
                fcntl.flock(lock.descriptor, fcntl.LOCK_UN)
            os.close(_locks.pop(key).descriptor)


def _take(worktree: Worktree, lock: _Lock, run_id: str, exclusive: bool) -> None:
    try:
        fcntl.flock(
            lock.descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
        )
    except BlockingIOError:
        raise _busy(worktree) from None
    except OSError as error:
        raise GitError(f"cannot lock {worktree.git_dir}: {error.strerror}") from None
    lock.exclusive = exclusive
    if exclusive:
        lock.follows_another = _last_writer(worktree).get("session") != run_id
        with contextlib.suppress(OSError), replacing(Path(worktree.git_dir, _LAST_WRITER)) as note:
            note.write_text(json.dumps({"session": run_id, "pid": os.getpid()}))


def _last_writer(worktree: Worktree) -> dict[str, object]:
    try:
        return dict(json.loads(Path(worktree.git_dir, _LAST_WRITER).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _busy(worktree: Worktree) -> WorktreeBusy:
    writer = _last_writer(worktree)
    who = f" (session {writer.get('session')}, pid {writer.get('pid')})"
    return WorktreeBusy(
        f"another run{who * (bool(writer) and _is_written(worktree))} is at work in "
        f"{os.path.realpath(worktree.top)}; wait for it, or give this one a `git worktree`"
    )


def _is_written(worktree: Worktree) -> bool:
    """Whether the holder is a writer. If not, the last writer's note is an old one."""
    descriptor = os.open(worktree.git_dir, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
