"""Take each measurement in a process of its own, with the sides in turn."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.rows import FLOORS, OURS, Row
from benchmarks.work import POSTGRES_VARIABLE, Job, expect
from tests.support.postgres import Postgres

ROOT = Path(__file__).parent.parent
PEERS = ROOT / ".tools/peers"
PEERS_PYTHON = PEERS / "bin/python"
PLAYCALL = Path(sys.executable).with_name("playcall")
# Not the system's temporary folder, which is often in memory, where syncing is free.
SCRATCH = ROOT / ".tools/bench"

_TIMEOUT = 300
ENOUGH_SECONDS = 16


class MeasurementFailed(Exception):
    """A side crashed, hung or failed its own check."""


def run_rows(
    rows: Sequence[Row], scratch: Path, enough: float = ENOUGH_SECONDS
) -> list[dict[str, Any]]:
    """Measure the rows, round by round, and return each with its samples.

    A cell gets no third sample, or later one, once its samples have taken ``enough`` seconds.
    """
    spent: defaultdict[tuple[str, Job], float] = defaultdict(float)
    taken: defaultdict[tuple[str, Job], list[dict[str, float]]] = defaultdict(list)
    for turn in range(max(row.repeats for row in rows)):
        for row in sorted(rows, key=lambda row: row.job.count):  # A fault then shows early.
            first = turn % len(row.sides)
            for side in row.sides[first:] + row.sides[:first]:
                samples = taken[key := _key(side, row.job)]
                if len(samples) == turn < row.repeats and (turn < 2 or spent[key] < enough):
                    started = time.monotonic()
                    samples.append(run_once(*key, scratch))
                    figure, took = samples[-1][row.figure], time.monotonic() - started
                    spent[key] += took
                    print(f"{row.name}, {side}: {figure:.4g}, in {took:.0f} s", file=sys.stderr)
    return [
        {
            "name": row.name,
            "job": dataclasses.asdict(row.job),
            "figure": row.figure,
            "samples": {
                side: [figures[row.figure] for figures in taken[_key(side, row.job)]]
                for side in row.sides
            },
        }
        for row in rows
    ]


def _key(side: str, job: Job) -> tuple[str, Job]:
    """Fit a job to a side. Rows that then ask the same of it share its measurements."""
    if side == "langgraph" or (side in ("burr", "xstate") and job.workload == "live"):
        job = dataclasses.replace(job, trace="none")
    if side not in OURS:
        job = dataclasses.replace(job, hosted=False)
    if side == "burr" and job.trace == "sink":
        job = dataclasses.replace(job, count=min(job.count, 100))
    if side == "sync" and job.workload == "live":  # Each session has a thread.
        job = dataclasses.replace(job, count=min(job.count, 1000))
    if side == "inspect":
        job = dataclasses.replace(job, count=max(2, job.count // 20))
    return side, job


def run_once(side: str, job: Job, scratch: Path) -> dict[str, float]:
    scratch.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        if job.workload == "start":
            return _start_up(side, folder)
        argument = json.dumps(dataclasses.asdict(job))
        if side == "xstate":
            command = ["node", "--expose-gc", ROOT / "benchmarks/sides/xstate.mjs", argument]
        else:
            command = [_python(side), "-m", "benchmarks.measure", side, argument]
        if job.postgres:  # A new server, so that no side pays for what another left in its buffers.
            server = stack.enter_context(Postgres(parent=scratch))
            command = ["env", f"{POSTGRES_VARIABLE}={server.url()}", *command]
        figures: dict[str, float] = json.loads(output_of(command, folder).splitlines()[-1])
        return figures


def _python(side: str) -> Path:
    return Path(sys.executable) if side in (*OURS, *FLOORS) else PEERS_PYTHON


def environment(folder: Path) -> dict[str, str]:
    """All that a measured process inherits. Its home is the folder."""
    return {
        "HOME": str(folder),
        "LANGSMITH_TRACING": "false",
        "NODE_ENV": "production",
        "NODE_PATH": str(PEERS / "node_modules"),
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT),
        "TMPDIR": tempfile.gettempdir(),
    }


def output_of(command: list[Any], folder: Path, timeout: float = _TIMEOUT) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment(folder),
            input="",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MeasurementFailed(str(error)) from error
    if done.returncode:
        raise MeasurementFailed(f"{done.stderr}{command[1:]} exited with {done.returncode}")
    return done.stdout


def _start_up(side: str, folder: Path) -> dict[str, float]:
    command: list[Any] = [PEERS_PYTHON, "-c", "import langgraph.graph as g; print(g.StateGraph)"]
    sign = "StateGraph"
    if side == "cli":
        command, sign = [PLAYCALL, "--help"], "resume"
    output_of(command, folder)  # Fills the file cache, and the cache of bytecode.
    started = time.perf_counter()
    output = output_of(command, folder)
    wall = time.perf_counter() - started
    expect(f"{sign!r} is in the output", sign in output, True)
    return {"wall_s": wall}
