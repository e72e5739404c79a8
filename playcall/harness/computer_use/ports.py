"""The two sides of the loop. Each participant has one executor and one provider of its own.

Raise `playcall.harness.HarnessError` from either to end it as a ``harness_error``. Any exception
that is not named here makes an ``actor_error``.
"""

import abc
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs

from playcall.agents.contract import Usage
from playcall.harness.computer_use.actions import Action
from playcall.harness.evidence.trace import Capabilities, DeclaredOutcome, ModelSettings
from playcall.ports.wire import Json

Interruption: TypeAlias = Literal[
    "output_limit", "token_limit", "incomplete", "unexpected_status", "refused_prompt"
]


@attrs.frozen
class Observation:
    """The subject at one moment. Only the screenshot is ever stored."""

    state_signature: str = ""
    """Changes when the subject does. ``app_state``, if there is one, takes its place."""
    screenshot: bytes | None = attrs.field(default=None, kw_only=True, repr=False)
    app_state: Any = attrs.field(default=None, kw_only=True, repr=False)
    url: str | None = attrs.field(default=None, kw_only=True, repr=False)
    title: str | None = attrs.field(default=None, kw_only=True, repr=False)
    text: str | None = attrs.field(default=None, kw_only=True, repr=False)
    scroll_y: float | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class SafetyCheck:
    id: str
    code: str | None = None
    message: str | None = None


@attrs.frozen(kw_only=True)
class Request:
    instructions: str
    observation: Observation
    previous_response_id: str | None = None
    context_hint: str | None = None
    """Something to tell the model, this once."""
    acknowledged_safety_checks: tuple[SafetyCheck, ...] = ()


@attrs.frozen(kw_only=True)
class Turn:
    """A provider's answer. With ``done``, or with no actions, the participant has finished."""

    actions: Sequence[Action] = ()
    pending_safety_checks: Sequence[SafetyCheck] = ()
    done: bool = False
    response_id: str | None = None
    reasoning: str | None = None
    message: str | None = None
    usage: Usage | None = None
    outcome: DeclaredOutcome | None = None
    interruption: Interruption | None = None
    closing_report: Json = None
    """The answer to ``debrief``: ``{"summary": str, "frictionReports": [str]}``."""


class Executor(abc.ABC):
    @abc.abstractmethod
    async def observe(self) -> Observation: ...

    @abc.abstractmethod
    async def execute(self, action: Action) -> None:
        """Perform an action, or raise `ActionRejected` or `ActionFailed`."""

    async def close(self) -> None:  # noqa: B027
        """Called at the end, shielded from cancellation for a few seconds."""


class Provider(abc.ABC):
    id: str = "custom"
    version: str | None = None
    capabilities = Capabilities(lanes=("computer-use",), byo_model=True)
    model_settings: ModelSettings | None = None
    requires_frame: bool = False
    billing_unknown: bool = False
    """Whether a subscription may be paying, so that tokens say nothing of the cost."""

    @abc.abstractmethod
    async def next_turn(self, request: Request) -> Turn:
        """Ask the model. A call that stalls is cancelled, and made once more."""

    @property
    def can_debrief(self) -> bool:
        return type(self).debrief is not Provider.debrief

    async def debrief(self, request: Request) -> Turn:
        """Optional: ask once, with no tools and no retry, for a ``closing_report``."""
        raise NotImplementedError

    async def close(self) -> None:  # noqa: B027
        """Called at the end, shielded from cancellation for a few seconds."""


class ActionRejected(Exception):
    """The action was not dispatched. The rest of its batch is dropped, and the model is told."""


class ActionFailed(Exception):
    """The action had no effect. The rest of its batch goes on."""


class AdapterLimit(Exception):
    """A provider's own limit keeps it from sending. The participant ends as ``budget_reached``."""


class UnusableReply(Exception):
    """A reply was paid for, but holds nothing that the loop can act on."""

    def __init__(self, message: str, usage: Usage) -> None:
        super().__init__(message)
        self.usage = usage
