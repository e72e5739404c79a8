"""The kinds of state. Attributes are named after the keys of a playbook file."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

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

Adjudication: TypeAlias = Literal["judge", "marker"]
Condition: TypeAlias = str | Callable[[Mapping[str, Json]], bool]


@attrs.frozen(kw_only=True)
class Route:
    """Go ``to`` a state if ``when`` holds of the context. The default route has no ``when``."""

    when: Condition | None = None
    to: str


Next: TypeAlias = str | Sequence[Route]


@attrs.frozen(kw_only=True)
class Outcome:
    """One way for a state to end. In a parallel branch it has no ``next``."""

    description: str | None = None
    fields: Mapping[str, str] = attrs.Factory(dict)
    """Context fields for the judge to fill, each with what it should hold."""
    verbatim: Sequence[str] = ()
    """Context fields that take the whole reply."""
    next: Next | None = None


@attrs.frozen(kw_only=True)
class Restart:
    """Try a failing step up to ``attempts`` times in all; the wait doubles from ``backoff``."""

    attempts: int
    backoff: float = 1.0


@attrs.frozen(kw_only=True)
class BaseState:
    description: str | None = None
    source_item: str | None = None


@attrs.frozen(kw_only=True)
class FinalState(BaseState):
    final: Literal["success", "failure"]
    output: Json = None


@attrs.frozen(kw_only=True)
class PassingState(BaseState):
    """A state that leads on to another."""

    next: Next | None = None
    on_error: str | None = None
    max_visits: int | None = None
    on_limit: str | None = None


@attrs.frozen(kw_only=True)
class WorkingState(PassingState):
    """A state that ends in one of its outcomes."""

    outcomes: Mapping[str, Outcome] = attrs.Factory(dict)
    timeout: float | None = None
    restart: Restart | None = None
    idempotent: bool = False

    @functools.cached_property
    def choices(self) -> Mapping[str, Outcome]:
        """The declared outcomes, or else the single outcome ``done``."""
        return self.outcomes or {DONE: Outcome(next=self.next)}


@attrs.frozen(kw_only=True)
class AgentState(WorkingState):
    prompt: str
    adjudicate: Adjudication | None = None


@attrs.frozen(kw_only=True)
class PlayerState(AgentState):
    role: str


@attrs.frozen(kw_only=True)
class CaptainState(AgentState):
    captain: Literal[True] = True
    tools: bool = True


@attrs.frozen(kw_only=True)
class ScriptState(WorkingState):
    run: str
    env: Mapping[str, str] = attrs.Factory(dict)
    capture: str | None = None


@attrs.frozen(kw_only=True)
class CallState(WorkingState):
    call: str
    text: str | None = None
    """The child's input. The default is this playbook's own."""
    into: str | None = None


@attrs.frozen(kw_only=True)
class AskState(WorkingState):
    ask: str


@attrs.frozen(kw_only=True)
class ParallelState(PassingState):
    parallel: Mapping[str, PlayerState | ScriptState]


State: TypeAlias = (
    PlayerState | CaptainState | ScriptState | CallState | AskState | ParallelState | FinalState
)
