"""Count the model calls of the built-in playbooks, by running each in a Git repository."""

import subprocess
from pathlib import Path
from typing import Any

import trio

from benchmarks.work import PROMPTS, TASK, Job, expect
from playcall import host
from playcall.agents.spec import AgentSpec

_STAND_IN = str(Path(__file__).with_name("stand_in.sh"))


class _Tally(host.Observer):
    """Calls are those that reach an agent, judges too. Steps are counted from the trace."""

    def __init__(self) -> None:
        self.calls = self.steps = 0
        self._agent_states: set[tuple[str, str]] = set()

    async def call_started(self, call: host.AgentCall) -> None:
        self.calls += 1

    async def telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        if topic != "playbook.trace":
            return
        session, kind, details = payload["sessionId"], payload["type"], payload["payload"]
        if kind in ("player.call.started", "captain.call.started"):
            self._agent_states.add((session, details["stateId"]))
        elif kind == "fsm.transition" and details["event"]["type"] == "outcome":
            self.steps += (session, details["event"]["stateId"]) in self._agent_states


def calls(job: Job, folder: Path) -> dict[str, float]:
    tally = _Tally()
    for name in ("code", "review", "decide"):
        subprocess.run(["git", "init", "--quiet", folder / name], check=True)
        trio.run(_run, name, folder / name, tally)
    return {"calls": tally.calls / tally.steps}


async def _run(name: str, repository: Path, tally: _Tally) -> None:
    players = {
        role: AgentSpec(adapter="command", command=("sh", _STAND_IN, role)) for role in PROMPTS
    }
    plan = host.prepare(name, players=players, captain=players["reviewer"], cwd=repository)
    async with host.open_run(plan, host.Settings(observer=tally)) as run:
        report = await run.start(TASK)
    expect(f"the end of {name} ({report.error})", report.status, "succeeded")
