"""Runs the real actors and the real machine with no event loop, for dry runs and replays.

Nothing here waits, so a timeout never strikes, a backoff takes no time, and the branches of a
parallel state move in whatever order the caller takes them.
"""

import abc
import contextlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from playcall.actors.context import SessionSetup
from playcall.actors.conversations import Conversations
from playcall.actors.judging.judge import adjudicate
from playcall.machine.events import Chose, Event, Failed
from playcall.machine.items import scope_of
from playcall.machine.playbook import Playbook
from playcall.machine.position import Step, initial
from playcall.machine.states import DONE
from playcall.machine.template import render
from playcall.machine.transition import transition
from playcall.machine.wait import WaitState
from playcall.ports.current import PortKind
from playcall.ports.errors import WorkflowError
from playcall.ports.ports import Ports
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.values import ErrorInfo, Identity
from playcall.ports.wire import Json, JsonObject
from playcall.runtime.invocations import ACTORS


class CallRequest(NamedTuple):
    """A call of an agent or a playbook. ``details`` is the payload of its start in a trace."""

    kind: PortKind | Literal["wait"]
    details: JsonObject


Request: TypeAlias = CallRequest | ScriptRequest


class Simulation(abc.ABC):
    """The ``StepRuntime`` of one playbook. A subclass says how each call and each script ends."""

    turn_id = None
    judge_lock: contextlib.AbstractAsyncContextManager[None] = contextlib.nullcontext()

    def __init__(self, playbook: Playbook, options: Mapping[str, Json]) -> None:
        self.playbook = playbook
        self.position = initial(playbook, {**playbook.options, **options})
        self.identities = {role: role for role in playbook.roles}
        conversations = Conversations(dict(self.identities), False, None)
        identity, ports = Identity(playbook.id, playbook.id), cast(Ports, self)
        self.setup = SessionSetup(
            playbook, identity, ports, ".", self._script, self.identities, conversations
        )
        self._sent: list[Event] = []
        self._scope: Mapping[str, Json] = {}

    @abc.abstractmethod
    def answer(self, request: Request) -> Any:
        """Return what the port would, or raise ``WorkflowError`` to fail the step."""

    def attempt(self, step: Step) -> Event:
        """Do a step's work, or judge its reply, and return the event. The machine stays put."""
        state = self.playbook.working[step.state_id]
        if isinstance(state, WaitState):
            return Chose(step.key, DONE)
        actor = ACTORS[type(state)][1] if step.reply is None else adjudicate
        self._scope = scope_of(self.playbook, self.position, step)
        try:
            next(actor(self, step, state).__await__(), None)
        except WorkflowError as error:
            return Failed(step.key, ErrorInfo.of(error))
        return self._sent.pop()

    def move(self, event: Event) -> None:
        self.position, _ = transition(self.playbook, self.position, event)

    # What follows is the StepRuntime.

    @property
    def context(self) -> Mapping[str, Json]:
        return self._scope

    def render(self, template: str) -> str:
        return render(template, self._scope, self.identities)

    def call(self, kind: PortKind, start: JsonObject, finish: JsonObject) -> "_Untraced":
        self._answer = self.answer(CallRequest(kind, start))
        return _Untraced(kind)

    def cancellable(self, timeout: float | None) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def deferring_abort(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def check(self) -> None:
        return None

    def send(self, event: Event) -> None:
        self._sent.append(event)

    async def emit_status(
        self, message: str, *, notice: bool = False, **traced: JsonObject
    ) -> None:
        return None

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        return None

    async def _script(self, request: ScriptRequest) -> ScriptResult:
        return cast(ScriptResult, self.answer(request))

    # The simulation is also the ports. Each call's answer was found as the call began.

    async def call_player(self, *args: object, **keywords: object) -> Any:
        return self._answer

    call_captain = call_judge = call_playbook = call_player


class _Untraced(contextlib.nullcontext[str]):
    async def add(self, kind: str, payload: JsonObject) -> None:
        pass
