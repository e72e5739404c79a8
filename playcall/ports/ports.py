"""What a host gives a session: the six ports, and optionally somewhere to keep things."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from playcall.ports.errors import PortError
from playcall.ports.results import (
    CaptainResult,
    PlayerResult,
    ScriptRequest,
    ScriptResult,
    Settled,
    Suspended,
)
from playcall.ports.values import Identity, PendingCall, PlaybookRequest
from playcall.ports.wire import JsonObject

TRACE_TOPIC = "playbook.trace"
STATE_TOPIC = "playbook.fsm.state"
SCRIPT_TOPIC = "playbook.script"

ScriptRunner: TypeAlias = Callable[[ScriptRequest], Awaitable[ScriptResult]]
CheckpointStatus: TypeAlias = Literal[
    "running", "ready", "waiting", "sleeping", "suspended", "failed", "succeeded", "ended"
]


class Ports:
    """A session's only way to the world. Override the ports that your playbook needs.

    An abort reaches a ``call_`` port as ordinary Trio cancellation. The ``emit_`` ports are
    awaited one at a time, in order, and are shielded from it.
    """

    async def call_player(self, role: str, prompt: str, *, resume: str | None) -> PlayerResult:
        """Have the player of ``role`` work, in the conversation that ``resume`` names."""
        raise self._missing("call_player")

    async def call_captain(
        self,
        prompt: str,
        *,
        visibility: Literal["visible", "hidden"],
        resume: str | None,
        allowed_tools: Sequence[str] | None = None,
    ) -> CaptainResult:
        """Have the host's own agent work. Empty ``allowed_tools`` forbids tools."""
        raise self._missing("call_captain")

    async def call_judge(self, prompt: str) -> str:
        """Return a model's reply to ``prompt``, from a fresh conversation without tools."""
        raise self._missing("call_judge")

    async def call_playbook(self, request: PlaybookRequest) -> Settled | Suspended:
        """Run a nested playbook until it ends or parks."""
        raise self._missing("call_playbook")

    async def dismiss_playbook(self, call: PendingCall) -> None:
        """Dispose of a parked child whose result the session no longer waits for."""

    async def emit_status(self, message: str, data: JsonObject | None) -> None:
        """Take one line of progress, meant for a person."""

    async def emit_notice(self, message: str, data: JsonObject | None) -> None:
        """Take a status that no call or transition shows, such as why a step is asked again."""
        await self.emit_status(message, data)

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        """Take one event, already in wire form. The payload is yours to keep or change."""

    def _missing(self, port: str) -> PortError:
        return PortError(f"this playbook needs {type(self).__name__} to implement {port}")


class PlayerSessions(Protocol):
    """Resume tokens that the host owns, by role, so that sessions can share conversations."""

    def select(self, role: str, /) -> str | None: ...

    def update(self, role: str, token: str | None, /) -> None: ...

    def snapshot(self) -> Mapping[str, str]: ...

    def restore(self, tokens: Mapping[str, str], /) -> None: ...


class Checkpoint(NamedTuple):
    """What changed in a session since its previous checkpoint."""

    identity: Identity
    status: CheckpointStatus
    """``waiting`` is for the Boss, ``suspended`` for a child; ``ended`` is a failure final."""
    entries: Mapping[str, bytes | None]
    """Opaque values to put under their keys; ``None`` deletes a key."""
    events: Sequence[bytes]
    """The new trace events, each as one line of JSON without its newline."""


class Store(Protocol):
    """Keeps each session as a small key-value map and a trace that only grows."""

    async def save(self, checkpoint: Checkpoint, /) -> None:
        """Apply the checkpoint whole or not at all, and return once it is durable."""

    async def load(self, session_id: str, /) -> Mapping[str, bytes]:
        """Return a session's entries, or an empty map if it was never saved."""
