"""playcall as a library, through its public names alone."""

import contextlib
import json
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

import playcall
from benchmarks.loops import TrioLoop
from benchmarks.sides.base import Side, Sink
from benchmarks.work import PROMPTS, ROUTES, TASK, Agents, Job, expect
from playcall.snapshot.opening import open_store
from playcall.snapshot.store import SessionStore
from playcall.testing import check_trace


def _playbook(start: str, states: dict[str, Any], **rest: Any) -> playcall.Playbook:
    states = {**states, "done": {"final": "success"}}
    document = {"schema": 1, "id": "loop", "start": start, "states": states, **rest}
    return playcall.loads(json.dumps(document))


def _player(role: str, **outcomes: dict[str, Any]) -> dict[str, Any]:
    return {
        "role": role,
        "prompt": PROMPTS[role].format(task="{{ task }}", findings="{{ findings }}"),
        "outcomes": {guard: {**rest, "next": ROUTES[guard]} for guard, rest in outcomes.items()},
    }


LOOP = _playbook(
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


class Playcall(Side):
    loop = TrioLoop

    def __init__(self, job: Job, folder: Path) -> None:
        super().__init__(job, folder)
        self.sink = Sink()
        self._store: SessionStore | None = None
        self._file: BinaryIO | None = None

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if self.job.durable:
                url = self.job.postgres and stack.enter_context(self.new_database())
                self._store = await stack.enter_async_context(open_store(url or self.database))
            if self.job.trace == "file":
                self._file = stack.enter_context((self.folder / "trace.jsonl").open("wb", 0))
            yield

    async def run(self, agents: Agents) -> None:
        # A session that is given its identity takes its lock, so that its writes are fenced.
        identity = playcall.Identity(str(uuid.uuid4()), LOOP.id) if self.job.postgres else None
        async with playcall.open_session(
            LOOP, self._ports(agents), store=self._store, identity=identity
        ) as session:
            result = await session.handle_boss_input(TASK)
        expect("success", result.success, True)

    async def shell(self, command: str) -> None:
        playbook = _playbook("script", {"script": {"run": command, "next": "done"}})
        async with playcall.open_session(playbook, playcall.Ports()) as session:
            await session.handle_boss_input("go")

    async def check(self, steps: int) -> None:
        if self.job.trace == "sink":
            self.sink.check(self.job, steps)
        if self._file:
            _check_whole([json.loads(line) for line in self.trace_lines()], steps)
        if self._store:
            sessions = await self._store.sessions(limit=None)
            traces = [await self._store.trace(session.session_id) for session in sessions]
            _check_whole([event for trace in traces for event in trace], steps)

    def _ports(self, agents: Agents) -> playcall.Ports:
        if self._file:
            return _Written(agents, self._file)
        return _Heard(agents, self.sink) if self.job.trace == "sink" else _Team(agents)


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


class _Heard(_Team):
    """Emissions go straight to the sink, as the floor's do."""

    def __init__(self, agents: Agents, sink: Sink) -> None:
        super().__init__(agents)
        self.emit_status = sink.emit_status
        self.emit_telemetry = sink.emit_telemetry


class _Written(_Team):
    """Each event is a line of JSON and a write of its own, as with Burr's tracker."""

    def __init__(self, agents: Agents, file: BinaryIO) -> None:
        super().__init__(agents)
        self._file = file

    async def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        if topic == "playbook.trace":
            self._file.write(msgspec.json.encode(payload) + b"\n")
