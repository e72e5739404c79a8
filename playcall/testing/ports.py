"""Fakes for a session: ports that record and answer from lists, and a store in memory."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import attrs
import trio

from playcall.ports.ports import TRACE_TOPIC, Checkpoint, Ports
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


class Recorder(Ports):
    """Keeps every emission. Subclass it to add the ports that a playbook calls."""

    def __init__(self) -> None:
        self.telemetry: list[tuple[str, JsonObject]] = []
        self.statuses: list[str] = []

    @property
    def trace(self) -> list[JsonObject]:
        return [payload for topic, payload in self.telemetry if topic == TRACE_TOPIC]

    def payloads(self, kind: str) -> list[JsonObject]:
        """The payloads of the trace events of one type, such as ``player.call.started``."""
        return [event["payload"] for event in self.trace if event["type"] == kind]

    async def emit_status(self, message: str, data: JsonObject | None) -> None:
        self.statuses.append(message)

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        self.telemetry.append((topic, payload))


class PortCall(NamedTuple):
    """One call that a scripted port received."""

    port: Literal["player", "captain", "judge", "playbook", "script"]
    name: str
    """The role, the playbook's id or the script's state; else the port's own name."""
    text: str
    resume: str | None = None


class ScriptedPorts(Recorder):
    """Answers each port from a list, in order and then with the last entry again.

    An entry is the port's result, an exception to raise, or an async function that takes the
    ``PortCall`` and returns an entry. There are shorthands: text is an ``ok`` result, a dict is
    the judge's JSON, and a number is a script's exit status. Scripts are answered only if
    ``run_script`` is passed to ``open_session``.
    """

    def __init__(
        self,
        players: Mapping[str, Sequence[Any]] = {},
        *,
        judge: Sequence[Any] = (),
        captain: Sequence[Any] = (),
        playbooks: Mapping[str, Sequence[Any]] = {},
        scripts: Mapping[str, Sequence[Any]] = {},
    ) -> None:
        super().__init__()
        self.calls: list[PortCall] = []
        self._used: Counter[tuple[str, str]] = Counter()
        self._entries = {
            "player": players,
            "judge": {"judge": judge},
            "captain": {"captain": captain},
            "playbook": playbooks,
            "script": scripts,
        }

    def texts(self, name: str) -> list[str]:
        """What was sent to a role, a playbook, ``"judge"`` or ``"captain"``."""
        return [call.text for call in self.calls if call.name == name]

    async def call_player(self, role: str, prompt: str, *, resume: str | None) -> PlayerResult:
        entry = await self._answer(PortCall("player", role, prompt, resume))
        return PlayerResult("ok", entry) if isinstance(entry, str) else entry

    async def call_captain(
        self,
        prompt: str,
        *,
        visibility: str,
        resume: str | None,
        allowed_tools: Sequence[str] | None = None,
    ) -> CaptainResult:
        entry = await self._answer(PortCall("captain", "captain", prompt, resume))
        return CaptainResult("ok", entry) if isinstance(entry, str) else entry

    async def call_judge(self, prompt: str) -> str:
        entry = await self._answer(PortCall("judge", "judge", prompt))
        reply: str = json.dumps(entry) if isinstance(entry, dict) else entry
        return reply

    async def call_playbook(self, request: PlaybookRequest) -> Settled | Suspended:
        call = PortCall("playbook", request.playbook_id, request.text)
        entry: Settled | Suspended = await self._answer(call)
        return entry

    async def run_script(self, request: ScriptRequest) -> ScriptResult:
        entry = await self._answer(PortCall("script", request.state_id, request.command))
        return ScriptResult(entry) if isinstance(entry, int) else entry

    async def _answer(self, call: PortCall) -> Any:
        self.calls.append(call)
        await trio.lowlevel.checkpoint()
        if not (entries := self._entries[call.port].get(call.name)):
            raise AssertionError(f"nothing is scripted for the {call.port} call {call.name!r}")
        entry = entries[min(self._used[call[:2]], len(entries) - 1)]
        self._used[call[:2]] += 1
        if callable(entry):
            entry = await entry(call)
        if isinstance(entry, BaseException):
            raise entry
        return entry


@attrs.define(slots=False)
class MemoryStore:
    """Keeps every checkpoint. One made from the first few is what a crash would have left."""

    checkpoints: list[Checkpoint] = attrs.Factory(list)

    async def save(self, checkpoint: Checkpoint) -> None:
        await trio.lowlevel.checkpoint()
        self.checkpoints.append(checkpoint)

    async def load(self, session_id: str) -> Mapping[str, bytes]:
        await trio.lowlevel.checkpoint()
        entries: dict[str, bytes | None] = {}
        for checkpoint in self.checkpoints:
            if checkpoint.identity.session_id == session_id:
                entries |= checkpoint.entries
        return {key: entry for key, entry in entries.items() if entry is not None}

    @property
    def trace(self) -> list[JsonObject]:
        return [json.loads(line) for checkpoint in self.checkpoints for line in checkpoint.events]
