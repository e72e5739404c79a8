"""What a session tells its host: identity, state, results and the control surface."""

import uuid
from typing import Literal, Self, TypeAlias

import attrs

from playcall.ports.errors import WorkflowError, message_of
from playcall.ports.wire import Json, JsonObject, check_texts, checked_text

RunOutcome: TypeAlias = Literal[
    "no-action", "quiescent", "failed", "aborted", "terminal", "suspended"
]

MAX_NESTING = 64
"""Each level of nesting deepens the Python stack that an abort goes through."""


@attrs.frozen
class Identity:
    """Who a session is, and where it stands in a stack of nested playbooks."""

    session_id: str
    playbook_id: str
    root_session_id: str = attrs.Factory(lambda self: self.session_id, takes_self=True)
    parent_session_id: str | None = None
    parent_call_id: str | None = None
    depth: int = 0

    def __attrs_post_init__(self) -> None:
        if type(self.depth) is not int or self.depth < 0:
            raise ValueError("an identity's depth must be a whole number, 0 or more")
        required = ["session_id", "playbook_id", "root_session_id"]
        if self.depth:
            required += ["parent_session_id", "parent_call_id"]
        for name in required:
            if not isinstance(value := getattr(self, name), str) or not value.strip():
                raise ValueError(f"an identity's {name} must be a string that is not blank")
        check_texts(self, required)
        if self.depth:
            if self.session_id in (self.root_session_id, self.parent_session_id):
                raise ValueError("a child's session_id must differ from its root's and parent's")
        elif self.root_session_id != self.session_id:
            raise ValueError("a session of depth 0 must be its own root")
        elif self.parent_session_id is not None or self.parent_call_id is not None:
            raise ValueError("a session of depth 0 has no parent")

    @classmethod
    def root(cls, playbook_id: str) -> Self:
        return cls(str(uuid.uuid4()), playbook_id)

    def child_id(self, step_id: int) -> str:
        """A child's id follows from the calling step, so a resumed step finds its child again."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.session_id}/{step_id}"))

    def child(self, request: "PlaybookRequest") -> "Identity":
        """Return the identity of the session that serves ``request``.

        Raises:
            WorkflowError: It would be nested too deeply. From a port, this fails the step.
        """
        if self.depth >= MAX_NESTING:
            raise WorkflowError(f"playbooks are nested over {MAX_NESTING} deep")
        return Identity(
            self.child_id(request.step_id),
            request.playbook_id,
            self.root_session_id,
            self.session_id,
            request.call_id,
            self.depth + 1,
        )


@attrs.frozen
class RoleBinding:
    """The player behind a role, and the name that ``{{ identity.<role> }}`` gives it."""

    player_id: str
    prompt_identity: str

    def __attrs_post_init__(self) -> None:
        for name in ("player_id", "prompt_identity"):
            if not checked_text(getattr(self, name), name).strip():
                raise ValueError(f"a role binding's {name} must not be blank")
        check_texts(self, ("player_id", "prompt_identity"))


@attrs.frozen
class ErrorInfo:
    """An error as data."""

    name: str
    message: str
    stack: str | None = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        name = type(error).__name__
        return cls(name, message_of(error) or name)

    def is_a(self, *kinds: type[BaseException]) -> bool:
        """Whether it was made of exactly one of these types. A store keeps only a type's name."""
        return any(self.name == kind.__name__ for kind in kinds)


@attrs.frozen
class StateDescriptor:
    """Where the machine is. ``state_id`` is set when exactly one state is active."""

    value: Json
    active_state_ids: tuple[str, ...]
    tags: tuple[str, ...]
    status: Literal["active", "done", "error", "stopped"]
    quiescent: bool
    state_id: str | None = None
    items: JsonObject | None = None
    """In an `each` state: ``total``, ``running``, ``waiting``, ``succeeded`` and ``failed``."""

    @classmethod
    def from_json(cls, wire: JsonObject) -> Self:
        return cls(
            wire["value"],
            tuple(wire["activeStateIds"]),
            tuple(wire["tags"]),
            wire["status"],
            wire["quiescent"],
            wire.get("stateId"),
            wire.get("items"),
        )


@attrs.frozen
class Asker:
    """Who asks the Boss a question."""

    kind: Literal["captain", "role"]
    role_id: str | None = None


@attrs.frozen
class PendingQuestion:
    """A question that waits for the Boss. Its id is that of the state or the item which asked."""

    question_id: str
    asker: Asker
    question: str
    source_item: str | None = None
    due: float | None = None
    """When it times out, in seconds since the epoch."""


@attrs.frozen
class PlaybookRequest:
    """A call of a nested playbook.

    ``step_id`` is the same when a call that was aborted or lost in a crash is resumed, and when a
    branch or an item tries again whose child had stopped short. It is new for every other call.
    """

    call_id: str
    playbook_id: str
    text: str
    step_id: int


@attrs.frozen
class PendingCall:
    """A nested call whose child is parked."""

    call_id: str
    playbook_id: str
    child_session_id: str


@attrs.frozen
class RunResult:
    """How a boundary ended.

    ``error`` comes with ``failed`` and ``aborted``, ``pending_call`` with ``suspended``, and
    ``success``, ``output`` and ``state_description`` with ``terminal``.
    """

    outcome: RunOutcome
    state: StateDescriptor
    error: ErrorInfo | None = None
    success: bool | None = None
    output: Json = None
    state_description: str | None = None
    pending_call: PendingCall | None = None


@attrs.frozen
class Action:
    """Something that ``Session.apply`` can do now."""

    id: str
    label: str
    repeats: tuple[str, ...] | None = None
    """The states whose work a crash cut short, may have had effects, and would be done again."""


@attrs.frozen
class View:
    """What ``Session.describe`` shows. ``context`` holds the playbook's ``visible`` fields."""

    state: StateDescriptor
    pending_questions: tuple[PendingQuestion, ...]
    actions: tuple[Action, ...]
    state_description: str | None = None
    context: JsonObject | None = None
    last_error: ErrorInfo | None = None
    stopped_calls: tuple[str, ...] | None = None
    """The ids of the child sessions that resuming would go back to."""
    pending_calls: dict[str, PendingCall] | None = None
    """Each call whose child is parked, by the id of its state, its branch or its item."""
    due: float | None = None
    """When the action ``timer:<state>`` should be applied, in seconds since the epoch."""


@attrs.frozen
class Receipt:
    """What came of ``Session.apply``. After ``failed`` the action may have had effects."""

    disposition: Literal["rejected", "executed", "failed"]
    reason: str | None = None
    run: RunResult | None = None
    error: ErrorInfo | None = None
