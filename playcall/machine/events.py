"""What goes into the transition function, and what it asks for in return.

An event with a tag is announced in the trace under that name. The others change no state that
a host can see.
"""

from collections.abc import Mapping
from typing import TypeAlias

from msgspec import field

from playcall.machine.position import ParkedChild, Position, Record, Step, StepKey
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import Json


class StepEvent(Record, frozen=True):
    """An event that concerns one live step."""

    key: StepKey = field(name="stateId")


class Start(Record, frozen=True, tag="START"):
    """The Boss gives a fresh task."""

    text: str
    fields: Mapping[str, Json] = {}
    """What the text holds, checked, if the playbook takes an object."""


class Answer(StepEvent, frozen=True, tag="BOSS_REPLY"):
    """The Boss answers the question of a step."""

    text: str


class Jump(Record, frozen=True, tag="BOSS_INTERRUPT"):
    """The Boss sends the run to one of the playbook's ``jumps``."""

    state_id: str
    text: str | None = None


class Resume(Record, frozen=True, tag="RESUME"):
    """The Boss has a failed run go on from the step that stopped."""

    state_id: str


class TimedOut(StepEvent, frozen=True, tag="TIMEOUT"):
    """The deadline of a question has passed with no answer."""


class Woken(StepEvent, frozen=True):
    """A ``wait`` that parked is taken up again."""


class Replied(StepEvent, frozen=True):
    """An agent finished its work."""

    text: str


class Chose(StepEvent, frozen=True, tag="outcome"):
    """A step ended in one of its outcomes."""

    guard: str
    fields: Mapping[str, Json] = {}


class Asked(StepEvent, frozen=True, tag="question"):
    """A step cannot go on without the Boss."""

    question: str


class Failed(StepEvent, frozen=True, tag="failure"):
    """A step's work failed. ``fields`` is what it left, for the ``on_error`` state to see."""

    error: ErrorInfo
    fields: Mapping[str, Json] = {}
    resumable: bool = False
    """Whether its child stopped short and can go on, so that the step must keep its number."""


class Postponed(StepEvent, frozen=True):
    """A step has nothing to do until this time, in seconds since the epoch."""

    until: float


class Due(StepEvent, frozen=True):
    """The time that a step was postponed to has come."""


class Parked(StepEvent, frozen=True):
    """A ``wait`` has longer to go than its host cares to stay for."""


class Observed(StepEvent, frozen=True):
    """The worktree was looked at, and this is the baseline that the step is compared with."""

    baseline: Json
    moved: bool = False
    """Others have changed the worktree, so a breach that was found before may be gone."""
    redo: bool = False
    """The step's reply is about files that are no longer as they were."""


class Disputed(StepEvent, frozen=True):
    """Files changed around a crash in a step that may change none, and Git cannot say by whom."""

    error: ErrorInfo


class Breached(StepEvent, frozen=True):
    """A step's work breaks its ``changes`` rule, so its agent goes back to work."""

    breach: str


class ChildParked(StepEvent, frozen=True):
    """The nested playbook of a step waits for the Boss."""

    child: ParkedChild


class ChildEnded(StepEvent, frozen=True):
    """The nested playbook that a step waited for has ended, or been dismissed."""


class Noted(StepEvent, frozen=True):
    """An item has more to remember. See `Step.notes` and `Step.tokens`."""

    notes: Mapping[str, Json] = {}
    tokens: Mapping[str, str] | None = None


class Landed(StepEvent, frozen=True, tag="landed"):
    """An item's finished work has landed."""


class Recalled(StepEvent, frozen=True):
    """A parked item is live again, to take the result of its child."""


class Roused(StepEvent, frozen=True, tag="roused"):
    """A branch or an item goes on while others work: with its answer, or to call again."""

    text: str | None = None


class Admitted(Record, frozen=True):
    """The next item takes a free place in the window."""


class Continued(Record, frozen=True):
    """A branch or an item has taken its child's result, and the rest of the state can go on."""


class Joined(Record, frozen=True, tag="join"):
    """No branch of a parallel state, or no item of an `each` state, is running any more."""

    state_id: str


class Stopped(Record, frozen=True, tag="stop"):
    """An abort, a control error or a crash ended whatever was running."""

    error: ErrorInfo


BossEvent: TypeAlias = Start | Answer | Jump | Resume | TimedOut | Woken
Event: TypeAlias = BossEvent | StepEvent | Admitted | Continued | Joined | Stopped


def name_of(event: Event | type[Event]) -> str:
    """An event's name in traces and statuses."""
    return str(event.__struct_config__.tag)


class Invoke(Record, frozen=True):
    """Do a step's work, or judge it if it has a reply, or wait if it is postponed."""

    step: Step


class Retry(Record, frozen=True):
    """Invoke the step again, once it has been postponed by its backoff."""

    step: Step


class Fork(Record, frozen=True):
    """Invoke the steps side by side, then send ``Joined``."""

    state_id: str
    steps: tuple[Step, ...]


class Spread(Record, frozen=True):
    """Invoke the live items, send ``Admitted`` whenever there is room, and at last ``Joined``."""

    state_id: str


class CancelBranches(Record, frozen=True):
    """Cancel the other branches, or the other items."""


Effect: TypeAlias = Invoke | Retry | Fork | Spread | CancelBranches
Move: TypeAlias = tuple[Position, Effect | None]
