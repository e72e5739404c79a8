"""What is timed and counted, written once for all the Python sides."""

import contextlib
import gc
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks.sides.base import Side
from benchmarks.work import COMMAND, Agents, expect

Figures = dict[str, float]

_TIME_TO_DIE = 0.5


async def steps(side: Side) -> Figures:
    """Run the sessions at once, each from its creation to its end."""
    job, task = side.job, side.job.task()
    teams = [Agents(job.steps, side.loop.pause, task) for _ in range(job.count)]
    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    await side.loop.together(partial(side.run, agents) for agents in teams)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall

    total = job.count * job.steps
    for agents in teams:
        agents.check()
    await side.check(total)
    return {"cpu_us": cpu / total * 1e6, "per_second": total / wall}


async def live(side: Side) -> Figures:
    """Hold every session in its first player call, weigh them, and then cancel them all."""
    count, calling, ended = side.job.count, 0, 0
    memory = aborted_at = 0.0

    async def hang() -> None:
        nonlocal calling, ended
        calling += 1
        try:
            await side.loop.hang()
        finally:
            ended += 1

    async def weigh() -> None:
        nonlocal memory, aborted_at
        while calling < count:
            await side.loop.sleep(0.01)
        gc.collect()
        memory = psutil.Process().memory_info().rss - before
        expect("calls ended before the abort", ended, 0)
        aborted_at = time.perf_counter()

    gc.collect()
    before = psutil.Process().memory_info().rss
    await side.loop.together((partial(side.run, Agents(2, hang)) for _ in range(count)), weigh)
    abort = time.perf_counter() - aborted_at

    expect("calls begun and ended", (calling, ended), (count, count))
    await side.check(0)
    return {"kb": memory / count / 1024, "abort_s": abort}


async def shell(side: Side) -> Figures:
    """Cancel a step whose shell has two children, and count those alive a moment later."""
    processes: list[psutil.Process] = []

    async def started() -> None:
        while not (pids := _pids()):
            await side.loop.sleep(0.01)
        processes.extend(map(psutil.Process, pids))
        expect("processes before the abort", sum(map(_is_alive, processes)), 3)

    await side.loop.together([partial(side.shell, COMMAND)], started)
    await side.loop.sleep(_TIME_TO_DIE)
    left = list(filter(_is_alive, processes))
    for process in left:
        with contextlib.suppress(psutil.NoSuchProcess):  # The shell ends with its children.
            process.kill()
    return {"left": len(left)}


def _pids() -> list[int]:
    file = Path("pids")
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
