"""playcall's fan-out: an `each` state of players, in a stored session."""

import contextlib
import json
from collections import Counter
from functools import partial
from pathlib import Path

import playcall
from benchmarks.fan_out import PROMPT, ItemAgents, measure, stored_kb
from benchmarks.interfaces import INTERFACES, Interface, result_of
from benchmarks.work import Job, expect


def _playbook(concurrency: int) -> playcall.Playbook:
    work = {"role": "coder", "prompt": PROMPT.format("{{ item }}"), "concurrency": concurrency}
    states = {
        "port": {"each": "options.files", **work, "into": "results", "next": "done"},
        "done": {"final": "success", "output": "{{ results }}"},
    }
    keys = {"schema": 1, "id": "port", "roles": ["coder"], "options": {"files": []}}
    return playcall.loads(json.dumps(keys | {"start": "port", "states": states}))


class _Team(playcall.Ports):
    def __init__(self, agents: ItemAgents) -> None:
        self._agents = agents

    async def call_player(
        self, role: str, prompt: str, *, resume: str | None
    ) -> playcall.PlayerResult:
        return playcall.PlayerResult("ok", await self._agents.play(prompt), "token")

    async def call_judge(self, prompt: str) -> str:
        return await self._agents.judge(prompt)


def fan_out(job: Job, folder: Path, interface: str) -> dict[str, float]:
    api = INTERFACES[interface]()
    return api.run(partial(_fan_out, job, folder, api)) | {
        "stored_kb": stored_kb(folder, job.count)
    }


async def _fan_out(job: Job, folder: Path, api: Interface) -> dict[str, float]:
    playbook, agents = _playbook(job.concurrency), ItemAgents(api.pause)
    identity = playcall.Identity.root(playbook.id)

    async def run(items: list[str]) -> list[str]:
        options = {"options": {"files": items}, "identity": identity, "store": store}
        async with contextlib.AsyncExitStack() as stack:
            session = await api.enter(
                stack, "open_session", playbook, api.ports(_Team(agents)), **options
            )
            result = await result_of(session.handle_boss_input("go"))
        return [it["output"] for it in result.output]

    async with contextlib.AsyncExitStack() as stack:
        store = await api.enter(stack, "open_store", folder / "sessions.db")
        figures = await measure(job.count, agents, run)
        stored = Counter(it["type"] for it in await result_of(store.trace(identity.session_id)))
    kinds = "item.finished", "player.call.finished", "judge.call.finished"
    expect("items and calls in the store", [stored[it] for it in kinds], [job.count] * 3)
    return figures
