"""Run sessions for a long time through aborts, port faults, slow sinks and restores."""

import contextlib
import gc
import itertools
import json
import math
import random
import uuid
from pathlib import Path
from typing import Any

import psutil
import trio

import playcall
from benchmarks.stress.counters import Counts, count_leaks
from benchmarks.stress.team import Team, build

_STEP = {"prompt": "{{ round }} " + "Keep the change small, and test it. " * 25}
PLAYBOOK = build(
    {
        "pair": {
            "parallel": {role: {"role": role, **_STEP} for role in ("left", "right")},
            "next": "lead",
        },
        "lead": {
            "role": "lead",
            **_STEP,
            "adjudicate": "judge",
            "restart": {"attempts": 2, "backoff": 0.001},
            "outcomes": {
                "more": {"description": "Go on.", "fields": {"round": "Next"}, "next": "pair"},
                "check": {"description": "Ask.", "fields": {"round": "Next"}, "next": "confirm"},
                "last": {"description": "Stop.", "next": "done"},
            },
        },
        "confirm": {"ask": "Go on?", "outcomes": {"yes": {"next": "pair"}}},
    },
    context={"round": "1"},
    output="{{ round }}",
)
LANES = 60
WAVES = 10
MEMORY_SLACK_MIB = 8
"""What the allocator and SQLite's cache may add after the warm-up."""

_FAULT_RATE = 0.004
_RESTORE_RATE = 0.2
_WARM_WAVES = 3
_MOST_IDLE_TURNS = 200


class Injected(Exception):
    """A fault of ours, which playcall must hand back as it is."""


class Unreliable(Team):
    """Each call and each emission is a chance for something to go wrong."""

    def __init__(self, counts: Counts, chance: random.Random, rounds: float) -> None:
        super().__init__(counts)
        self.rounds = rounds
        self.abort, self.scope = playcall.Abort(), trio.CancelScope()
        self._chance = chance

    async def call_player(
        self, role: str, prompt: str, *, resume: str | None
    ) -> playcall.PlayerResult:
        await self._misbehave("port")
        # Past this checkpoint the call is not cancelled, so it must never be made again.
        await trio.lowlevel.checkpoint()
        if self._happens("agent errors"):
            return playcall.PlayerResult("error", error="overloaded")
        if self._happens("blank replies"):
            return playcall.PlayerResult("ok", "", resume_token=resume)
        self.counts.check(int(resume or 0) == self.effects.last[role], "a stale resume token")
        return await super().call_player(role, prompt, resume=resume)

    async def call_judge(self, prompt: str) -> str:
        await self._misbehave("port")
        await trio.lowlevel.checkpoint()
        if self._happens("bad verdicts"):
            return "Hard to say."
        done = int(prompt.rpartition("Did ")[2].split()[0])
        if done >= self.rounds:
            return '{"guard": "last"}'
        return json.dumps({"guard": "more" if done % 20 else "check", "round": str(done + 1)})

    async def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        await super().emit_telemetry(topic, payload)
        if "turnId" in payload:
            await self._misbehave("sink")

    def _happens(self, fault: str) -> bool:
        if happens := self._chance.random() < _FAULT_RATE:
            self.counts.faults[fault] += 1
        return happens

    async def _misbehave(self, who: str) -> None:
        if self._chance.random() >= _FAULT_RATE:
            return
        fault = self._chance.choice(["aborts", "cancellations", f"{who} errors", f"slow {who}s"])
        self.counts.faults[fault] += 1
        if fault == "aborts":
            self.abort.abort(Injected())
        elif fault == "cancellations":
            self.scope.deadline = trio.current_time() + self._chance.choice([0, 0.001, 0.01])
        elif fault.endswith("errors"):
            raise Injected
        else:
            await trio.sleep(self._chance.uniform(0, 0.02))


class Lane:
    """One session after another. Every third lane keeps its first for the whole soak."""

    def __init__(self, number: int, seed: int, counts: Counts, store: playcall.Store) -> None:
        self._chance = random.Random(f"{seed}/{number}")
        self._counts = counts
        self._store = store if number % 10 == 0 else None
        self._endless = number % 3 == 0
        # Without restores, whatever a session object gathers will show.
        self._restore_rate = _RESTORE_RATE if number % 2 == 0 else 0
        self._stack = contextlib.AsyncExitStack()
        self._keys = map(str, itertools.count())

    async def begin(self) -> None:
        rounds = math.inf if self._endless else self._chance.randint(1, 100)
        self._team = Unreliable(self._counts, self._chance, rounds)
        self._identity = playcall.Identity(str(uuid.uuid4()), PLAYBOOK.id)
        await self._open(None)

    async def run_until(self, steps: int) -> None:
        while self._counts.steps < steps:
            if await self._advance():
                await self._end()
                await self.begin()

    async def finish(self) -> None:
        self._team.rounds = 0
        while not await self._advance():
            pass
        await self._end()

    async def _open(self, snapshot: Any) -> None:
        opening = playcall.open_session(
            PLAYBOOK, self._team, identity=self._identity, snapshot=snapshot, store=self._store
        )
        self._session = await self._stack.enter_async_context(opening)

    async def _end(self) -> None:
        rounds = int(self._session.result.output)
        with contextlib.suppress(Injected):  # A sink's fault on a receipt is raised only now.
            await self._stack.aclose()
        self._team.pairs.close()
        self._team.effects.close(PLAYBOOK.roles, rounds)

    async def _advance(self) -> bool:
        """Take turns until the work moves on. Return whether it is over."""
        before = self._team.effects.last.total()
        for _ in range(_MOST_IDLE_TURNS):
            if self._session.result.outcome == "terminal":
                return True
            if self._team.effects.last.total() > before:
                return False
            if self._chance.random() < self._restore_rate:
                self._counts.faults["restores"] += 1
                snapshot = json.loads(json.dumps(self._session.park()))
                await self._stack.aclose()
                await self._open(None if self._store else snapshot)
            await self._turn()
        raise RuntimeError(f"a session is stuck: {self._session.describe()}")

    async def _turn(self) -> None:
        session, view = self._session, self._session.describe()
        abort = self._team.abort = playcall.Abort()
        self._team.scope = trio.CancelScope()
        with self._team.scope, contextlib.suppress(Injected, playcall.AdjudicationError):
            if view.pending_questions:
                await session.handle_boss_input("yes", question_id="confirm", abort=abort)
            elif view.actions:
                await session.apply(view.actions[0].id, next(self._keys), abort=abort)
            else:
                await session.handle_boss_input("go", abort=abort)


def soak(size: int, seed: int, folder: Path) -> Counts:
    counts = Counts()
    gauges = trio.run(_soak, size, seed, folder, counts)
    for name, first in gauges[_WARM_WAVES - 1].items():
        growth = max(each[name] for each in gauges[_WARM_WAVES:]) - first
        counts.figures |= {name: first, f"growth in {name}": growth}
        counts.check(growth <= (MEMORY_SLACK_MIB if "MiB" in name else 0), f"growth in {name}")
    counts.leaked = count_leaks(folder)
    return counts


async def _soak(size: int, seed: int, folder: Path, counts: Counts) -> list[dict[str, float]]:
    gauges = []
    async with playcall.open_store(folder / "sessions.db") as store:
        # From its first checkpoint on, SQLite keeps one more descriptor. This makes that one now.
        await store.reclaim()
        # A small soak has fewer lanes, or each would overshoot its share of a wave.
        lanes = [Lane(n, seed, counts, store) for n in range(min(LANES, size // 1000 + 2))]
        for lane in lanes:
            await lane.begin()
            counts.held += 1
        for wave in range(1, WAVES + 1):
            async with trio.open_nursery() as nursery:
                for lane in lanes:
                    nursery.start_soon(lane.run_until, size * wave // WAVES)
            gauges.append(_gauges())
        for lane in lanes:
            await lane.finish()
    return gauges


def _gauges() -> dict[str, float]:
    """Read between waves, when every session is open and none is in a boundary."""
    gc.collect()
    return {
        "resident MiB": psutil.Process().memory_info().rss / 2**20,
        "tasks": trio.lowlevel.current_statistics().tasks_living,
        "descriptors": psutil.Process().num_fds(),
    }
