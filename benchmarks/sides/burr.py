"""Burr: one shared graph of async actions, and an application for each session."""

import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar
from pathlib import Path

from burr.core import ApplicationBuilder, Result, State, action, when
from burr.core.graph import GraphBuilder
from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister
from burr.tracking import LocalTrackingClient

from benchmarks.loops import AsyncioLoop
from benchmarks.sides.base import DURABLE, Side, asyncio_shell
from benchmarks.work import ROUTES, Agents, Job, expect, first_state, take_step

# As an input of the actions, the agents would be written to the tracker's log at every step.
_agents: ContextVar[Agents] = ContextVar("agents")


@action(reads=["task", "findings", "coder"], writes=["coder", "guard"])
async def coder(state: State) -> State:
    return state.update(**await take_step(_agents.get(), "coder", state))


@action(reads=["task", "findings", "reviewer"], writes=["reviewer", "guard", "findings"])
async def reviewer(state: State) -> State:
    return state.update(**await take_step(_agents.get(), "reviewer", state))


@action(reads=["command"], writes=[])
async def script(state: State) -> State:
    await asyncio_shell(state["command"])
    return state


GRAPH = (
    GraphBuilder()
    .with_actions(coder=coder, reviewer=reviewer, done=Result("guard"), gave_up=Result("guard"))
    .with_transitions(
        *(("coder", ROUTES[guard], when(guard=guard)) for guard in ("ready", "stuck")),
        *(("reviewer", ROUTES[guard], when(guard=guard)) for guard in ("changes", "approved")),
    )
    .build()
)


class Burr(Side):
    loop = AsyncioLoop

    def __init__(self, job: Job, folder: Path) -> None:
        super().__init__(job, folder)
        self._persister: AsyncSQLitePersister | None = None

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        if not self.job.durable:
            yield
            return
        # Sessions on this one connection share commits, so it beats the blocking persister.
        async with AsyncSQLitePersister.from_values(str(self.database)) as self._persister:
            await self._persister.connection.executescript(DURABLE)
            await self._persister.initialize()
            yield

    async def run(self, agents: Agents) -> None:
        _agents.set(agents)
        builder = ApplicationBuilder().with_graph(GRAPH).with_entrypoint("coder")
        builder = builder.with_state(**first_state(agents.task))
        if self.job.trace != "none":
            builder = builder.with_tracker(LocalTrackingClient("loop", str(self.folder)))
        if self._persister:
            builder = builder.with_state_persister(self._persister)
        application = await builder.abuild()
        _, _, state = await application.arun(halt_before=["done", "gave_up"])
        expect("the last verdict", state["guard"], "approved")

    async def shell(self, command: str) -> None:
        builder = ApplicationBuilder().with_actions(script=script).with_transitions()
        application = builder.with_entrypoint("script").with_state(command=command).build()
        await application.arun(halt_after=["script"])

    async def check(self, steps: int) -> None:
        if self.job.trace != "none":
            expect(
                "steps tracked", sum(b'"end_entry"' in line for line in self.trace_lines()), steps
            )
        if self.job.durable:
            expect("steps stored", self.count_stored("SELECT count(*) FROM burr_state"), steps)
