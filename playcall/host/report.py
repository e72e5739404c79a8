"""Where a session stands, for people and programs."""

import re
from datetime import datetime
from typing import Literal, TypeAlias

import attrs

from playcall.agents.contract import FailureCause
from playcall.agents.cost import Spend
from playcall.host.errors import (
    RateLimited,
    Refused,
    SpendCapReached,
    SpendUnknown,
    VisitLimitReached,
)
from playcall.ports.errors import ConditionError, PlaceholderError, UnpassableValue
from playcall.ports.values import ErrorInfo, PendingQuestion, RunResult
from playcall.ports.wire import JsonObject, to_json

Status: TypeAlias = Literal[
    "idle",
    "queued",
    "running",
    "waiting",
    "sleeping",
    "interrupted",
    "aborted",
    "failed",
    "succeeded",
    "ended",
    "stopped",
]
"""``waiting`` takes `Run.reply`, and ``sleeping`` is parked on a ``wait``.
``interrupted`` (its process died), ``aborted`` and ``failed``
take `Run.resume`. ``succeeded``, ``ended`` (in a failure final) and ``stopped`` are over.
``idle`` has not been given a task. ``queued`` waits for a worker, or for `Run.resume`."""

CallEnding: TypeAlias = Literal["ok", "error", "aborted", "unfinished"]

RESUMABLE = ("interrupted", "aborted", "failed")
OVER = ("succeeded", "ended", "stopped")

Cause: TypeAlias = Literal[
    "spend_cap", "spend_unknown", "rate_limit", "visit_limit", "condition", "bad_value"
]

_CAUSES: dict[type[Exception], Cause] = {
    SpendCapReached: "spend_cap",
    SpendUnknown: "spend_unknown",
    RateLimited: "rate_limit",
    VisitLimitReached: "visit_limit",
    ConditionError: "condition",
    UnpassableValue: "bad_value",
    PlaceholderError: "bad_value",
}


@attrs.frozen(kw_only=True)
class Place:
    """One playbook of the stack, and the state that it is in or stopped in."""

    playbook_id: str
    session_id: str
    state_id: str | None = None
    description: str | None = None


@attrs.frozen(kw_only=True)
class CallRecord:
    """What one agent call used. A call that was cut short counts as of unknown cost."""

    number: int
    kind: str
    player_id: str
    playbook_id: str | None = None
    session_id: str | None = None
    call_id: str | None = None
    """With ``session_id``, this finds the call in the trace."""
    state_id: str | None = None
    item: str | None = None
    """The item or the called branch that it worked for, as in ``batch[0]/port[3]``."""
    model: str | None = None
    resumed: bool = False
    status: CallEnding
    cause: FailureCause | None = None
    spend: Spend

    @property
    def index(self) -> int | None:
        """Its item's index, if the call is an item itself and not a step of an item's playbook."""
        own = re.search(rf"(?:^|/){re.escape(self.state_id or '')}\[([0-9]+)\]$", self.item or "")
        return int(own[1]) if own else None


@attrs.frozen
class DeclinedRequest:
    """Something that an agent was not allowed to do. Secrets in it are redacted."""

    player_id: str
    request: str
    reason: str | None = None


@attrs.frozen(kw_only=True)
class Report:
    """Where a run stands, what it has spent, and what it needs in order to go on."""

    session_id: str
    status: Status
    result: RunResult | None = None
    """The root playbook's own result, which is just ``suspended`` while a child is parked."""
    stack: tuple[Place, ...] = ()
    """From the root to the playbook that takes the Boss's input."""
    pending_questions: tuple[PendingQuestion, ...] = ()
    due: float | None = None
    """The next timer's deadline, in seconds since the epoch. `Run.resume` then fires it."""
    error: ErrorInfo | None = None
    """Why the work stopped, at whatever depth."""
    failed_call: CallRecord | None = None
    """The agent call behind ``error``, if there is one. Its ``cause`` tells what would help."""
    repeats: tuple[str, ...] = ()
    """Interrupted steps, as ``playbook.state``, that only ``resume(retry=True)`` runs again."""
    declined: tuple[DeclinedRequest, ...] = ()
    """All of the session's, oldest first."""
    spend: Spend = attrs.Factory(Spend)
    max_usd: float | None = None
    """The session's cap. A run can succeed above it, when its last reply is what passed it."""

    @property
    def cause(self) -> Cause | None:
        """The kind of ``error``, if it is a limit of the host's or a fault in the playbook."""
        error = self.error
        return next((it for kind, it in _CAUSES.items() if error and error.is_a(kind)), None)

    def question(self, question_id: str | None = None) -> PendingQuestion:
        """The pending question with this id, or the only one. Raises `Refused`."""
        pending = {question.question_id: question for question in self.pending_questions}
        if not pending:
            resume = f"; use `playcall resume {self.session_id}`" * (self.status in RESUMABLE)
            raise Refused(f"session {self.session_id} asks nothing: it is {self.status}{resume}")
        if question_id is None and len(pending) == 1:
            (question_id,) = pending
        if question_id is None or question_id not in pending:
            raise Refused(f"choose the question to answer with --question: {', '.join(pending)}")
        return pending[question_id]

    def to_json(self) -> JsonObject:
        """The root's run result, with the other attributes beside it."""
        own: JsonObject = to_json(attrs.evolve(self, result=None))
        return {**(to_json(self.result) or {}), **own}


@attrs.frozen(kw_only=True)
class Fork:
    """A session that was forked from another. It keeps this as its record ``fork``."""

    session_id: str
    origin: str
    at: str
    cwd: str
    branch: str | None
    """That of its worktree. Outside Git it has none, and works where the original did."""
    notes: tuple[str, ...]
    """What its user should know, such as which conversations start fresh."""


@attrs.frozen
class Summary:
    """What is stored for listings, so that they open no session."""

    status: Status
    title: str
    spend: Spend
    due: float | None = None
    """From when it wants a worker, in seconds since the epoch."""
    approvals: int = 0
    questions: int = 0


@attrs.frozen(kw_only=True)
class Listing:
    """One stored session, as a list shows it."""

    session_id: str
    playbook_id: str | None
    """``None`` for a chat."""
    status: Status
    title: str
    """The start of the task, or of a chat's first turn."""
    cwd: str
    created: datetime
    updated: datetime
    spend: Spend
    approvals: int = 0
    """How many requests of its agents wait for `answer_approval`."""
    questions: int = 0
    """While it runs, how many questions of its items and branches wait for `answer_question`."""

    def to_json(self) -> JsonObject:
        times = {"created": self.created.isoformat(), "updated": self.updated.isoformat()}
        wire: JsonObject = to_json(attrs.evolve(self, **times))  # type: ignore[arg-type]
        return wire | {"kind": "run" if self.playbook_id else "chat"}
