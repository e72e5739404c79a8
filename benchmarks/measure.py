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

from benchmarks import workloads
from benchmarks.sides.base import Side
from benchmarks.work import Job, expect

_ENGINES = {
    "floor": "floor:Floor",
    "playcall": "playcall:Playcall",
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
    ("playcall", "fan-out"): "each:fan_out",
    ("langgraph", "fan-out"): "send:fan_out",
    ("playcall", "calls"): "built_ins:calls",
}
_WARM_UP = 100


def measure(side: str, job: Job, folder: Path) -> workloads.Figures:
    folder.mkdir()
    if job.workload not in _ON_ENGINES:
        return pkgutil.resolve_name(f"benchmarks.sides.{_OTHERS[side, job.workload]}")(job, folder)
    engine = pkgutil.resolve_name(f"benchmarks.sides.{_ENGINES[side]}")(job, folder)
    return engine.loop.run(partial(_drive, engine))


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
