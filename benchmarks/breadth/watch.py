"""The stopwatch that a case holds around its work, and not around its set-up or its checks."""

import gc
import resource
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias


class Watch:
    """Adds up CPU time: that of all our threads, and of the children that we have waited for."""

    seconds = 0.0

    def __enter__(self) -> None:
        if not self.seconds:
            gc.collect()
        self.seconds -= _cpu()

    def __exit__(self, *exc_info: object) -> None:
        self.seconds += _cpu()


Timed: TypeAlias = Callable[[int, Path, Watch], None]
"""Does work of a size in an empty folder, and raises ``WrongResult`` unless it was done."""


def _cpu() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
