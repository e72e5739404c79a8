"""``python killer.py N before|after ARGS``: playcall, killed at its Nth durable write."""

import itertools
import os
import signal
import sys

from playcall.cli import main
from playcall.snapshot import sqlite_worker

if __name__ == "__main__":
    fatal, when, *arguments = sys.argv[1:]
    commit, numbers = sqlite_worker.commit, itertools.count(1)

    def dying_commit(db, changes):
        number = next(numbers)
        if (number, when) != (int(fatal), "before"):
            commit(db, changes)
        if number == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)

    sqlite_worker.commit = dying_commit
    sys.exit(main(arguments))
