"""The rows of the table, and their goals."""

from dataclasses import dataclass, replace
from typing import Self

from benchmarks.work import Job

SIDES = {
    "playcall": "playcall, Trio",
    "asyncio": "playcall, asyncio",
    "sync": "playcall, sync",
    "cli": "playcall, CLI",
    "floor": "Bare Trio",
    "bubblewrap": "Bare bubblewrap",
    "burr": "Burr",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "xstate": "XState",
    "inspect": "Inspect AI",
}
LIBRARIES = ("playcall", "asyncio", "sync")
OURS = (*LIBRARIES, "cli")
FLOORS = ("floor", "bubblewrap")
"""What the work costs with no framework at all. These are no peers."""
_OTHER_ENGINES = ("floor", "burr", "langgraph", "xstate")
_ENGINES = (*LIBRARIES, *_OTHER_ENGINES)
_ON_SQLITE = ("burr", "langgraph", "dbos")


@dataclass(frozen=True)
class Beat:
    """Be at least ``times`` as good as a side, in this row or in another."""

    side: str
    times: float = 1
    row: str | None = None
    ours: str = "playcall"
    """The interface that has this goal."""


@dataclass(frozen=True)
class Near:
    """Cost at most ``times`` what a floor does."""

    times: float
    floor: str = "floor"
    ours: str = "playcall"


@dataclass(frozen=True)
class AtMost:
    limit: float
    ours: str = "playcall"


@dataclass(frozen=True)
class Finish:
    """Get to the end with the checks passed."""

    ours: str = "playcall"


Goal = Beat | Near | AtMost | Finish


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    """May name the job's ``count``."""
    job: Job
    figure: str
    """Which of the measurement's figures the row shows."""
    sides: tuple[str, ...]
    goals: tuple[Goal, ...] = ()
    repeats: int = 3

    def quick(self) -> Self:
        """The row at a tenth of its size, once."""
        job = self.job
        if job.count > 1:
            return replace(self, job=replace(job, count=job.count // 10), repeats=1)
        return replace(self, job=replace(job, steps=max(2, job.steps // 10)), repeats=1)


UNITS = {
    "cpu_us": "µs",
    "per_second": "per second",
    "kb": "KiB",
    "stored_kb": "KiB",
    "stored_mb": "MiB",
    "abort_s": "seconds",
    "wall_ms": "ms",
    "wall_s": "seconds",
    "left": "out of 3",
    "calls": "count",
}

_STEP = Job("steps", 1, 5000, "sink")
_DURABLE_ALONE = Job("steps", 1, 500, durable=True)
_LIVE = Job("live", 10_000, trace="sink")
_FAN_OUT = Job("fan-out", 10_000, durable=True)
_SHORT_FAN_OUT = replace(_FAN_OUT, count=1000)
_TRIALS = Job("trials", 10_000)


def _off_trio(side: str, times: float) -> tuple[Goal, ...]:
    return Beat(side, times, ours="asyncio"), Beat(side, times, ours="sync")


ROWS = (
    Row(
        "step",
        "CPU per step, 1 session, traced",
        _STEP,
        "cpu_us",
        _ENGINES,
        (Beat("langgraph", 4), Beat("burr"), Near(2), *_off_trio("langgraph", 1)),
        repeats=5,
    ),
    Row(
        "step-rate",
        "Steps by the clock, 1 session, traced",
        _STEP,
        "per_second",
        _ENGINES,
        repeats=5,
    ),
    Row(
        "step-file",
        "CPU per step, 1 session, traced to a file",
        Job("steps", 1, 5000, "file"),
        "cpu_us",
        ("playcall", "burr"),
    ),
    Row(
        "crowd",
        "CPU per step, {count:,} sessions, traced",
        Job("steps", 1000, 20, "sink"),
        "cpu_us",
        _ENGINES,
        (Beat("langgraph", 6), Near(2), *_off_trio("langgraph", 3)),
    ),
    Row(
        "quiet",
        "CPU per step, {count:,} sessions, nobody listening",
        Job("steps", 1000, 20),
        "cpu_us",
        (*LIBRARIES, "burr", "langgraph", "xstate"),
        (Beat("burr"),),
    ),
    Row(
        "durable-one",
        "Durable steps, 1 session",
        _DURABLE_ALONE,
        "per_second",
        (*LIBRARIES, "floor", *_ON_SQLITE),
        (Beat("langgraph", 2),),
    ),
    Row(
        "hosted",
        "Durable steps of a hosted run, 1 session",
        replace(_DURABLE_ALONE, hosted=True),
        "per_second",
        (*OURS, *_ON_SQLITE),
    ),
    Row(
        "durable",
        "Durable steps, {count:,} sessions",
        Job("steps", 100, 20, durable=True),
        "per_second",
        (*LIBRARIES, "floor", *_ON_SQLITE),
        (Beat("burr", 2), Beat("langgraph", 20)),
    ),
    Row(
        "postgres",
        "Durable steps on Postgres, {count:,} sessions",
        Job("steps", 100, 20, durable=True, postgres=True),
        "per_second",
        (*LIBRARIES, "langgraph", "dbos"),
        (Beat("dbos", 10), Beat("langgraph", 10)),
    ),
    Row(
        "stored",
        "Stored for {steps} steps whose prompt holds the same 1 MiB",
        Job("steps", 1, 30, durable=True, task_kb=1024),
        "stored_mb",
        ("playcall", "cli", *_ON_SQLITE),
        (AtMost(2), AtMost(2, "cli")),
        repeats=1,
    ),
    Row(
        "fan-out",
        "Durable items of a fan-out of {count:,}",
        _FAN_OUT,
        "per_second",
        (*LIBRARIES, "langgraph"),
        (Beat("langgraph", 5), Beat("playcall", 0.9, "fan-short")),
    ),
    Row(
        "fan-short",
        "Durable items of a fan-out of {count:,}",
        _SHORT_FAN_OUT,
        "per_second",
        ("playcall", "langgraph", "dbos"),
    ),
    Row(
        "fan-stored",
        "Stored for each item of a fan-out of {count:,}",
        _FAN_OUT,
        "stored_kb",
        ("playcall", "langgraph"),
    ),
    Row(
        "fan-long-stored",
        "Stored for each item of a fan-out of {count:,}",
        replace(_FAN_OUT, count=100_000),
        "stored_kb",
        ("playcall",),
        (Beat("playcall", 0.9, "fan-stored"),),
        repeats=1,
    ),
    Row(
        "fan-short-stored",
        "Stored for each item of a fan-out of {count:,}",
        _SHORT_FAN_OUT,
        "stored_kb",
        ("playcall", "langgraph", "dbos"),
    ),
    Row(
        "fan-memory",
        "Peak memory for each item of a fan-out of {count:,}",
        _FAN_OUT,
        "kb",
        (*LIBRARIES, "langgraph"),
        (Beat("playcall", 2, "memory"),),
    ),
    Row(
        "fan-wide-memory",
        "The same, with {concurrency:,} items at once",
        replace(_FAN_OUT, concurrency=1000),
        "kb",
        ("playcall",),
        repeats=1,
    ),
    Row(
        "memory",
        "Memory each, {count:,} live sessions",
        _LIVE,
        "kb",
        _ENGINES,
        (Beat("burr"),),
    ),
    Row(
        "hold",
        "Memory each, {count:,} live sessions",
        replace(_LIVE, count=100_000),
        "kb",
        ("playcall",),
        (Finish(),),
        repeats=1,
    ),
    Row(
        "abort",
        "Abort {count:,} live sessions",
        _LIVE,
        "abort_s",
        ("playcall", "asyncio", *_OTHER_ENGINES),
        (Near(2),),
    ),
    Row(
        "abort-short",
        "Abort {count:,} live sessions",
        replace(_LIVE, count=1000),
        "abort_s",
        (*LIBRARIES, "floor", "langgraph"),
    ),
    Row(
        "shell",
        "Processes left by a cancelled shell step",
        Job("shell"),
        "left",
        ("playcall", *_OTHER_ENGINES),
        (AtMost(0),),
        repeats=1,
    ),
    Row(
        "trials",
        "Harness trials, 1 worker",
        _TRIALS,
        "per_second",
        ("playcall", "inspect"),
        (Beat("inspect", 20),),
    ),
    Row(
        "workers",
        "Harness trials, 2 workers",
        replace(_TRIALS, workers=2),
        "per_second",
        ("playcall",),
        (Beat("playcall", 1.6, "trials"),),
    ),
    Row(
        "sandbox",
        "Sandboxed trial in a 1,850-file, 39 MB repository",
        Job("sandbox", 200),
        "wall_ms",
        ("playcall", "bubblewrap"),
        (Near(4, "bubblewrap"),),
    ),
    Row(
        "calls",
        "Model calls per agent step in the built-in playbooks",
        Job("calls"),
        "calls",
        ("playcall",),
        (AtMost(1),),
        repeats=1,
    ),
    Row(
        "start",
        "Start-up: `playcall --help`, `import langgraph.graph`",
        Job("start"),
        "wall_s",
        ("cli", "langgraph"),
        (Beat("langgraph", 2, ours="cli"),),
    ),
)
