"""DBOS: a workflow that loops over a step function, with a thread for each session.

Its async workflows are slower, as they hand each write to a thread.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dbos import DBOS

from benchmarks.loops import AsyncioLoop
from benchmarks.sides.base import Side
from benchmarks.work import PROMPTS, ROUTES, Agents, expect, first_state, take_step

# A workflow's arguments are stored, so it is given a number and finds its agents here.
_teams: list[Agents] = []


@DBOS.step()
def _step(team: int, role: str, state: dict[str, Any]) -> dict[str, Any]:
    step = take_step(_teams[team], role, state)
    try:
        while True:
            step.send(None)  # The agents only pause, which needs no event loop.
    except StopIteration as end:
        return dict(end.value)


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
        with self.new_database() as url, ThreadPoolExecutor(self.job.count) as self._threads:
            settings = {"system_database_url": url, "log_level": "ERROR", "enable_otlp": False}
            DBOS(config={"name": "bench", **settings})
            DBOS.launch()
            try:
                yield
            finally:
                DBOS.destroy()

    async def run(self, agents: Agents) -> None:
        _teams.append(agents)
        verdict = self._threads.submit(_loop, len(_teams) - 1, first_state())
        expect("the last verdict", await asyncio.wrap_future(verdict), "approved")

    async def check(self, steps: int) -> None:
        stored = self.count_stored("SELECT count(*) FROM dbos.operation_outputs")
        expect("steps stored", stored, steps)
