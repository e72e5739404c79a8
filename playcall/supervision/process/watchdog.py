"""The host's side of the watchdog, which ends the host's processes if the host is killed.

The watchdog reads a pipe whose other end only the host holds, so it sees the host's death, by any
cause, as the end of its input. (``PR_SET_PDEATHSIG`` cannot do this: it is for Linux only, reaches
no grandchild, and fires when the *thread* that spawned the child exits.)
"""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

_PROGRAM = Path(__file__).with_name("watchdog_main.py")


class Watchdog:
    """Starts the watchdog when first needed, and again if it was killed. Any thread may call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: dict[str, str] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, mark: str, group: int = 0) -> None:
        """List a tree: by its mark before it is spawned, and again once its group is known."""
        with self._lock:
            self._watched[mark] = line = f"{mark} {group} {time.time()}\n"
            if not self._tell(line):
                self._start()

    def forget(self, mark: str) -> None:
        with self._lock:
            self._watched.pop(mark, None)
            self._tell(f"{mark}\n")

    def _tell(self, line: str) -> bool:
        if self._process and self._process.stdin and self._process.poll() is None:
            with contextlib.suppress(BrokenPipeError, ValueError):
                self._process.stdin.write(line.encode())
                return True
        return False

    def _start(self) -> None:
        self._dismiss()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _PROGRAM, *_import_path()],
            bufsize=0,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for line in self._watched.values():
            self._tell(line)

    def _dismiss(self) -> None:
        if self._process and self._process.stdin:
            # A blank line, since a fork made outside Python may still hold the pipe open.
            self._tell("\n")
            self._process.stdin.close()
            self._process.wait()
        self._process = None

    def _disown(self) -> None:
        """In a forked child: let go of the parent's pipe, or the parent's death would go unseen."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.poll()  # Finds that it is not our child, and so will not warn of it.
        self._lock, self._watched, self._process = threading.Lock(), {}, None


def _import_path() -> list[str]:
    # An editable install may find the package through a hook, which is not on sys.path.
    return [*(entry for entry in sys.path if Path(entry).is_absolute()), str(_PROGRAM.parents[3])]


watchdog = Watchdog()
atexit.register(watchdog._dismiss)
os.register_at_fork(after_in_child=watchdog._disown)
