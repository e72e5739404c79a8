"""The floor: the loop written out on bare Trio, with a task per call and playcall's emissions.

It has no machine, checks nothing and cannot be restored. The finishing task starts the next in
one nursery, which is the cheapest way to give each call a task.
"""

import contextlib
import json
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import trio

from benchmarks.loops import TrioLoop
from benchmarks.sides.base import DURABLE, Side, Sink
from benchmarks.work import BRIEF, PROMPTS, ROUTES, Agents, Job, expect, first_state


class Floor(Side):
    loop = TrioLoop

    def __init__(self, job: Job, folder: Path) -> None:
        super().__init__(job, folder)
        self.sink = Sink()
        self._log: _GroupCommit | None = None

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        if not self.job.durable:
            yield
            return
        with contextlib.closing(sqlite3.connect(self.database, check_same_thread=False)) as db:
            db.executescript(f"{DURABLE} CREATE TABLE steps (session, state);")
            self._log = _GroupCommit(db)
            yield

    async def run(self, agents: Agents) -> None:
        async with trio.open_nursery() as nursery:
            session = _Session(agents, self.sink, self._log, nursery)
            nursery.start_soon(session.play, "coder")
        expect("the last verdict", session.state["guard"], "approved")

    async def shell(self, command: str) -> None:
        await trio.run_process(command, shell=True)

    async def check(self, steps: int) -> None:
        self.sink.check(self.job, steps)
        if self.job.durable:
            expect("steps stored", self.count_stored("SELECT count(*) FROM steps"), steps)


class _GroupCommit:
    """The first writer of a batch commits it, in a thread, for all who joined meanwhile."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._disk = trio.Lock()
        self._rows: list[tuple[str, str]] = []
        self._committed = trio.Event()

    async def write(self, session_id: str, state: str) -> None:
        rows, committed = self._rows, self._committed
        rows.append((session_id, state))
        if len(rows) > 1:
            await committed.wait()
            return
        async with self._disk:
            self._rows, self._committed = [], trio.Event()
            await trio.to_thread.run_sync(self._commit, rows)
        committed.set()

    def _commit(self, rows: list[tuple[str, str]]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO steps VALUES (?, ?)", rows)


class _Session:
    __slots__ = ("_agents", "_calls", "_id", "_log", "_nursery", "_sequence", "_sink", "state")

    def __init__(
        self, agents: Agents, sink: Sink, log: _GroupCommit | None, nursery: trio.Nursery
    ) -> None:
        self._agents, self._sink, self._log, self._nursery = agents, sink, log, nursery
        self._id = str(uuid.uuid4())
        self._sequence = self._calls = 0
        self.state = first_state(agents.task)

    async def play(self, role: str) -> None:
        state = self.state
        await self._status(role, role)
        prompt = PROMPTS[role].format(task=state["task"], findings=state["findings"])
        self._calls += 1
        call = f"player-{self._calls}"
        details = {"stateId": role, "roleId": role, "resume": state[role], "prompt": prompt}
        await self._trace("player.call.started", details, call)
        finish = {**details, "status": "aborted"}
        try:
            reply, state[role] = await self._agents.play(role, prompt, state[role])
            finish.update(status="ok", finalText=reply, resumeToken=state[role])
        finally:
            await self._trace("player.call.finished", finish, call)
        self._nursery.start_soon(self._judge, role, reply)

    async def _judge(self, role: str, reply: str) -> None:
        call = f"judge-{self._calls}"
        details = {"stateId": role, "purpose": "adjudication", "prompt": BRIEF + reply}
        await self._trace("judge.call.started", details, call)
        finish = {**details, "status": "aborted"}
        try:
            answer = await self._agents.judge(details["prompt"])
            finish.update(status="ok", reply=answer)
        finally:
            await self._trace("judge.call.finished", finish, call)

        verdict = json.loads(answer)
        self.state.update(verdict)
        target = ROUTES[verdict["guard"]]
        if self._log:
            await self._log.write(self._id, json.dumps(self.state))
        transition = {"from": role, "to": target, "event": verdict}
        await self._trace("fsm.transition", transition)
        await self._sink.emit_telemetry("playbook.fsm.state", transition.copy())
        await self._status(target, verdict["guard"])
        if target in PROMPTS:
            self._nursery.start_soon(self.play, target)
        else:
            await self._status(target, target)

    async def _status(self, state_id: str, message: str) -> None:
        await self._trace("status.emitted", {"stateId": state_id, "message": message})
        await self._sink.emit_status(message, None)

    def _trace(self, kind: str, payload: dict[str, Any], call: str | None = None) -> Any:
        self._sequence += 1
        event = {
            "schemaVersion": 3,
            "sessionId": self._id,
            "playbookId": "loop",
            "rootSessionId": self._id,
            "depth": 0,
            "turnId": 1,
            "sequence": self._sequence,
            "timestamp": time.time_ns() // 1_000_000,
            "type": kind,
            "payload": payload,
        }
        if call:
            event["callId"] = call
        return self._sink.emit_telemetry("playbook.trace", event)
