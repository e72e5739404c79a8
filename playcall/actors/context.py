"""What an invocation may use. The runtime provides it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from contextvars import Token
from typing import Any, Protocol

import attrs

from playcall.actors.conversations import Conversations
from playcall.git.runner import GitRunner
from playcall.git.worktree import Worktree
from playcall.machine.each import EachState
from playcall.machine.events import Event
from playcall.machine.playbook import Playbook
from playcall.machine.position import Step
from playcall.machine.states import PlayerState, changes_of
from playcall.ports.current import CallInfo, CallSource, ItemInfo, PortKind, active_call, visit_key
from playcall.ports.ports import Ports, ScriptRunner
from playcall.ports.values import Identity
from playcall.ports.wire import Json, JsonObject, to_json


@attrs.define
class SessionSetup:
    """The playbook, ports and surroundings that all steps of a session share."""

    playbook: Playbook
    identity: Identity
    ports: Ports
    cwd: str
    run_script: ScriptRunner
    identities: Mapping[str, str]
    conversations: Conversations
    git: GitRunner | None = None
    functions: Mapping[str, Callable[..., Any]] | None = None
    park_after: float = math.inf
    worktree: Worktree | None = None
    """Set while a boundary holds it. Without one, ``changes`` is not checked."""
    item: ItemInfo | None = None
    """Set in the copy that an item of an `each` state has for itself."""

    def step_key(self, step: Step) -> str:
        """See `CallInfo.step_key`."""
        return visit_key(self.identity, step.first_number or step.number)

    @contextmanager
    def holding(self, worktree: Worktree) -> Iterator[None]:
        self.worktree = worktree
        try:
            yield
        finally:
            self.worktree = None


class CallTrace(AbstractAsyncContextManager[str], Protocol):
    """Traces a block as a call, and gives its id."""

    async def add(self, kind: str, payload: JsonObject) -> None:
        """Trace and save an event between the call's start and its finish."""


class StepRuntime(Protocol):
    """What an actor uses to do one step: the context, the trace, and the way to the machine.

    An actor runs shielded from aborts, except inside ``cancellable``. So it needs no clean-up code:
    it may raise at any point, and its trace stays paired.
    """

    setup: SessionSetup
    judge_lock: AbstractAsyncContextManager[None]
    """Held around a call of the judge, so that parallel branches take turns."""

    @property
    def turn_id(self) -> int | None: ...

    @property
    def context(self) -> Mapping[str, Json]: ...

    def render(self, template: str) -> str:
        """Fill a template from the context as it is now."""

    def call(self, kind: PortKind, start: JsonObject, finish: JsonObject) -> CallTrace:
        """The block puts a ``status`` into ``finish``, or leaves it out to keep the call open."""

    def cancellable(self, timeout: float | None) -> AbstractContextManager[None]:
        """Let an abort reach the block. If one came, raise even though the block ended well."""

    def deferring_abort(self) -> AbstractContextManager[None]:
        """See `Abort.deferring`."""

    def check(self) -> None:
        """Raise if the invocation has been cancelled."""

    def send(self, event: Event) -> None:
        """Tell the machine. What it asks for next starts when the invocation has ended."""

    async def emit_status(
        self, message: str, *, notice: bool = False, **traced: JsonObject
    ) -> None:
        """``traced`` are further members for the status's event in the trace."""

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None: ...


@attrs.define(eq=False)
class ActiveCall:
    """Makes a call known to `playcall.current_call` while its port runs."""

    _setup: SessionSetup
    _kind: PortKind
    _step: Step | None
    _call_id: str | None = None
    _schema: JsonObject | None = None
    _trace: CallTrace | None = None
    _token: Token[CallSource] = attrs.field(init=False)

    def __enter__(self) -> None:
        self._token = active_call.set(self)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        active_call.reset(self._token)

    async def trace(self, kind: str, payload: JsonObject) -> None:
        if self._trace is not None:
            await self._trace.add(kind, payload)

    def info(self) -> CallInfo:
        setup, step = self._setup, self._step
        state = setup.playbook.working[step.state_id] if step else None
        if step and step.finished is not None:
            each = setup.playbook.states[step.state_id]
            state = each.mender if type(each) is EachState else None
        return CallInfo(
            kind=self._kind,
            identity=setup.identity,
            step_id=step.number if step else None,
            first_step_id=(step.first_number or step.number) if step else None,
            state_id=step.state_id if step else None,
            role=state.role if self._kind == "player" and type(state) is PlayerState else None,
            attempt=step.attempt if step else 1,
            cwd=setup.cwd,
            changes=changes_of(state),
            call_id=self._call_id,
            reply_schema=to_json(self._schema),
            item=setup.item and attrs.evolve(setup.item, value=to_json(setup.item.value)),
        )
