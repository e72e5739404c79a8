"""DBOS: a workflow that loops over a step function, with a thread for each session.

Its async workflows are slower, as they hand each write to a thread.
"""

import asyncio
import contextlib
import json
import sqlite3
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dbos import DBOS

from benchmarks.fan_out import PROMPT, ItemAgents, measure, stored_kb
from benchmarks.loops import AsyncioLoop
from benchmarks.sides.base import DURABLE, Side
from benchmarks.work import (
    BRIEF,
    PROMPTS,
    ROUTES,
    Agents,
    Job,
    expect,
    first_state,
    take_step,
    without_loop,
)

# A workflow's arguments are stored, so it is given a number and finds its agents here.
_teams: list[Agents] = []


@DBOS.step()
def _step(team: int, role: str, state: dict[str, Any]) -> dict[str, Any]:
    return without_loop(take_step(_teams[team], role, state))


@DBOS.workflow()
def _loop(team: int, state: dict[str, Any]) -> str:
    role = "coder"
    while role in PROMPTS:
        state = state | _step(team, role, state)
        role = ROUTES[state["guard"]]
    return str(state["guard"])


class Dbos(Side):
    loop = AsyncioLoop

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        with contextlib.ExitStack() as stack:
            self._threads = stack.enter_context(ThreadPoolExecutor(self.job.count))
            settings: dict[str, Any] = {"name": "bench", "log_level": "ERROR", "enable_otlp": False}
            if self.job.postgres:
                settings["system_database_url"] = stack.enter_context(self.new_database())
            else:
                with contextlib.closing(sqlite3.connect(self.database)) as db:
                    db.executescript(
                        DURABLE
                    )  # The file stays in WAL mode, and FULL is the default.
                settings["system_database_url"] = f"sqlite:///{self.database}"
                settings["sys_db_pool_size"] = 1  # More only wait for the lock, and are slower.
            DBOS(config=settings)
            DBOS.launch()
            try:
                yield
            finally:
                DBOS.destroy()

    async def run(self, agents: Agents) -> None:
        _teams.append(agents)
        verdict = self._threads.submit(_loop, len(_teams) - 1, first_state(agents.task))
        expect("the last verdict", await asyncio.wrap_future(verdict), "approved")

    async def check(self, steps: int) -> None:
        table = "dbos.operation_outputs" if self.job.postgres else "operation_outputs"
        expect("steps stored", self.count_stored(f"SELECT count(*) FROM {table}"), steps)


def fan_out(job: Job, folder: Path) -> dict[str, float]:
    """Steps that one workflow gathers. A queue would make each item a workflow, and poll."""
    agents = ItemAgents(AsyncioLoop.pause)

    @DBOS.step(name=f"item-{folder.name}")
    async def item(file: str) -> dict[str, str]:
        reply = await agents.play(PROMPT.format(file))
        verdict = json.loads(await agents.judge(BRIEF + reply))
        return {"item": file, "status": verdict["guard"], "output": reply}

    @DBOS.workflow(name=f"port-{folder.name}")
    async def port(files: list[str]) -> list[str]:
        return [it["output"] for it in await asyncio.gather(*map(item, files))]

    async def main() -> dict[str, float]:
        async with (side := Dbos(job, folder)).opened():
            figures = await measure(job.count, agents, port)
            await side.check(job.count)
        return figures

    return asyncio.run(main()) | {"stored_kb": stored_kb(folder, job.count)}
