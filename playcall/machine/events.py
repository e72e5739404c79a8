"""What goes into the transition function, and what it asks for in return."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from playcall.machine.position import Child, Step
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import Json


class Start(NamedTuple):
    """The Boss gives a fresh task."""

    text: str


class Answer(NamedTuple):
    """The Boss answers the question of a state."""

    state_id: str
    text: str


class Jump(NamedTuple):
    """The Boss sends the run to one of the playbook's ``jumps``."""

    state_id: str
    text: str | None = None


class Resume(NamedTuple):
    """The Boss has a failed run go on from the step that stopped."""

    state_id: str


class Replied(NamedTuple):
    """An agent finished its work."""

    state_id: str
    text: str


class Chose(NamedTuple):
    """A step ended in one of its outcomes."""

    state_id: str
    guard: str
    fields: Mapping[str, Json]


class Asked(NamedTuple):
    """A step cannot go on without the Boss."""

    state_id: str
    question: str


class Failed(NamedTuple):
    """A step's work failed. ``fields`` is what it left, for the ``on_error`` state to see."""

    state_id: str
    error: ErrorInfo
    fields: Mapping[str, Json] = {}


class ChildParked(NamedTuple):
    state_id: str
    child: Child


class ChildEnded(NamedTuple):
    state_id: str


class Joined(NamedTuple):
    """No branch of a parallel state is running any more."""

    state_id: str


class Stopped(NamedTuple):
    """An abort, a control error or a crash ended whatever was running."""

    error: ErrorInfo


BossEvent: TypeAlias = Start | Answer | Jump | Resume
Event: TypeAlias = (
    BossEvent | Replied | Chose | Asked | Failed | ChildParked | ChildEnded | Joined | Stopped
)

# Each event's name in traces and statuses.
EVENT_TYPES: Mapping[type, str] = {
    Start: "START",
    Answer: "BOSS_REPLY",
    Jump: "BOSS_INTERRUPT",
    Resume: "RESUME",
    Chose: "outcome",
    Asked: "question",
    Failed: "failure",
    Joined: "join",
    Stopped: "stop",
}


class Invoke(NamedTuple):
    """Do a step's work, or judge it if it has a reply."""

    step: Step


class Retry(NamedTuple):
    """Back off, then invoke the step."""

    step: Step


class Fork(NamedTuple):
    """Invoke the steps side by side, then send ``Joined``."""

    state_id: str
    steps: tuple[Step, ...]


class CancelBranches(NamedTuple):
    """Cancel the other branches of the parallel state."""

    state_id: str


Effect: TypeAlias = Invoke | Retry | Fork | CancelBranches
