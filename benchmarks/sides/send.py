"""LangGraph's fan-out: a `Send` for each item, and a reducer that gathers the results."""

import asyncio
import json
import operator
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.fan_out import PROMPT, ItemAgents, measure, stored_kb
from benchmarks.loops import AsyncioLoop
from benchmarks.sides.base import DURABLE
from benchmarks.work import BRIEF, Job, expect


class State(TypedDict):
    files: list[str]
    results: Annotated[list[dict[str, str]], operator.add]


class Item(TypedDict):
    file: str


def fan_out(job: Job, folder: Path) -> dict[str, float]:
    return asyncio.run(_fan_out(job, folder)) | {"stored_kb": stored_kb(folder, job.count)}


async def _fan_out(job: Job, folder: Path) -> dict[str, float]:
    agents = ItemAgents(AsyncioLoop.pause)

    async def port(item: Item) -> dict[str, Any]:
        reply = await agents.play(PROMPT.format(item["file"]))
        verdict = json.loads(await agents.judge(BRIEF + reply))
        return {"results": [{"item": item["file"], "status": verdict["guard"], "output": reply}]}

    async def run(items: list[str]) -> list[str]:
        config = {"configurable": {"thread_id": "port"}}  # `max_concurrency` would slow it.
        state = await graph.ainvoke({"files": items, "results": []}, config, durability="sync")
        return [it["output"] for it in state["results"]]

    builder = StateGraph(State).add_node(port)
    builder.add_conditional_edges(
        START, lambda it: [Send("port", {"file": f}) for f in it["files"]]
    )
    async with AsyncSqliteSaver.from_conn_string(str(folder / "sessions.db")) as saver:
        await saver.conn.executescript(DURABLE)
        await saver.setup()
        graph = builder.compile(checkpointer=saver)
        figures = await measure(job.count, agents, run)
        query = "SELECT count(*) FROM writes WHERE channel = 'results'"
        ((writes,),) = await saver.conn.execute_fetchall(query)
    expect("items in the store", writes - 1, job.count)  # The input is a write too.
    return figures
