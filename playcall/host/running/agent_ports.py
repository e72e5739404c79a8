"""The ports of one playbook, served by real agents."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from playcall.host.observer import CallKind, CallObserver, Observer
from playcall.host.planning.plan import Player
from playcall.host.running.agent_calls import AgentCaller, Purpose
from playcall.ports.current import CallInfo, current_call
from playcall.ports.errors import PortError
from playcall.ports.ports import STATE_TOPIC, Ports
from playcall.ports.results import (
    CaptainResult,
    PlayerResult,
    ScriptRequest,
    ScriptResult,
    Settled,
    Suspended,
)
from playcall.ports.values import PlaybookRequest
from playcall.ports.wire import JsonObject
from playcall.runtime.buffered import BufferedPorts, Emission, OnFailure

_DEFAULTS = dict(vars(Observer))  # A copy, because a program may patch the class itself.


@attrs.define
class AgentPorts(Ports):
    """Answers one playbook's calls with its players, and passes its events to the observer."""

    _agents: AgentCaller
    _roles: Mapping[str, Player]
    _call_playbook: Callable[[PlaybookRequest], Awaitable[Settled | Suspended]] | None

    def disconnect(self) -> None:
        """Let go of the frame, so that a closed run is freed without the garbage collector."""
        self._call_playbook = None

    async def call_player(self, role: str, prompt: str, *, resume: str | None) -> PlayerResult:
        await self._agents.context.limits.count_visit(call := current_call())
        player, purpose = self._roles[role], _purpose("player", call)
        agents = self._caller(call)
        if is_item := agents is not self._agents:  # Only these records know of a change of agent.
            resume = agents.conversations.token(player)
        reply = await agents.ask(player, purpose, prompt, tools=True, resume=resume)
        if is_item and (reply.resume_token or reply.status == "ok"):
            agents.conversations.keep(player, reply.resume_token)
        error = reply.error and f"{player.id}: {reply.error}"
        return PlayerResult(reply.status, reply.text, reply.resume_token, error)

    async def call_captain(
        self,
        prompt: str,
        *,
        visibility: Literal["visible", "hidden"],
        resume: str | None,
        allowed_tools: Sequence[str] | None = None,
    ) -> CaptainResult:
        await self._agents.context.limits.count_visit(call := current_call())
        purpose = _purpose("captain", call)
        reply = await self._agents.ask_captain(purpose, prompt, tools=allowed_tools is None)
        return CaptainResult(reply.status, reply.text, reply.error and f"captain: {reply.error}")

    async def call_judge(self, prompt: str) -> str:
        call = current_call()
        reply = await self._caller(call).ask_captain(_purpose("judge", call), prompt)
        if reply.status != "ok" or not reply.text or reply.text.isspace():
            raise PortError(f"the judge failed: {reply.error or 'it gave an empty reply'}")
        return reply.text

    async def call_playbook(self, request: PlaybookRequest) -> Settled | Suspended:
        await self._agents.context.limits.count_visit(current_call())
        assert self._call_playbook is not None
        return await self._call_playbook(request)

    async def run_script(self, request: ScriptRequest) -> ScriptResult:
        context = self._agents.context
        await context.observer.script_started(request)
        result = await context.settings.run_script(request)
        await context.observer.script_finished(request, result)
        return result

    async def emit_status(self, message: str, data: JsonObject | None) -> None:
        self._note(None, (message, data))
        await self._agents.context.observer.status(message, data)

    async def emit_notice(self, message: str, data: JsonObject | None) -> None:
        await self._agents.context.observer.notice(message, data)

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        self._note(topic, payload)
        await self._agents.context.observer.telemetry(topic, payload)

    def _note(self, topic: str | None, payload: Any) -> None:
        context = self._agents.context
        if topic is None and payload[1] and "questionId" in payload[1]:
            context.inbox.note_news()
        elif topic == STATE_TOPIC and context.live.unanswered:
            context.inbox.note_news()  # A join may have dropped those who asked.

    def _caller(self, call: CallInfo) -> AgentCaller:
        """An item's calls have its directory, and conversations of their own."""
        if call.item is None:
            return self._agents
        scope = f"{call.identity.session_id}/{call.item.visit}.{call.item.index}"
        return self._agents.apart(call.key or "", scope, Path(call.cwd))


@attrs.define
class _PortsWithoutTelemetry(AgentPorts):
    emit_telemetry = Ports.emit_telemetry  # So the session does not build its events.


@attrs.define
class _PortsWithoutSinks(_PortsWithoutTelemetry):
    emit_status = Ports.emit_status
    emit_notice = Ports.emit_notice


class BufferedObserver(Observer):
    """An observer that is costly to reach, and so would rather have events in batches."""

    def new_buffer(self) -> BufferedPorts | None:
        """Return what takes one session's events for it, if it can have them that way."""
        raise NotImplementedError


@attrs.define
class _BufferedAgentPorts(AgentPorts, BufferedPorts):
    _buffer: BufferedPorts

    def keep(self, batch: list[Emission]) -> None:
        for emission in batch:
            self._note(*emission)
        self._buffer.keep(batch)

    async def flush(self, on_failure: OnFailure) -> None:
        await self._buffer.flush(on_failure)

    def defer(self, on_failure: OnFailure, may_go_on: Callable[[], bool], timed: bool) -> None:
        self._buffer.defer(on_failure, may_go_on, timed)

    async def call_player(self, role: str, prompt: str, *, resume: str | None) -> PlayerResult:
        await self._buffer.catch_up()
        return await super().call_player(role, prompt, resume=resume)

    async def call_captain(self, prompt: str, **options: Any) -> CaptainResult:
        await self._buffer.catch_up()
        return await super().call_captain(prompt, **options)

    async def call_judge(self, prompt: str) -> str:
        await self._buffer.catch_up()
        return await super().call_judge(prompt)


def make_ports(
    agents: AgentCaller,
    roles: Mapping[str, Player],
    call_playbook: Callable[[PlaybookRequest], Awaitable[Settled | Suspended]] | None,
) -> AgentPorts:
    observer = agents.context.observer
    if isinstance(observer, BufferedObserver) and (buffer := observer.new_buffer()):
        return _BufferedAgentPorts(agents, roles, call_playbook, buffer)
    if agents.context.has_waker or _overrides(observer, "telemetry"):
        return AgentPorts(agents, roles, call_playbook)
    hears = _overrides(observer, "status") or _overrides(observer, "notice")
    if hears and not isinstance(observer, CallObserver):
        return _PortsWithoutTelemetry(agents, roles, call_playbook)
    return _PortsWithoutSinks(agents, roles, call_playbook)


def _overrides(observer: Observer, method: str) -> bool:
    return getattr(getattr(observer, method), "__func__", None) is not _DEFAULTS[method]


def _purpose(kind: CallKind, call: CallInfo) -> Purpose:
    place = call.identity, call.state_id, call.role, call.call_id, call.step_id
    item = call.item.index if call.item else None
    return Purpose(kind, *place, call.changes == "none", call.reply_schema, item)
