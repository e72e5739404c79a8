"""What an invocation may use. The runtime provides it."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Literal, Protocol, TypeAlias

import attrs

from playcall.actors.conversations import Conversations
from playcall.git.runner import GitRunner
from playcall.git.worktree import Worktree
from playcall.machine.events import Event
from playcall.machine.playbook import Playbook
from playcall.ports.ports import Ports, ScriptRunner
from playcall.ports.values import Identity
from playcall.ports.wire import Json, JsonObject
from playcall.supervision.lane import Lane

CallKind: TypeAlias = Literal["player", "captain", "judge", "playbook"]


@attrs.define
class Stage:
    """What stays the same for the whole of a session."""

    playbook: Playbook
    identity: Identity
    ports: Ports
    cwd: str
    run_script: ScriptRunner
    identities: Mapping[str, str]
    conversations: Conversations
    judge_lane: Lane = attrs.Factory(Lane)
    git: GitRunner | None = None
    worktree: Worktree | None = None
    """Set while a boundary holds it. Without one, ``changes`` is not checked."""


class Scene(Protocol):
    """An invocation runs shielded from aborts, except inside ``cancellable``.

    So it needs no clean-up code: it may raise at any point, and its trace stays paired.
    """

    stage: Stage

    @property
    def turn_id(self) -> int | None: ...

    @property
    def context(self) -> Mapping[str, Json]: ...

    def render(self, template: str) -> str:
        """Fill a template from the context as it is now."""

    def call(
        self, kind: CallKind, start: JsonObject, finish: JsonObject
    ) -> AbstractAsyncContextManager[str]:
        """Trace the block as a call, and give its id.

        The block puts a ``status`` into ``finish``, or leaves it out to keep the call open.
        """

    def cancellable(self, timeout: float | None) -> AbstractContextManager[None]:
        """Let an abort reach the block. If one came, raise even though the block ended well."""

    def check(self) -> None:
        """Raise if the invocation has been cancelled."""

    def send(self, event: Event) -> None:
        """Tell the machine. What it asks for next starts when the invocation has ended."""

    async def emit_status(
        self, message: str, *, notice: bool = False, **traced: JsonObject
    ) -> None:
        """``traced`` are further members for the status's event in the trace."""

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None: ...
