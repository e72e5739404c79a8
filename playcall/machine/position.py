"""Where a run stands: the whole changing state of the machine, as immutable data.

The mappings in it are replaced, never changed, so a checkpoint can tell what is new by identity.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NewType, TypeAlias

import msgspec

from playcall.machine.playbook import Playbook
from playcall.machine.states import (
    AWAIT_REPLY,
    DONE,
    EXIT_STATUS,
    FAILED,
    OPTIONS,
    READY,
    VISITS,
    PlayerState,
)
from playcall.ports.values import Asker, ErrorInfo, PendingCall, PendingQuestion
from playcall.ports.wire import Json, JsonObject

Phase: TypeAlias = Literal[
    "ready", "busy", "calling", "suspended", "waiting", "sleeping", "failed", "done"
]

StepKey = NewType("StepKey", str)
"""Tells a step from the other live ones, in events and in the position. See ``Step.key``."""


class Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Immutable data. A step copies a dozen: 0.16 µs each as a struct, and 3.7 µs with attrs.

    Nothing in one may refer back to it, as the garbage collector does not look inside.
    """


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
    """Its item's place in the list of an `each` state, from 0."""
    tokens: Mapping[str, str] = {}
    """An item's own conversations, by role."""
    notes: Mapping[str, Json] = {}
    """What the runtime keeps about an item, such as its branch. The machine only carries it."""
    finished: Mapping[str, Json] | None = None
    """The ``output`` of an item whose work is done, and is still to land."""
    first_number: int | None = None
    """The number that it began with, once a failure has given it another."""
    deadline: float | None = None
    """When a ``wait`` ends or a question lapses, in seconds since the epoch."""

    @property
    def key(self) -> StepKey:
        """Its state's id, or ``port[3]`` for an item. Unlike ``number``, it outlasts a failure."""
        if self.item is None:  # On every step's path, where a call of `StepKey` would show.
            return self.state_id  # type: ignore[return-value]
        return item_key(self.state_id, self.item)

    @property
    def waiting(self) -> bool:
        return self.question is not None and self.answer is None

    @property
    def runnable(self) -> bool:
        return self.staged is None and self.child is None and not self.waiting


def item_key(state_id: str, index: int) -> StepKey:
    return StepKey(f"{state_id}[{index}]")


class Item(Record, frozen=True):
    """An item that has left the window: it has ended, or it waits."""

    index: int
    status: Literal["succeeded", "failed", "waiting"]
    output: Json = None
    error: ErrorInfo | None = None
    step: Step | None = None
    """What it would go on from. One that succeeded has only its ``notes`` left."""
    notes: Mapping[str, Json] = {}
    round: int = 0
    """The `FanOut.round` in which it failed."""

    def ended(self, current_round: int) -> bool:
        if self.status == "failed":
            return self.round == current_round
        return self.status == "succeeded"


class ItemLog:
    """The last word on each item. It acts as if immutable, though `plus` copies nothing.

    A log and those that grow from it share one list, and each knows how much of that is its own.
    """

    __slots__ = ("_entries", "_latest", "_length")

    def __init__(self, entries: Iterable[Item] = ()) -> None:
        self._entries = list(entries)
        self._latest = {item.index: item for item in self._entries}
        self._length = len(self._entries)

    def plus(self, item: Item) -> "ItemLog":
        self._own_the_end()
        self._entries.append(item)
        self._latest[item.index] = item
        grown = object.__new__(ItemLog)
        grown._entries, grown._latest, grown._length = self._entries, self._latest, self._length + 1
        return grown

    def get(self, index: int) -> Item | None:
        self._own_the_end()
        return self._latest.get(index)

    def since(self, earlier: "ItemLog") -> Sequence[Item]:
        """What was added to a log that this one has grown from, and perhaps more."""
        start = earlier._length if earlier._entries is self._entries else 0
        return self._entries[start : self._length]

    def __iter__(self) -> Iterator[Item]:
        self._own_the_end()
        return iter([self._latest[index] for index in sorted(self._latest)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ItemLog) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def _own_the_end(self) -> None:
        if self._length < len(self._entries):  # Only a dry run goes back to an earlier position.
            ItemLog.__init__(self, self._entries[: self._length])


class FanOut(Record, frozen=True):
    """One visit to an `each` state, but for the items at work, which are the position's steps."""

    number: int
    """Unique in the session."""
    values: Sequence[Json]
    items: ItemLog
    directive: str | None = None
    started: int = 0
    """How many of the values have been admitted."""
    round: int = 0
    """Goes up when the state fails, so that a resume runs the failed items once more."""
    waiting: int = 0
    succeeded: int = 0
    failed: int = 0
    landing: int = 0
    """The live steps that hold no place in the window."""
    window: int = 0
    queue: Sequence[Step] = ()
    """Items that go on before any new one. It follows from the log, so it is not stored."""
    dequeued: int = 0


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
    fan: FanOut | None = None

    @property
    def running(self) -> bool:
        return self.phase in ("busy", "calling")

    @property
    def step(self) -> Step:
        """The step of a state that has not forked."""
        return self.steps[StepKey(self.at)]

    @property
    def forked(self) -> bool:
        return self.fan is not None or (bool(self.steps) and self.at not in self.steps)

    def resting_items(self) -> Iterator[Item]:
        """The items of the log that are not at work again."""
        live = {step.item for step in self.steps.values()}
        return (it for it in (self.fan.items if self.fan else ()) if it.index not in live)

    def unfinished_steps(self) -> Iterable[Step]:
        """The live steps, and those of the items that wait or have failed."""
        if self.fan is None:
            return self.steps.values()
        return [*self.steps.values(), *(it.step for it in self.resting_items() if it.step)]

    def find(self, key: StepKey) -> Step:
        """One of the `unfinished_steps`."""
        step = self.steps.get(key) or self.step_of_item(int(key[len(self.at) + 1 : -1]))
        assert step is not None
        return step

    def step_of_item(self, index: int) -> Step | None:
        """An item's step, if it has begun and has not succeeded."""
        item = self.fan.items.get(index) if self.fan else None
        return self.steps.get(item_key(self.at, index)) or (item.step if item else None)


def initial(playbook: Playbook, options: Mapping[str, Json]) -> Position:
    return Position(READY, "ready", {}, {**playbook.context, OPTIONS: options}, {}, 0)


def expression_scope(playbook: Playbook, position: Position) -> JsonObject:
    """What a condition or an expression can read."""
    return {**position.context, VISITS: {**dict.fromkeys(playbook.counted, 0), **position.visits}}


def staged_fields(position: Position) -> dict[str, Json]:
    """The fields of all steps together. One script's exit 0 must not hide another's failure."""
    fields: dict[str, Json] = {}
    for step in position.steps.values():
        earlier = fields.get(EXIT_STATUS)
        fields |= step.staged or {}
        if earlier and not fields[EXIT_STATUS]:
            fields[EXIT_STATUS] = earlier
    return fields


_TAGS = {
    "ready": "playbook.parked",
    "busy": "playbook.busy",
    "calling": "playbook.suspended",
    "suspended": "playbook.suspended",
    "waiting": "playbook.parked",
    "sleeping": "playbook.parked",
    "failed": "playbook.parked",
}


def descriptor(position: Position) -> JsonObject:
    """Return a new state descriptor, in wire form."""
    at, phase, steps = position.at, position.phase, position.steps
    if position.fan is not None:
        return _fan_out_descriptor(position)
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


def _fan_out_descriptor(position: Position) -> JsonObject:
    """It counts the items and lists none, so that its size does not depend on theirs."""
    at = FAILED if position.phase == "failed" else position.at
    return {
        "value": at,
        "activeStateIds": [at],
        "tags": [_TAGS[position.phase]],
        "status": "active",
        "quiescent": not position.running,
        "stateId": at,
        "items": item_counts(position),
    }


def item_counts(position: Position) -> JsonObject:
    fan = position.fan
    assert fan is not None
    return {
        "total": len(fan.values),
        "running": len(position.steps) if position.running else 0,
        "waiting": fan.waiting,
        "succeeded": fan.succeeded,
        "failed": fan.failed,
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
    if position.phase == "failed":
        return []
    return [question_of(playbook, step) for step in position.unfinished_steps() if step.waiting]


def question_of(playbook: Playbook, step: Step) -> PendingQuestion:
    assert step.question is not None
    state = playbook.working[step.state_id]
    asker = Asker("role", state.role) if type(state) is PlayerState else Asker("captain")
    due = None if state.timer is None else step.deadline
    return PendingQuestion(step.key, asker, step.question, state.source_item, due)


def due_time(playbook: Playbook, position: Position) -> float | None:
    """The deadline that a position at rest waits for, if any."""
    timed = position.phase in ("waiting", "sleeping") and position.at in playbook.timers
    return position.step.deadline if timed else None


def parked_calls(position: Position) -> list[tuple[Step, ParkedChild]]:
    """Each step that waits for a child. Beside other steps, it may do so in any phase."""
    return [(step, step.child) for step in position.unfinished_steps() if step.child]


def pending_child(position: Position) -> ParkedChild | None:
    """The first child that a suspended run waits for."""
    return parked_calls(position)[0][1] if position.phase == "suspended" else None
