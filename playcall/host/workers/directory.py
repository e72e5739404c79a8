"""Whether this worker has a run's directory. The same path on another machine may be another."""

import contextlib
import hashlib
import socket
from pathlib import Path

from playcall.host.running.controller import RunController

_FOLDER = ".playcall-runs"


def has_directory(run: RunController) -> bool:
    """A run that has begun needs the files that it left: on its machine, or on a shared disk."""
    if not run.plan.needs_directory or run.context.queueing.host in (None, socket.gethostname()):
        return True
    return run.context.queueing.host in _hosts(run)


def mark_directory(run: RunController, *, in_use: bool) -> None:
    """Leave a file that names the machines which have worked on these files, or take it away."""
    if not run.plan.needs_directory:
        return
    marker = _marker(run)
    with contextlib.suppress(OSError):  # Then only this machine can go on with the run.
        if in_use:
            marker.parent.mkdir(exist_ok=True)
            (marker.parent / ".gitignore").write_text("*\n")
            if (host := socket.gethostname()) not in _hosts(run):
                with marker.open("a") as file:
                    print(host, file=file)
        else:
            marker.unlink()


def _hosts(run: RunController) -> list[str]:
    try:
        return _marker(run).read_text(errors="replace").splitlines()
    except OSError:
        return []


def _marker(run: RunController) -> Path:
    return run.plan.cwd / _FOLDER / hashlib.sha256(run.records.session_id.encode()).hexdigest()[:32]
