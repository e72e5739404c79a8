"""playcall's fan-out: an `each` state of players, in a stored session."""

import json
from collections import Counter
from pathlib import Path

import trio

import playcall
from benchmarks.fan_out import CONCURRENCY, PROMPT, ItemAgents, measure, stored_kb
from benchmarks.work import Job, expect

_WORK = {"role": "coder", "prompt": PROMPT.format("{{ item }}"), "concurrency": CONCURRENCY}
_PLAYBOOK = {
    "schema": 1,
    "id": "port",
    "roles": ["coder"],
    "options": {"files": []},
    "start": "port",
    "states": {
        "port": {"each": "options.files", **_WORK, "into": "results", "next": "done"},
        "done": {"final": "success", "output": "{{ results }}"},
    },
}


class _Team(playcall.Ports):
    def __init__(self, agents: ItemAgents) -> None:
        self._agents = agents

    async def call_player(
        self, role: str, prompt: str, *, resume: str | None
    ) -> playcall.PlayerResult:
        return playcall.PlayerResult("ok", await self._agents.play(prompt), "token")

    async def call_judge(self, prompt: str) -> str:
        return await self._agents.judge(prompt)


def fan_out(job: Job, folder: Path) -> dict[str, float]:
    return trio.run(_fan_out, job, folder) | {"stored_kb": stored_kb(folder, job.count)}


async def _fan_out(job: Job, folder: Path) -> dict[str, float]:
    playbook, agents = playcall.loads(json.dumps(_PLAYBOOK)), ItemAgents(trio.lowlevel.checkpoint)
    identity = playcall.Identity.root(playbook.id)

    async def run(items: list[str]) -> list[str]:
        async with playcall.open_session(
            playbook, _Team(agents), options={"files": items}, identity=identity, store=store
        ) as session:
            result = await session.handle_boss_input("go")
        return [it["output"] for it in result.output]

    async with playcall.open_store(folder / "sessions.db") as store:
        figures = await measure(job.count, agents, run)
        stored: Counter[str] = Counter()
        async for _, events in store.trace_pages(identity.session_id):
            stored.update(event["type"] for event in events)
    kinds = "item.finished", "player.call.finished", "judge.call.finished"
    expect("items and calls in the store", [stored[it] for it in kinds], [job.count] * 3)
    return figures
