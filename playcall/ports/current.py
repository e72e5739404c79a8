"""What a port can learn about the call that it is serving."""

import uuid
from contextvars import ContextVar
from typing import Literal, Protocol, TypeAlias

import attrs

from playcall.ports.values import Identity
from playcall.ports.wire import Json, JsonObject

PortKind: TypeAlias = Literal["player", "captain", "judge", "playbook", "script", "function"]


@attrs.frozen
class ItemInfo:
    """The item of an `each` state that a call works on."""

    index: int
    """Its place in the list, from 0."""
    value: Json
    label: str
    """The item in one short line."""
    visit: int
    """Tells this visit to the state from all others in the session."""


@attrs.frozen(kw_only=True)
class CallInfo:
    """One call of a port or of the script runner, and the step that it is for.

    A judge that classifies the Boss's text works for no step, so it has no ``step_id`` or
    ``state_id``.
    """

    kind: PortKind
    identity: Identity
    """The session that calls."""
    step_id: int | None
    """Unique in the session. Work that failed gets a new one; work that was cut short keeps it."""
    _first_step_id: int | None
    state_id: str | None
    role: str | None
    """Set in a player's call."""
    attempt: int
    """Counts from 1 under ``restart``, and from 1 again after a resume."""
    cwd: str
    changes: Literal["none", "commit"] | None = None
    """The state's rule. With ``none``, deny the agent writes if you can."""
    call_id: str | None
    """The call's id in the trace. A script has none."""
    reply_schema: JsonObject | None
    """In a judge's call, the JSON Schema of the reply. It is yours to keep or change."""
    item: ItemInfo | None = None

    @property
    def step_key(self) -> str | None:
        """A UUID for this visit to the state, the same in every try at it, after a crash too."""
        first = self._first_step_id
        return None if first is None else visit_key(self.identity, first)

    @property
    def key(self) -> str | None:
        """The state's id, or ``port[3]`` for an item."""
        return f"{self.state_id}[{self.item.index}]" if self.item else self.state_id


def visit_key(identity: Identity, first_step_id: int) -> str:
    """Outside systems keep these, so the recipe must never change."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"step {identity.session_id}/{first_step_id}"))


class CallSource(Protocol):
    """Builds the record only on request, because most ports never ask."""

    def info(self) -> CallInfo: ...

    async def trace(self, kind: str, payload: JsonObject) -> None:
        """Add an event to an agent's call, and save it now. This is for playcall's own host."""


# The signatures of the ports have no place for this, and the bridges pass variables on.
active_call: ContextVar[CallSource] = ContextVar("active_call")


def current_call() -> CallInfo:
    """Describe the innermost ``call_`` port, script runner or function that this code is in.

    It also works in a task that the port starts, and under ``playcall.aio`` and ``playcall.sync``.

    Raises:
        RuntimeError: This code is in no such call.
    """
    if (source := active_call.get(None)) is None:
        raise RuntimeError(
            "current_call() works only inside a call_ port, a script runner or a function"
        )
    return source.info()
