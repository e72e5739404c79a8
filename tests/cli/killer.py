"""``python killer.py N ARGS``: playcall, killed as it is about to make its Nth durable write."""

import itertools
import os
import signal
import sys

from playcall.cli import main
from playcall.snapshot.sqlite import database

if __name__ == "__main__":
    fatal, *arguments = sys.argv[1:]
    apply, numbers = database.apply, itertools.count(1)

    def dying_apply(*write):
        if next(numbers) == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)
        apply(*write)

    database.apply = dying_apply
    sys.exit(main(arguments))
