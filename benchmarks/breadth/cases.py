"""The features, their sizes, and the interfaces that have them.

To time or profile one here, in an empty folder:
``python -m benchmarks.breadth.cases FEATURE INTERFACE SIZE...``
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks.breadth import commands, features, labs, library, service, stored, works, workspaces
from benchmarks.breadth.library import Driver, through_each
from benchmarks.breadth.watch import Timed, Watch
from benchmarks.breadth.works import Work

_MOST_SAMPLES = 3
_ENOUGH_SECONDS = 0.2


@dataclass(frozen=True)
class Case:
    title: str
    sizes: tuple[int, int, int]
    """The usual size, a large one, and ten times that."""
    interfaces: dict[str, Timed]


def _with_command(driver: Driver, command: Timed) -> dict[str, Timed]:
    return through_each(driver) | {"cli": command}


def _outside_labs(make: Callable[[int, Path], Work]) -> dict[str, Timed]:
    return _with_command(library.run(make), commands.run(make))


def _everywhere(make: Callable[[int, Path], Work]) -> dict[str, Timed]:
    return _outside_labs(make) | {"harness": labs.run(make)}


def _of_labs(command: Timed, function: Timed, driver: Driver | None = None) -> dict[str, Timed]:
    """The harness's own function is for Trio. Some are in the other libraries too."""
    bridged = through_each(driver) if driver else {}
    bridged.pop("trio", None)
    return bridged | {"cli": command, "harness": function}


_KILOBYTES = (1, 500, 5_000)
_TENS, _FIVES, _TWOS, _FEW = (10, 100, 1_000), (5, 50, 500), (2, 20, 200), (1, 2, 20)
CASES = {
    "states": Case("Load and run a chain of {} states", _TENS, _everywhere(works.states)),
    "check": Case("`check` and `graph` a chain of {} states", _TENS, {"cli": commands.check}),
    "reply": Case("Take a reply of {} KB, and pass it on", _KILOBYTES, _everywhere(works.reply)),
    "steps": Case("Take {} steps", _TENS, _everywhere(works.steps)),
    "context": Case(
        "Take {} steps, with a 1 KB field for each", _FIVES, _everywhere(works.context)
    ),
    "branches": Case("Run {} parallel branches", (2, 20, 200), _everywhere(works.branches)),
    "nesting": Case("Nest {} playbooks of ten steps", (2, 3, 30), _everywhere(works.nesting)),
    "scripts": Case("Run and tear down {} scripts", (2, 5, 50), _everywhere(works.scripts)),
    "items": Case("Fan out over {} items", _FIVES, _everywhere(features.items)),
    "item-calls": Case("Fan out over {} playbooks", (1, 10, 100), _everywhere(features.item_calls)),
    "budget": Case(
        "Fan out over {} paid calls, under a cap", _TWOS, _outside_labs(features.budget)
    ),
    "landing": Case("Land {} items from their worktrees", _FEW, _outside_labs(features.landing)),
    "changes": Case(
        "Check {} steps' commits, and keep their files", _FEW, _outside_labs(features.changes)
    ),
    "functions": Case(
        "Call {} function steps and as many function agents", _TWOS, _everywhere(features.functions)
    ),
    "data": Case(
        "Pass {} objects from typed input through a script to a Jinja prompt",
        (10, 1_000, 10_000),
        _outside_labs(features.data),
    ),
    "typed": Case(
        "Take a typed field of {} objects", (10, 1_000, 10_000), _everywhere(features.typed)
    ),
    "timers": Case("Wait out {} timers", _TWOS, _everywhere(features.timers)),
    "texts": Case(
        "Store 30 steps whose prompt holds the same {} KiB",
        (40, 200, 2_000),
        _outside_labs(features.texts),
    ),
    "postgres": Case("Take {} steps on Postgres", _FIVES, _outside_labs(features.postgres)),
    "snapshot": Case("Park and restore {} KB", _KILOBYTES, through_each(library.snapshot)),
    "resume": Case(
        "Go on after {} stored steps, or trials",
        _FIVES,
        through_each(library.resume) | {"cli": commands.resume, "harness": labs.resume},
    ),
    "reload": Case(
        "Go on with an edited chain of {} states",
        _TWOS,
        _with_command(stored.reload, stored.reload_command),
    ),
    "steer": Case(
        "Send {} pieces of guidance, and have them heard",
        (1, 10, 100),
        _with_command(stored.steer, stored.steer_command),
    ),
    "subscribe": Case(
        "Subscribe to a session of {} steps, or `watch` it",
        _TWOS,
        _with_command(stored.subscribe, stored.watch_command),
    ),
    "approvals": Case(
        "Follow a run, and answer {} requests through the store",
        (1, 5, 50),
        through_each(service.approvals),
    ),
    "diffs": Case(
        "Read the diffs of {} steps", _FEW, _with_command(stored.diffs, stored.diffs_command)
    ),
    "fork": Case(
        "Fork a session of {} steps at its last",
        _TWOS,
        _with_command(stored.fork, stored.fork_command),
    ),
    "prune": Case(
        "Prune {} sessions", (1, 10, 100), _with_command(stored.prune, stored.prune_command)
    ),
    "workers": Case(
        "Submit {} runs, and have a worker take them",
        (1, 10, 100),
        _with_command(service.workers, service.workers_command),
    ),
    "web": Case(
        "Serve a session of {} steps, or `show --html` it",
        _FIVES,
        {"trio": service.pages, "cli": stored.html_command},
    ),
    "show": Case("`show --trace` a session of {} steps", _FIVES, {"cli": commands.show}),
    "replay": Case("`replay` a trace of {} steps", _FIVES, {"cli": commands.replay}),
    "sessions": Case(
        "Hold and answer {} sessions, or list them",
        _FIVES,
        through_each(library.sessions) | {"cli": commands.sessions},
    ),
    "redaction": Case(
        "Redact a reply of {} KB, with secrets on each line",
        (1, 200, 2_000),
        {"sync": library.redact, "harness": labs.run(works.secrets)},
    ),
    "trials": Case(
        "Run {} trials", _TENS, _of_labs(labs.trials_command, labs.trials, labs.trials_through)
    ),
    "sandboxed": Case(
        "Run and check {} trials in the sandbox",
        _FEW,
        _of_labs(workspaces.command(workspaces.trials), workspaces.function(workspaces.trials)),
    ),
    "patch": Case(
        "Carry {} new files over to a trial's check",
        _TENS,
        _of_labs(workspaces.command(workspaces.files), workspaces.function(workspaces.files)),
    ),
    "suite": Case(
        "Validate a HumanEval suite of {} problems",
        _FEW,
        _of_labs(workspaces.suite_command, workspaces.suite),
    ),
    "rescore": Case(
        "Rescore {} trials",
        _FEW,
        _of_labs(workspaces.rescore_command, workspaces.rescore, workspaces.rescore_through),
    ),
    "compare": Case(
        "Compare two runs of {} trials", _FIVES, _of_labs(labs.compare_command, labs.compare)
    ),
    "export": Case("Export {} trajectories", _FIVES, _of_labs(labs.export_command, labs.export)),
    "report": Case(
        "Report on {} trials", _FIVES, {"cli": labs.report_command, "harness": labs.report}
    ),
    "verify": Case(
        "Verify {} trials", _FIVES, {"cli": labs.verify_command, "harness": labs.verify}
    ),
}


def measure(timed: Timed, sizes: list[int], folder: Path) -> list[float]:
    """The CPU seconds of each size, after a warm-up. Quick work is repeated, and its best kept."""
    once(timed, min(2, *sizes), folder)
    best = []
    for size in sizes:
        enough, samples = time.monotonic() + _ENOUGH_SECONDS, [once(timed, size, folder)]
        while len(samples) < _MOST_SAMPLES and time.monotonic() < enough:
            samples.append(once(timed, size, folder))
        best.append(min(samples))
    return best


def once(timed: Timed, size: int, folder: Path) -> float:
    with (
        tempfile.TemporaryDirectory(dir=folder) as inner,
        mock.patch.dict(os.environ, XDG_STATE_HOME=inner),  # For the store and the worktrees.
    ):
        timed(size, Path(inner), watch := Watch())
    return watch.seconds


if __name__ == "__main__":
    name, interface, *sizes = sys.argv[1:]
    print(json.dumps(measure(CASES[name].interfaces[interface], [*map(int, sizes)], Path.cwd())))
