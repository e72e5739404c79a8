"""Take one measurement and print it as JSON: ``python -m benchmarks.measure SIDE JOB``.

Files go to the working directory. To profile a side, run this under cProfile or py-spy.
"""

import dataclasses
import gc
import json
import pkgutil
import resource
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.fan_out import stored_kb
from benchmarks.rows import OURS
from benchmarks.sides.base import Side
from benchmarks.work import Job, expect

_ENGINES = {
    "floor": "floor:Floor",
    "burr": "burr:Burr",
    "langgraph": "langgraph:LangGraph",
    "dbos": "dbos:Dbos",
}
_ON_ENGINES = {"steps": workloads.steps, "live": workloads.live, "shell": workloads.shell}
_OTHERS = {
    ("playcall", "trials"): "harness:trials",
    ("inspect", "trials"): "inspect:trials",
    ("playcall", "sandbox"): "sandbox:trials",
    ("bubblewrap", "sandbox"): "sandbox:floor",
    ("dbos", "fan-out"): "dbos:fan_out",
    ("langgraph", "fan-out"): "send:fan_out",
    ("playcall", "calls"): "built_ins:calls",
}
_WARM_UP = 100


def measure(side: str, job: Job, folder: Path) -> workloads.Figures:
    folder.mkdir()
    if job.workload == "fan-out" and side in OURS:
        return _load("each:fan_out")(job, folder, side)
    if job.workload not in _ON_ENGINES:
        return _load(_OTHERS[side, job.workload])(job, folder)
    engine = _engine(side, job, folder)
    return engine.loop.run(partial(_drive, engine)) | {"stored_mb": stored_kb(folder) / 1024}


def _engine(side: str, job: Job, folder: Path) -> Side:
    if side == "cli":
        return _load("hosted:Command")(job, folder)
    if side in OURS:
        return _load("hosted:Hosted" if job.hosted else "playcall:Playcall")(job, folder, side)
    return _load(_ENGINES[side])(job, folder)


def _load(name: str) -> Any:
    """Import a side only when it is measured: the others may not be installed."""
    return pkgutil.resolve_name(f"benchmarks.sides.{name}")


async def _drive(engine: Side) -> workloads.Figures:
    async with engine.opened():
        return await _ON_ENGINES[engine.job.workload](engine)


def main(side: str, job: Job) -> None:
    # Burr's tracker keeps a file open for each session.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_000)), hard))
    collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    if job.workload in ("steps", "live", "trials", "sandbox", "fan-out"):
        small = dataclasses.replace(job, count=min(job.count, 2), steps=min(job.steps, _WARM_UP))
        measure(side, small, Path("warm-up").absolute())
    figures = measure(side, job, Path("measured").absolute())
    expect("the collector", (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()), collector)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], Job(**json.loads(sys.argv[2])))
