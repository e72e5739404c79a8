"""The ports of one playbook, wired to real agents."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, TypeAlias

from playcall.host.observer import CallKind
from playcall.host.planning.plan import Entry
from playcall.host.running.agent_calls import Crew, Purpose
from playcall.ports.current import current_call
from playcall.ports.errors import PortError
from playcall.ports.ports import TRACE_TOPIC, Ports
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

_Caller: TypeAlias = Callable[[PlaybookRequest], Awaitable[Settled | Suspended]]


class Wiring(Ports):
    def __init__(self, crew: Crew, entry: Entry, call_playbook: _Caller) -> None:
        self._crew = crew
        self._entry = entry
        self._call_playbook: _Caller | None = call_playbook
        self._scripts: dict[str, object] = {}

    def disconnect(self) -> None:
        """Let go of the frame, so that a closed run is freed without the garbage collector."""
        self._call_playbook = None

    async def call_player(self, role: str, prompt: str, *, resume: str | None) -> PlayerResult:
        await self._crew.count_visit()
        purpose = _purpose("player")
        player = self._entry.roles[role]
        reply = await self._crew.ask(player, purpose, prompt, tools=True, resume=resume)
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
        await self._crew.count_visit()
        purpose = _purpose("captain")
        reply = await self._crew.ask_captain(purpose, prompt, tools=allowed_tools is None)
        return CaptainResult(reply.status, reply.text, reply.error and f"captain: {reply.error}")

    async def call_judge(self, prompt: str) -> str:
        purpose = _purpose("judge")
        reply = await self._crew.ask_captain(purpose, prompt)
        if reply.status != "ok" or not reply.text or reply.text.isspace():
            raise PortError(f"the judge failed: {reply.error or 'it gave an empty reply'}")
        return reply.text

    async def call_playbook(self, request: PlaybookRequest) -> Settled | Suspended:
        await self._crew.count_visit()
        assert self._call_playbook is not None
        return await self._call_playbook(request)

    async def run_script(self, request: ScriptRequest) -> ScriptResult:
        # The hold lasts until the machine has taken the result, which a transition tells of.
        work = self._scripts[request.state_id] = object()
        self._crew.brake.hold(work)
        try:
            await self._crew.observer.script_started(request)
            result = await self._crew.settings.run_script(request)
            await self._crew.observer.script_finished(request, result)
        except BaseException:
            self._crew.brake.release(work)
            raise
        return result

    async def emit_status(self, message: str, data: JsonObject | None) -> None:
        await self._crew.observer.status(message, data)

    async def emit_notice(self, message: str, data: JsonObject | None) -> None:
        await self._crew.observer.notice(message, data)

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        if topic == TRACE_TOPIC and payload["type"] == "fsm.transition":
            self._release_scripts(payload["payload"]["event"])
        await self._crew.observer.telemetry(topic, payload)

    def _release_scripts(self, event: JsonObject) -> None:
        # A branch that was cancelled as its script ended has no transition but the join.
        for state_id in list(self._scripts):
            if event["type"] == "join" or event.get("stateId") == state_id:
                self._crew.brake.release(self._scripts.pop(state_id))


def _purpose(kind: CallKind) -> Purpose:
    call = current_call()
    place = call.identity, call.state_id, call.role, call.call_id, call.step_id
    return Purpose(kind, *place, read_only=call.changes == "none", schema=call.reply_schema)
