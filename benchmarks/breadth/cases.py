"""The features, their sizes, and the interfaces that have them.

To time or profile one here, in an empty folder:
``python -m benchmarks.breadth.cases FEATURE INTERFACE SIZE...``
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.breadth import commands, labs, library, works
from benchmarks.breadth.library import through_each
from benchmarks.breadth.watch import Timed, Watch
from benchmarks.breadth.works import Work

_MOST_SAMPLES = 3
_ENOUGH_SECONDS = 0.4


@dataclass(frozen=True)
class Case:
    title: str
    sizes: tuple[int, int, int]
    """The usual size, a large one, and ten times that."""
    interfaces: dict[str, Timed]


def _everywhere(make: Callable[[int, Path], Work]) -> dict[str, Timed]:
    return through_each(library.run(make)) | {"cli": commands.run(make), "harness": labs.run(make)}


_KILOBYTES, _LONG = (1, 1_000, 10_000), (20, 200, 2_000)
CASES = {
    "states": Case("Load and run a chain of {} states", _LONG, _everywhere(works.states)),
    "check": Case("`check` and `graph` a chain of {} states", _LONG, {"cli": commands.check}),
    "reply": Case("Take a reply of {} KB, and pass it on", _KILOBYTES, _everywhere(works.reply)),
    "steps": Case("Take {} steps", _LONG, _everywhere(works.steps)),
    "context": Case("Take {} steps, with a 1 KB field for each", _LONG, _everywhere(works.context)),
    "branches": Case("Run {} parallel branches", (2, 20, 200), _everywhere(works.branches)),
    "nesting": Case("Nest {} playbooks of ten steps", (2, 6, 60), _everywhere(works.nesting)),
    "scripts": Case("Run and tear down {} scripts", (2, 10, 100), _everywhere(works.scripts)),
    "snapshot": Case("Park and restore {} KB", _KILOBYTES, through_each(library.snapshot)),
    "resume": Case(
        "Go on after {} stored steps, or trials",
        _LONG,
        through_each(library.resume) | {"cli": commands.resume, "harness": labs.resume},
    ),
    "show": Case("`show --trace` a session of {} steps", _LONG, {"cli": commands.show}),
    "replay": Case("`replay` a trace of {} steps", _LONG, {"cli": commands.replay}),
    "sessions": Case(
        "Hold and answer {} sessions, or list them",
        (10, 100, 1_000),
        through_each(library.sessions) | {"cli": commands.sessions},
    ),
    "redaction": Case(
        "Redact a reply of {} KB, with secrets on each line",
        _KILOBYTES,
        {"sync": library.redact, "harness": labs.run(works.secrets)},
    ),
    "trials": Case("Run {} trials", _LONG, {"cli": labs.trials_command, "harness": labs.trials}),
    "report": Case(
        "Report on {} trials", _LONG, {"cli": labs.report_command, "harness": labs.report}
    ),
    "verify": Case("Verify {} trials", _LONG, {"cli": labs.verify_command, "harness": labs.verify}),
}


def measure(timed: Timed, sizes: list[int], folder: Path) -> list[float]:
    """The CPU seconds of each size, after a warm-up. Quick work is repeated, and its best kept."""
    _once(timed, min(2, *sizes), folder)
    best = []
    for size in sizes:
        enough, samples = time.monotonic() + _ENOUGH_SECONDS, [_once(timed, size, folder)]
        while len(samples) < _MOST_SAMPLES and time.monotonic() < enough:
            samples.append(_once(timed, size, folder))
        best.append(min(samples))
    return best


def _once(timed: Timed, size: int, folder: Path) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as inner:
        timed(size, Path(inner), watch := Watch())
    return watch.seconds


if __name__ == "__main__":
    name, interface, *sizes = sys.argv[1:]
    print(json.dumps(measure(CASES[name].interfaces[interface], [*map(int, sizes)], Path.cwd())))
