"""The ports of one playbook, wired to real agents."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, TypeAlias

from playcall.host.crew import Crew, Purpose
from playcall.host.plan import Entry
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
from playcall.ports.values import Identity, PlaybookRequest
from playcall.ports.wire import JsonObject

_Caller: TypeAlias = Callable[[PlaybookRequest], Awaitable[Settled | Suspended]]

_CALL_STARTS = ("player.call.started", "judge.call.started", "captain.call.started")


class Wiring(Ports):
    def __init__(
        self, crew: Crew, entry: Entry, identity: Identity, call_playbook: _Caller
    ) -> None:
        self._crew = crew
        self._entry = entry
        self._identity = identity
        self._call_playbook: _Caller | None = call_playbook
        # A port is not told which state calls it, but the trace has just said so.
        self._purposes: dict[tuple[str, str | None], Purpose] = {}
        self._scripts: dict[str, object] = {}

    def disconnect(self) -> None:
        """Let go of the frame, so that a closed run is freed without the garbage collector."""
        self._call_playbook = None

    async def call_player(self, role: str, prompt: str, *, resume: str | None) -> PlayerResult:
        purpose = self._purposes["player", role]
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
        purpose = self._purposes["captain", None]
        reply = await self._crew.ask_captain(purpose, prompt, tools=allowed_tools is None)
        return CaptainResult(reply.status, reply.text, reply.error and f"captain: {reply.error}")

    async def call_judge(self, prompt: str) -> str:
        purpose = self._purposes["judge", None]
        reply = await self._crew.ask_captain(purpose, prompt)
        if reply.status != "ok" or not reply.text or reply.text.isspace():
            raise PortError(f"the judge failed: {reply.error or 'it gave an empty reply'}")
        return reply.text

    async def call_playbook(self, request: PlaybookRequest) -> Settled | Suspended:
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

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        if topic == TRACE_TOPIC:
            kind, details = payload["type"], payload["payload"]
            if kind in _CALL_STARTS:
                caller, role = kind.partition(".")[0], details.get("roleId")
                self._purposes[caller, role] = Purpose(
                    caller, self._identity, details.get("stateId"), role, payload["callId"]
                )
            elif kind == "fsm.transition":
                self._release_scripts(details["event"])
        await self._crew.observer.telemetry(topic, payload)

    def _release_scripts(self, event: JsonObject) -> None:
        # A branch that was cancelled as its script ended has no transition but the join.
        for state_id in list(self._scripts):
            if event["type"] == "join" or event.get("stateId") == state_id:
                self._crew.brake.release(self._scripts.pop(state_id))
