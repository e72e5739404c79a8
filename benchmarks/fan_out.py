"""The fan-out that each side does, and what is measured of it. It imports no side."""

import gc
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import psutil

from benchmarks.work import PROMPTS, REPLY, TASK, WrongResult, expect

PROMPT = PROMPTS["coder"].format(task=TASK, findings="{}")
_VERDICT = '{"guard": "done"}'
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ItemAgents:
    """The fake player and judge of all items. Each call awaits ``pause`` once."""

    def __init__(self, pause: Callable[[], Awaitable[None]]) -> None:
        self._pause = pause
        self.played = self.judged = 0

    async def play(self, prompt: str) -> str:
        await self._pause()
        self.played += 1
        return f"{REPLY} {prompt.partition('file-')[2].partition('.')[0]}"

    async def judge(self, prompt: str) -> str:
        await self._pause()
        if REPLY not in prompt:
            raise WrongResult("the judge was not shown the reply")
        self.judged += 1
        return _VERDICT


async def measure(
    count: int, agents: ItemAgents, run: Callable[[list[str]], Awaitable[list[str]]]
) -> dict[str, float]:
    """Time ``run``, which takes the items and returns their replies in order."""
    items = [f"file-{index}.py" for index in range(count)]
    gc.collect()
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    replies = await run(items)
    wall = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
    expect("player and judge calls", (agents.played, agents.judged), (count, count))
    expect("each reply in its place", replies == [f"{REPLY} {it}" for it in range(count)], True)
    return {"per_second": count / wall, "kb": max(0, peak - before) / count / 1024}


def stored_kb(folder: Path, count: int = 1) -> float:
    """What each item takes on disk, once the store has been closed."""
    return sum(file.stat().st_size for file in folder.rglob("sessions.db*")) / count / 1024
