"""A trial in a large repository: an agent edits a file, and a check looks for the edit."""

import argparse
import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import trio

from benchmarks.work import TASK, Job, expect
from playcall.harness import Run, Watcher, evaluate

FILES, FILE_BYTES = 1850, 21_000

_EDIT = "echo mended >> src/0/0.py"
_CHECK = "grep -q mended src/0/0.py"
_LAB = {
    "schema": "playcall.lab.v1",
    "id": "bench",
    "subject": {"source": "workspace", "path": "repo"},
    "actors": [{"type": "agent", "agent": {"adapter": "command", "command": ["sh", "-c", _EDIT]}}],
    "scenario": {"mode": "live", "cases": "cases.jsonl", "check": _CHECK},
    "execution": {"concurrency": 1, "sandbox": "bubblewrap"},
}


def trials(job: Job, folder: Path) -> dict[str, float]:
    """From the first row to the last. What a lab does once, such as its one copy, is outside."""
    times = []

    class Timer(Watcher):
        def progressed(self, run: Run) -> None:
            if run.totals.participants > len(times):
                times.append(time.perf_counter())

    _write_repository(folder / "repo")
    (folder / "lab.yaml").write_text(json.dumps(_LAB))
    cases = (json.dumps({"id": f"case-{n}", "goal": TASK}) for n in range(job.count))
    (folder / "cases.jsonl").write_text("\n".join(cases))

    out = trio.run(partial(evaluate, folder / "lab.yaml", folder / "out", watcher=Timer()))

    expect("checks passed", out.run().totals.outcomes, {"goal_satisfied": job.count})
    patches = out.path.glob("participants/*/changes.patch")
    expect("patches", sum(b"\n+mended\n" in it.read_bytes() for it in patches), job.count)
    return {"wall_ms": 1000 * (times[-1] - times[0]) / (job.count - 1)}


def floor(job: Job, folder: Path) -> dict[str, float]:
    """One bubblewrap for the agent and one for the check, on the same overlay. Nothing is kept."""
    _write_repository(repo := folder / "repo")
    system = [
        word for it in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", it, it)
    ]
    bwrap = ["bwrap", "--unshare-all", *system, "--proc", "/proc", "--dev", "/dev"]
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        for number in range(job.count):
            upper, work = (Path(scratch, f"{name}-{number}") for name in ("upper", "work"))
            upper.mkdir()
            work.mkdir()
            overlay = ["--overlay-src", repo, "--overlay", upper, work, "/app", "--chdir", "/app"]
            for script in _EDIT, _CHECK:
                subprocess.run([*bwrap, *overlay, "/bin/sh", "-c", script], check=True)
        wall = time.perf_counter() - started
    return {"wall_ms": 1000 * wall / job.count}


def _write_repository(folder: Path) -> None:
    """Python source, since each changed file is searched for secrets."""
    source = Path(argparse.__file__).read_text()
    for number in range(FILES):
        path = folder / f"src/{number // 25}/{number % 25}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source[number : number + FILE_BYTES] + "\n")
