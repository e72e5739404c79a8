"""Where a run stands: the whole changing state of the machine, as immutable data.

The mappings in it are replaced, never changed, so a checkpoint can tell what is new by identity.
"""

from collections.abc import Mapping
from typing import Literal, NewType, TypeAlias

import msgspec

from playcall.machine.playbook import Playbook
from playcall.machine.states import AWAIT_REPLY, DONE, FAILED, OPTIONS, READY, PlayerState
from playcall.ports.values import Asker, ErrorInfo, PendingCall, PendingQuestion
from playcall.ports.wire import Json, JsonObject

Phase: TypeAlias = Literal["ready", "busy", "calling", "suspended", "waiting", "failed", "done"]

StepKey = NewType("StepKey", str)
"""Tells a step from the other live ones, in events and in the position. See ``Step.key``."""


class Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Immutable data. A step copies a dozen: 0.16 µs each as a struct, and 3.7 µs with attrs."""


class ParkedChild(Record, frozen=True):
    """A nested playbook that parked, and the call that waits for it."""

    call_id: str
    playbook_id: str
    child_session_id: str
    text: str
    turn_id: int | None = None

    @property
    def call(self) -> PendingCall:
        return PendingCall(self.call_id, self.playbook_id, self.child_session_id)


class Step(Record, frozen=True):
    """One visit to a working state."""

    state_id: str
    number: int
    """Unique in the session. Work that failed gets a new one; work that was cut short keeps it."""
    attempt: int = 1
    directive: str | None = None
    """What the Boss said in jumping here."""
    question: str | None = None
    answer: str | None = None
    reply: str | None = None
    """Finished work that is still to be judged."""
    child: ParkedChild | None = None
    staged: Mapping[str, Json] | None = None
    """A finished branch's fields, which wait for the join."""
    not_before: float | None = None
    """Seconds since the epoch. While this is set the step only waits, with no work in flight."""
    baseline: Json = None
    """The worktree before work that Git has not accepted yet. The machine only carries it."""
    breach: str | None = None
    """What Git found wrong with the step's first reply."""
    disputed: bool = False
    """Whether the Boss must look before it runs again, even if it is ``idempotent``."""
    item: int | None = None
    """Which of its state's steps this is, if the state has many at once."""
    first_number: int | None = None
    """The number that it began with, once a failure has given it another."""

    @property
    def key(self) -> StepKey:
        """Its state's id, or ``port[3]`` for an item. Unlike ``number``, it outlasts a failure."""
        if self.item is None:  # On every step's path, where a call of `StepKey` would show.
            return self.state_id  # type: ignore[return-value]
        return StepKey(f"{self.state_id}[{self.item}]")

    @property
    def waiting(self) -> bool:
        return self.question is not None and self.answer is None

    @property
    def runnable(self) -> bool:
        return self.staged is None and not self.waiting


class Position(Record, frozen=True):
    """Where a run stands, and all that it has finished."""

    at: str
    """A state of the playbook, also while the run is failed or waiting."""
    phase: Phase
    steps: Mapping[StepKey, Step]
    """The one step of ``at`` or, if it has forked, those that run side by side, in join order."""
    context: Mapping[str, Json]
    visits: Mapping[str, int]
    serial: int
    """The last step number given out."""
    error: ErrorInfo | None = None

    @property
    def running(self) -> bool:
        return self.phase in ("busy", "calling")

    @property
    def step(self) -> Step:
        """The step of a state that has not forked."""
        return self.steps[StepKey(self.at)]

    @property
    def forked(self) -> bool:
        return bool(self.steps) and self.at not in self.steps


def initial(playbook: Playbook, options: Mapping[str, Json]) -> Position:
    return Position(READY, "ready", {}, {**playbook.context, OPTIONS: options}, {}, 0)


_TAGS = {
    "ready": "playbook.parked",
    "busy": "playbook.busy",
    "calling": "playbook.suspended",
    "suspended": "playbook.suspended",
    "waiting": "playbook.parked",
    "failed": "playbook.parked",
}


def descriptor(position: Position) -> JsonObject:
    """Return a new state descriptor, in wire form."""
    at, phase, steps = position.at, position.phase, position.steps
    if phase == "failed":
        at = FAILED
    elif steps and at not in steps:
        return _parallel_descriptor(position)
    elif phase == "waiting":
        at = AWAIT_REPLY
    return {
        "value": at,
        "activeStateIds": [at],
        "tags": [] if phase == "done" else [_TAGS[phase]],
        "status": "done" if phase == "done" else "active",
        "quiescent": phase != "busy" and phase != "calling",
        "stateId": at,
    }


def _parallel_descriptor(position: Position) -> JsonObject:
    branches = {
        key: DONE if step.staged is not None else AWAIT_REPLY if step.waiting else step.state_id
        for key, step in position.steps.items()
    }
    active = sorted({step.state_id for step in position.steps.values() if step.staged is None})
    tags = {_TAGS[position.phase]}
    if AWAIT_REPLY in branches.values():
        tags.add(_TAGS["waiting"])
    described: JsonObject = {
        "value": {position.at: branches},
        "activeStateIds": [position.at, *active],
        "tags": sorted(tags),
        "status": "active",
        "quiescent": not position.running,
    }
    if not active:
        described["stateId"] = position.at
    return described


def pending_questions(playbook: Playbook, position: Position) -> list[PendingQuestion]:
    pending = []
    for step in position.steps.values():
        if step.question is not None and step.answer is None and position.phase != "failed":
            state = playbook.working[step.state_id]
            asker = Asker("role", state.role) if type(state) is PlayerState else Asker("captain")
            pending.append(PendingQuestion(step.key, asker, step.question, state.source_item))
    return pending


def pending_child(position: Position) -> ParkedChild | None:
    return position.step.child if position.phase == "suspended" else None
