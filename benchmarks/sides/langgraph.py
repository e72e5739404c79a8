"""LangGraph: one compiled graph of async nodes. It is never asked for a trace."""

import contextlib
import uuid
from collections.abc import AsyncIterator
from typing import Any, TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.loops import AsyncioLoop
from benchmarks.sides.base import DURABLE, Side, asyncio_shell
from benchmarks.work import PROMPTS, ROUTES, Agents, expect, first_state, take_step

_CONNECTIONS = 20
"""Faster than 4, 10 or 50, and than one connection with or without a pipeline."""


class State(TypedDict):
    task: str
    findings: str
    guard: str
    coder: str | None
    reviewer: str | None


def _player(role: str) -> Any:
    # Routing by Command costs less than a conditional edge, which is a runnable of its own.
    async def node(state: State, runtime: Runtime[Agents]) -> Command:
        update = await take_step(runtime.context, role, state)
        target = ROUTES[update["guard"]]
        return Command(update=update, goto=target if target in PROMPTS else END)

    return node


class LangGraph(Side):
    loop = AsyncioLoop

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        builder = StateGraph(State, context_schema=Agents).add_edge(START, "coder")
        for role in PROMPTS:
            builder.add_node(role, _player(role))
        if not self.job.durable:
            self._graph = builder.compile()
            yield
            return
        async with self._postgres() if self.job.postgres else self._sqlite() as saver:
            await saver.setup()
            self._graph = builder.compile(checkpointer=saver)
            yield

    @contextlib.asynccontextmanager
    async def _sqlite(self) -> AsyncIterator[AsyncSqliteSaver]:
        async with AsyncSqliteSaver.from_conn_string(str(self.database)) as saver:
            await saver.conn.executescript(DURABLE)
            yield saver

    @contextlib.asynccontextmanager
    async def _postgres(self) -> AsyncIterator[AsyncPostgresSaver]:
        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        with self.new_database() as url:
            pool = AsyncConnectionPool(url, min_size=_CONNECTIONS, kwargs=options, open=False)
            async with pool:
                await pool.wait()
                yield AsyncPostgresSaver(pool)

    async def run(self, agents: Agents) -> None:
        config: dict[str, Any] = {"recursion_limit": self.job.steps + 1}
        durability = None
        if self.job.durable:
            config["configurable"] = {"thread_id": str(uuid.uuid4())}
            durability = "sync"  # By default the next step starts before the last one is saved.
        state = await self._graph.ainvoke(
            first_state(agents.task), config, context=agents, durability=durability
        )
        expect("the last verdict", state["guard"], "approved")

    async def shell(self, command: str) -> None:
        async def script(state: State) -> None:
            await asyncio_shell(command)

        graph = StateGraph(State).add_node(script).add_edge(START, "script").compile()
        await graph.ainvoke(first_state())

    async def check(self, steps: int) -> None:
        if self.job.durable:
            before_the_first_step = 2 * self.job.count
            stored = self.count_stored("SELECT count(*) FROM checkpoints")
            expect("steps stored", stored - before_the_first_step, steps)
