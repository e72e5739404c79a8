"""The ports that the scenarios inside one process start from."""

import json
from typing import Any

import playcall
from benchmarks.documents import MARKER, Document, playbook
from benchmarks.stress.counters import Counts, Effects, Pairs


def build(states: Document, **rest: Any) -> playcall.Playbook:
    return playcall.loads(json.dumps(playbook("stress", states, **rest)))


class Team(playcall.Ports):
    """One session's players and sink. A prompt begins with the number of its step."""

    def __init__(self, counts: Counts) -> None:
        self.counts = counts
        self.pairs = Pairs(counts)
        self.effects = Effects(counts)

    async def call_player(
        self, role: str, prompt: str, *, resume: str | None
    ) -> playcall.PlayerResult:
        step = prompt.split(maxsplit=1)[0]
        self.effects.add(role, int(step))
        return playcall.PlayerResult("ok", f"Did {step}\n{MARKER}", resume_token=step)

    async def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        if topic == "playbook.trace":
            self.pairs.add(payload)
