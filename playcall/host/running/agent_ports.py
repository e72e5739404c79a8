"""The ports of one playbook, served by real agents."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs

from playcall.host.observer import CallKind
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
        if data and "questionId" in data:
            self._agents.context.inbox.note_news()
        await self._agents.context.observer.status(message, data)

    async def emit_notice(self, message: str, data: JsonObject | None) -> None:
        await self._agents.context.observer.notice(message, data)

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        if topic == STATE_TOPIC and self._agents.context.live.unanswered:
            self._agents.context.inbox.note_news()  # A join may have dropped those who asked.
        await self._agents.context.observer.telemetry(topic, payload)

    def _caller(self, call: CallInfo) -> AgentCaller:
        """An item's calls have its directory, and conversations of their own."""
        if call.item is None:
            return self._agents
        scope = f"{call.identity.session_id}/{call.item.visit}.{call.item.index}"
        return self._agents.apart(call.key or "", scope, Path(call.cwd))


def _purpose(kind: CallKind, call: CallInfo) -> Purpose:
    place = call.identity, call.state_id, call.role, call.call_id, call.step_id
    item = call.item.index if call.item else None
    return Purpose(kind, *place, call.changes == "none", call.reply_schema, item)
