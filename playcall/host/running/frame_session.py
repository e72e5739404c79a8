"""A frame's session, which can be left to the store while it rests."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import attrs
import trio
from msgspec.structs import replace

from playcall.host.running.agent_calls import AgentCaller
from playcall.host.running.agent_ports import AgentPorts, make_ports
from playcall.host.running.conversations import RoleTokens
from playcall.machine.position import Position, StepKey
from playcall.ports.errors import SessionStateError
from playcall.ports.results import Settled, Suspended
from playcall.ports.values import Identity, PlaybookRequest, RunResult, View
from playcall.runtime.session import Session, is_stored, open_session, position_of, wake

CallPlaybook: TypeAlias = Callable[[PlaybookRequest], Awaitable[Settled | Suspended]]


@attrs.define(eq=False, weakref_slot=False)
class FrameSession:
    """Says where a playbook stands, whether its session is loaded, unloaded or closed.

    Any number of a fan-out's items may wait or have failed, and each has a context of its own.
    """

    identity: Identity
    _agents: AgentCaller
    closed: bool = False
    _loaded: tuple[Session, AgentPorts] | None = None
    _result: RunResult | None = None
    _view: View | None = None
    _position: Position | None = None
    """While it is not loaded, and without the context."""

    @property
    def result(self) -> RunResult:
        if self._result is None:
            self._result = self._session.result
        return self._result

    @property
    def view(self) -> View:
        if self._view is None:
            self._view = self._session.describe()
        return self._view

    @property
    def position(self) -> Position:
        """This can be read during a boundary too."""
        return self._position or position_of(self._session)

    def wake(self, key: StepKey, answer: str | None = None) -> bool:
        """Have a branch or an item that waits go on, if others are at work."""
        return self._loaded is not None and wake(self._session, key, answer)

    async def advancing(self, call_playbook: CallPlaybook) -> Session:
        """Start or load the session, for a call that moves it."""
        if self.closed:
            raise SessionStateError("the session is closed")
        if self._loaded is None:
            await self._load(call_playbook)
        self._result = self._view = None
        return self._session

    async def unload(self) -> None:
        """Free a session at rest, if the store has all of it."""
        if self._loaded is not None and is_stored(self._session):
            await self._leave(park=True)

    async def close(self, *, park: bool) -> None:
        """With ``park`` for a later process, else for good."""
        self.closed = True
        if self._loaded is None and not park:
            with trio.CancelScope(shield=True):  # As the disposal is.
                await self._load(None)
        if self._loaded is not None:
            await self._leave(park=park)

    @property
    def _session(self) -> Session:
        assert self._loaded is not None
        return self._loaded[0]

    async def _load(self, call_playbook: CallPlaybook | None) -> None:
        agents, context = self._agents, self._agents.context
        entry = context.plan.entries[self.identity.playbook_id]
        ports = make_ports(agents, entry.roles, call_playbook)
        session = open_session(
            entry.playbook,
            ports,
            cwd=agents.cwd,
            options=dict(entry.options),
            identity=self.identity,
            role_bindings=entry.bindings,
            player_sessions=RoleTokens(agents.conversations, entry.roles),
            store=context.files.store(alone=not agents.address),
            run_script=ports.run_script,
            functions=context.plan.functions,
            park_after=context.settings.park_after,
            git=context.settings.git,
        )
        self._loaded, self._position = (await session.__aenter__(), ports), None

    async def _leave(self, *, park: bool) -> None:
        assert self._loaded is not None
        session, ports = self._loaded
        self._result, self._view = self.result, self.view
        self._position, self._loaded = replace(self.position, context={}), None
        try:
            if park:
                session.park()
        finally:
            ports.disconnect()
            await session.__aexit__()
