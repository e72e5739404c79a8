"""Starting a process that continues a session in the background, and outlives its starter."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import trio

from playcall._state_folder import state_folder
from playcall.git.checkouts import safe_name
from playcall.host.errors import Refused, RetryNeeded
from playcall.ports.errors import PlaycallError, SpawnError
from playcall.snapshot.store import SessionLocked, SessionStore

STARTED = {"started": True}
"""What the process prints once it is at work. It prints nothing after that."""

_REFUSALS: dict[str, type[PlaycallError]] = {it.__name__: it for it in (RetryNeeded, SessionLocked)}
# The shell exits at once, which leaves the caller no child to reap. Its jobs would get no stdin.
_IN_THE_BACKGROUND = 'exec 3<&0; "$@" <&3 3<&- &'


def log_path(store: SessionStore, session_id: str) -> Path:
    """Where the session's background processes on this machine write all that they print."""
    of_store = hashlib.sha256(os.fsencode(str(store.path))).hexdigest()[:6]
    return state_folder() / "logs" / f"{safe_name(session_id)}-{of_store}.log"


def previous_log(log: Path) -> Path:
    """What a log is renamed to once it is full."""
    return log.with_suffix(".log.1")


def found_log(store: SessionStore, session_id: str) -> Path | None:
    return path if (path := log_path(store, session_id)).exists() else None


async def start_detached(
    store: SessionStore, session_id: str, *, retry: bool = False, arguments: Sequence[str] = ()
) -> None:
    """Run ``playcall resume`` with no terminal, and return once the session is ``running``.

    The process has this one's environment. It ends when the run does, or parks at a question.
    Its requests for permission wait for `answer_approval`.

    Args:
        arguments: More flags for ``resume``.

    Raises:
        Refused, RetryNeeded, SessionLocked: What ``resume`` refused. Nothing runs.
    """
    # Without -P, a folder named playcall in the working directory would be what runs.
    command = [sys.executable, "-P", "-m", "playcall", "resume", "--json", "--in-background"]
    command += [*["--retry"] * retry, *arguments, "--", session_id]
    try:
        starter = await trio.run_process(
            ["/bin/sh", "-c", _IN_THE_BACKGROUND, "sh", *command],
            stdin=os.fsencode(store.address),  # It may hold a password.
            capture_stdout=True,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise SpawnError(f"cannot start a process for session {session_id}: {error}") from error
    lines = starter.stdout.decode(errors="replace").strip().splitlines() or ["it said nothing"]
    try:
        last_word = json.loads(lines[-1])
    except ValueError:
        last_word = None
    match last_word:
        case {"started": True}:
            return
        case {"error": {"name": str(name), "message": str(message)}}:
            raise _REFUSALS.get(name, Refused)(message)
    raise SpawnError(f"the process for session {session_id} ended as it began: {lines[-1]}")
