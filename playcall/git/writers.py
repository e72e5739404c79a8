"""The files that playcall's own command line is writing: its trace, its store, a log."""

import contextlib
import os

import psutil


def files_being_written(folder: str) -> set[bytes]:
    """The paths below ``folder`` that this process or its pipeline (``| tee``) is writing.

    An agent is never among the writers, because each has a process group of its own.
    """
    top, group, found = os.path.realpath(folder) + "/", os.getpgrp(), set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            for file in psutil.Process(pid).open_files() if os.getpgid(pid) == group else ():
                # Only Linux tells the mode.
                if file.path.startswith(top) and getattr(file, "mode", "w") != "r":
                    found.add(os.fsencode(file.path.removeprefix(top)))
    return found
