"""The work that every side does: a coder and a reviewer take turns until the review approves.

The texts are in work.json, which the Node side reads too. This module also runs in the peers'
environment, so it imports only the standard library.
"""

import base64
import json
import random
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_TEXTS = json.loads(Path(__file__).with_name("work.json").read_text())
TASK: str = _TEXTS["task"]
PROMPTS: dict[str, str] = _TEXTS["prompts"]
REPLY: str = _TEXTS["reply"]
BRIEF: str = _TEXTS["brief"]
FINDINGS: str = _TEXTS["findings"]
COMMAND: str = _TEXTS["command"]

ROUTES = {"ready": "reviewer", "stuck": "gave_up", "changes": "coder", "approved": "done"}
EMISSIONS_PER_STEP = 10
TRIALS_AT_ONCE = 32
POSTGRES_VARIABLE = "BENCH_POSTGRES"
"""Holds the URL of the server that the runner started."""

_READY = json.dumps({"guard": "ready"})
_CHANGES = json.dumps({"guard": "changes", "findings": FINDINGS})
_APPROVED = json.dumps({"guard": "approved"})


class WrongResult(Exception):
    """A side did not do the work, so its figure means nothing."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: expected {wanted!r}, found {found!r}")


@dataclass(frozen=True)
class Job:
    """One workload at one size."""

    workload: str
    count: int = 1
    """How many sessions, or trials."""
    steps: int = 2
    trace: Literal["none", "sink", "file"] = "none"
    durable: bool = False
    workers: int = 1
    postgres: bool = False
    """Whether durable steps go to Postgres, not SQLite."""
    hosted: bool = False
    """Whether playcall's steps go through the host layer, as a run."""
    task_kb: int = 0
    """If set, the task is this much text that does not compress."""
    concurrency: int = 100
    """How many items of playcall's fan-out run at once."""

    def task(self) -> str:
        if not self.task_kb:
            return TASK
        size = self.task_kb * 1024
        return base64.b64encode(random.Random(0).randbytes(size)).decode()[:size]


class Agents:
    """One session's fake players and judge. They approve at the last of ``steps`` steps.

    Each call awaits ``pause`` once. A call that never reached the event loop would let a
    framework run its "concurrent" sessions one after another.
    """

    __slots__ = ("_judged", "_last", "_pause", "_played", "_steps", "task")

    def __init__(self, steps: int, pause: Callable[[], Awaitable[None]], task: str = TASK) -> None:
        self._steps, self._pause, self.task = steps, pause, task
        self._played = self._judged = 0
        self._last: tuple[str, str, str | None] | None = None

    async def play(self, role: str, prompt: str, resume: str | None) -> tuple[str, str]:
        """Return a reply, and the token of the role's conversation."""
        await self._pause()
        self._played += 1
        self._last = role, prompt, resume
        return REPLY, role

    async def judge(self, prompt: str) -> str:
        await self._pause()
        if not prompt.endswith(REPLY):
            raise WrongResult("the judge was not shown the reply")
        self._judged += 1
        if self._judged % 2:
            return _READY
        return _CHANGES if self._judged < self._steps else _APPROVED

    def check(self) -> None:
        expect("player and judge calls", (self._played, self._judged), (self._steps, self._steps))
        findings, resume = (FINDINGS, "reviewer") if self._steps > 2 else ("", None)
        prompt = PROMPTS["reviewer"].format(task=self.task, findings=findings)
        expect("the last call", self._last, ("reviewer", prompt, resume))


def first_state(task: str = TASK) -> dict[str, Any]:
    return {"task": task, "findings": "", "guard": "", "coder": None, "reviewer": None}


async def take_step(agents: Agents, role: str, state: Any) -> dict[str, Any]:
    """Do one step for a framework that leaves its inside to the user. Return what changed."""
    prompt = PROMPTS[role].format(task=state["task"], findings=state["findings"])
    reply, token = await agents.play(role, prompt, state[role])
    return {role: token, **json.loads(await agents.judge(BRIEF + reply))}


def without_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits for no event loop, so that plain code can use the same fakes."""
    try:
        while True:
            work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result


def trial_prompt(role: str, task: str) -> str:
    """A trial of the harnesses is one call to the coder, and then one to the reviewer."""
    return PROMPTS[role].format(task=task, findings="")
