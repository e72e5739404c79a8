"""The kinds of state. Attributes are named after the keys of a playbook file."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from playcall.files import REQUIRED, KeyPath
from playcall.ports.wire import Json

READY = "ready"
FAILED = "failed"
AWAIT_REPLY = "awaitBossReply"
IMPLICIT_STATES = (READY, FAILED, AWAIT_REPLY)

DONE = "done"
NEEDS_REPLY = "needsBossReply"

# Context fields that the runtime writes: after a script, and on the way through `on_error`.
EXIT_STATUS = "exitStatus"
LAST_ERROR = "lastError"

# Fields that take a Captain's whole reply. The Boss has seen it, so no judge may reword it.
CAPTAINS_OWN = ("question", "response")

# Names that placeholders or conditions can read, besides the context fields.
OPTIONS = "options"
IDENTITY = "identity"
VISITS = "visits"

Adjudication: TypeAlias = Literal["judge", "marker"]
Changes: TypeAlias = Literal["none", "commit"]
FieldType: TypeAlias = str | Mapping[str, Json]
Condition: TypeAlias = str | Callable[[Mapping[str, Json]], bool]


@attrs.frozen(kw_only=True, slots=False)
class Route:
    """Go ``to`` a state if ``when`` holds of the context. The default route has no ``when``."""

    when: Condition | None = None
    to: str


Next: TypeAlias = str | Sequence[Route]


@attrs.frozen(kw_only=True, slots=False)
class Outcome:
    """One way for a state to end. In a parallel branch it has no ``next``."""

    description: str | None = None
    fields: Mapping[str, FieldType] = attrs.Factory(dict)
    """Context fields to fill from the reply, each with a text's description or a JSON Schema."""
    verbatim: Sequence[str] = ()
    """Context fields that take the whole reply."""
    changes: Literal["none"] | None = None
    """An exception to the state's ``changes: commit``: this outcome says that nothing changed."""
    next: Next | None = None


@attrs.frozen(kw_only=True, slots=False)
class Restart:
    """Try a failing step up to ``attempts`` times in all; the wait doubles from ``backoff``."""

    attempts: int
    backoff: float = 1.0


@attrs.frozen(kw_only=True, slots=False)
class BaseState:
    description: str | None = None
    source_item: str | None = None
    """The part of a written procedure that this state carries out. Traces repeat it."""

    def templates(self) -> Iterator[tuple[KeyPath, str]]:
        """Yield each text that takes placeholders, with the path of its key."""
        yield from ()

    def writes(self) -> Iterator[tuple[KeyPath, str]]:
        """Yield each context field that this state is told to fill, with the path that says so."""
        yield from ()


@attrs.frozen(kw_only=True, slots=False)
class FinalState(BaseState):
    final: Literal["success", "failure"]
    output: Json = None
    """The run's result. A text that is one placeholder keeps that value's type."""

    def templates(self) -> Iterator[tuple[KeyPath, str]]:
        return _texts(self.output, ("output",))


@attrs.frozen(kw_only=True, slots=False)
class PassingState(BaseState):
    """A state that leads on to another."""

    next: Next | None = None
    on_error: str | None = None
    """Where to go when the work fails. The default is ``failed``."""
    max_visits: int | None = None
    on_limit: str | None = None
    """Where to go in place of a visit past ``max_visits``. The default is ``failed``."""


@attrs.frozen(kw_only=True, slots=False)
class WorkingState(PassingState):
    """A state that ends in one of its outcomes."""

    outcomes: Mapping[str, Outcome] = attrs.Factory(dict)
    timeout: float | None = None
    """Seconds for one attempt."""
    restart: Restart | None = None
    idempotent: bool = False
    """Whether the step may run again after a crash, without asking."""

    @functools.cached_property
    def choices(self) -> Mapping[str, Outcome]:
        """The declared outcomes, or else the single outcome ``done``."""
        return self.outcomes or {DONE: Outcome(next=self.next)}

    @functools.cached_property
    def memo(self) -> dict[Any, Any]:
        """Room for what the runtime derives from this state once."""
        return {}

    def writes(self) -> Iterator[tuple[KeyPath, str]]:
        for guard, outcome in self.outcomes.items():
            for field in outcome.fields:
                yield ("outcomes", guard, "fields", field), field
            for index, field in enumerate(outcome.verbatim):
                yield ("outcomes", guard, "verbatim", index), field


@attrs.frozen(kw_only=True, slots=False)
class AgentState(WorkingState):
    prompt: str
    adjudicate: Adjudication | None = None
    changes: Changes | None = None
    """What the step must do to the repository. Git is asked, before any outcome is taken."""
    commits: str | None = None
    """The context field that collects the ids of the step's commits, the newest first."""

    def templates(self) -> Iterator[tuple[KeyPath, str]]:
        yield ("prompt",), self.prompt

    def writes(self) -> Iterator[tuple[KeyPath, str]]:
        yield from super().writes()
        if self.commits is not None:
            yield ("commits",), self.commits


@attrs.frozen(kw_only=True, slots=False)
class PlayerState(AgentState):
    role: str


@attrs.frozen(kw_only=True, slots=False)
class CaptainState(AgentState):
    captain: Literal[True] = attrs.field(default=True, metadata=REQUIRED)
    tools: bool = True


@attrs.frozen(kw_only=True, slots=False)
class ScriptState(WorkingState):
    run: str
    """A command for ``sh -c``. It takes no placeholders: pass values through ``env``."""
    env: Mapping[str, str] = attrs.Factory(dict)
    stdin: str | None = None
    """Text to feed to the script, of any size. It takes placeholders."""
    capture: str | None = None
    """The context field for the end of the script's output."""
    capture_json: str | None = None
    """The context field for all of its stdout, parsed as JSON."""

    def templates(self) -> Iterator[tuple[KeyPath, str]]:
        return _texts({"env": dict(self.env), "stdin": self.stdin}, ())

    def writes(self) -> Iterator[tuple[KeyPath, str]]:
        yield from super().writes()
        if self.capture is not None:
            yield ("capture",), self.capture
        if self.capture_json is not None:
            yield ("capture_json",), self.capture_json


@attrs.frozen(kw_only=True, slots=False)
class CallState(WorkingState):
    call: str
    text: str | None = None
    """The child's input. The default is this playbook's own."""
    into: str | None = None
    """The context field for the child's output."""

    def templates(self) -> Iterator[tuple[KeyPath, str]]:
        yield ("call",), self.call
        if self.text is not None:
            yield ("text",), self.text

    def writes(self) -> Iterator[tuple[KeyPath, str]]:
        yield from super().writes()
        if self.into is not None:
            yield ("into",), self.into


@attrs.frozen(kw_only=True, slots=False)
class AskState(WorkingState):
    ask: str

    def templates(self) -> Iterator[tuple[KeyPath, str]]:
        yield ("ask",), self.ask


@attrs.frozen(kw_only=True, slots=False)
class ParallelState(PassingState):
    parallel: Mapping[str, PlayerState | ScriptState]


State: TypeAlias = (
    PlayerState | CaptainState | ScriptState | CallState | AskState | ParallelState | FinalState
)

# The key that makes a state of each kind, and what to call that kind.
KINDS: Mapping[str, tuple[type, str]] = {
    "role": (PlayerState, "a player state"),
    "captain": (CaptainState, "a Captain state"),
    "run": (ScriptState, "a script"),
    "call": (CallState, "a call"),
    "ask": (AskState, "an ask state"),
    "parallel": (ParallelState, "a parallel state"),
    "final": (FinalState, "a final state"),
}


def changes_of(state: BaseState | None) -> Changes | None:
    return state.changes if isinstance(state, AgentState) else None


def _texts(value: Json, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*path, key))
