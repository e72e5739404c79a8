"""playcall as a library, through its public names alone."""

import contextlib
import json
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

import playcall
from benchmarks.interfaces import INTERFACES, result_of
from benchmarks.sides.base import Side, Sink
from benchmarks.work import PROMPTS, ROUTES, Agents, Job, expect, without_loop
from playcall.testing import check_trace


def _source(start: str, states: dict[str, Any], **rest: Any) -> str:
    states = {**states, "done": {"final": "success"}}
    return json.dumps({"schema": 1, "id": "loop", "start": start, "states": states, **rest})


def _player(role: str, **outcomes: dict[str, Any]) -> dict[str, Any]:
    return {
        "role": role,
        "prompt": PROMPTS[role].format(task="{{ task }}", findings="{{ findings }}"),
        "outcomes": {guard: {**rest, "next": ROUTES[guard]} for guard, rest in outcomes.items()},
    }


SOURCE = _source(
    "coder",
    {
        "coder": _player(
            "coder",
            ready={"description": "The coder has committed a change."},
            stuck={"description": "The coder cannot go on."},
        ),
        "reviewer": _player(
            "reviewer",
            approved={"description": "The reviewer has no findings."},
            changes={"description": "More is needed.", "fields": {"findings": "What must change"}},
        ),
        "gave_up": {"final": "failure"},
    },
    roles=list(PROMPTS),
    input="task",
    context={"findings": ""},
)
LOOP = playcall.loads(SOURCE)


class Playcall(Side):
    def __init__(self, job: Job, folder: Path, interface: str = "playcall") -> None:
        super().__init__(job, folder)
        self.api = self.loop = INTERFACES[interface]()
        self.sink = _PlainSink() if self.api.is_plain else Sink()
        self.store: Any = None
        self._file: BinaryIO | None = None

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if self.job.durable:
                url = self.job.postgres and stack.enter_context(self.new_database())
                self.store = await self.api.enter(stack, "open_store", url or self.database)
            if self.job.trace == "file":
                self._file = stack.enter_context((self.folder / "trace.jsonl").open("wb", 0))
            yield

    async def run(self, agents: Agents) -> None:
        # A session that is given its identity takes its lock, so that its writes are fenced.
        identity = playcall.Identity(str(uuid.uuid4()), LOOP.id) if self.job.postgres else None
        ports = self._ports(agents)
        if self.api.is_plain:
            with self.api.sessions.open_session(
                LOOP, ports, store=self.store, identity=identity
            ) as session:
                result = session.handle_boss_input(agents.task, abort=self.api.abort)
        else:
            async with self.api.sessions.open_session(
                LOOP, ports, store=self.store, identity=identity
            ) as session:
                result = await session.handle_boss_input(agents.task)
        expect("success", bool(result.success), self.job.workload != "live")

    async def shell(self, command: str) -> None:
        playbook = playcall.loads(_source("script", {"script": {"run": command, "next": "done"}}))
        async with playcall.open_session(playbook, playcall.Ports()) as session:
            await session.handle_boss_input("go")

    async def check(self, steps: int) -> None:
        if self.job.trace == "sink":
            self.sink.check(self.job, steps)
        if self._file:
            _check_whole([json.loads(line) for line in self.trace_lines()], steps)
        if self.store:
            sessions = await result_of(self.store.sessions(limit=None))
            traces = [await result_of(self.store.trace(it.session_id)) for it in sessions]
            _check_whole([event for trace in traces for event in trace], steps)

    def _ports(self, agents: Agents) -> Any:
        if self._file:
            return _Written(agents, self._file)
        team = self.api.ports(_Team(agents))
        if self.job.trace == "sink":  # Emissions go straight to the sink, as the floor's do.
            team.emit_status, team.emit_telemetry = self.sink.emit_status, self.sink.emit_telemetry
        return team


def _check_whole(events: list[Any], steps: int) -> None:
    check_trace(events)
    expect("steps traced", sum(event["type"] == "judge.call.finished" for event in events), steps)


class _Team(playcall.Ports):
    def __init__(self, agents: Agents) -> None:
        self._agents = agents

    async def call_player(
        self, role: str, prompt: str, *, resume: str | None
    ) -> playcall.PlayerResult:
        reply, token = await self._agents.play(role, prompt, resume)
        return playcall.PlayerResult("ok", reply, token)

    async def call_judge(self, prompt: str) -> str:
        return await self._agents.judge(prompt)


class _PlainSink(Sink):
    """Through `playcall.sync`, an ``async def`` would be run by the engine, and never cross."""

    def emit_status(self, message: str, data: Any) -> None:
        without_loop(super().emit_status(message, data))

    def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        without_loop(super().emit_telemetry(topic, payload))


class _Written(_Team):
    """Each event is a line of JSON and a write of its own, as with Burr's tracker."""

    def __init__(self, agents: Agents, file: BinaryIO) -> None:
        super().__init__(agents)
        self._file = file

    async def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        if topic == "playbook.trace":
            self._file.write(msgspec.json.encode(payload) + b"\n")
