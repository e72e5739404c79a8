"""Any agent that speaks the Agent Client Protocol."""

import base64
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from playcall.agents import acp_events as events
from playcall.agents.base import Adapter, Failure, Progress, valid_text
from playcall.agents.child import Child, open_child
from playcall.agents.contract import Decision, ItemKind, Usage
from playcall.agents.gate import Gate
from playcall.agents.retries import Retries
from playcall.agents.rpc import RpcClient
from playcall.agents.shapes import get, objects, text
from playcall.ports.wire import JsonObject

_VERSION = 1
_AUTHENTICATION_REQUIRED = -32000
# The protocol has no message for a retry, so Gemini CLI passes one off as a thought.
_RETRY = re.compile(r"\[Retry \d+/\d+\] (.*)")
_UNREACHABLE = "fetch failed"


@attrs.frozen
class Launch:
    """How to start an agent, and the settings that are left to choose over the protocol."""

    arguments: Sequence[str] = ()
    env: Mapping[str, str] = attrs.Factory(dict)
    model: str | None = None
    effort: str | None = None


class Acp(Adapter):
    name = "The agent"
    key_fix = "sign in to it, or give it a valid key"

    @contextlib.contextmanager
    def launch(self, gate: Gate) -> Iterator[Launch]:
        yield Launch(model=self.spec.model, effort=self.spec.effort)

    def usage(self, counts: JsonObject, *, used_tools: bool) -> Usage:
        return events.usage(counts)

    async def work(self, progress: Progress) -> str:
        gate = await Gate.open(self.spec, progress)
        with self.launch(gate) as launch:
            async with open_child(self.spec, gate.cwd, launch.arguments, launch.env) as child:
                answer = await _Exchange(child, gate, self).run(launch)
                await child.dismiss()
        return answer


class _Exchange(RpcClient):
    def __init__(self, child: Child, gate: Gate, agent: Acp) -> None:
        super().__init__(child)
        self._gate, self._progress, self._agent = gate, gate.progress, agent
        self._retries = Retries(
            gate.progress, agent.name, agent.key_fix, "check the network", patience=2
        )
        self._session = ""
        self._resumable = False
        self._prompted = False
        self._calls: dict[str, JsonObject] = {}
        self._used_tools = False
        self._kind: ItemKind = "message"
        self._chunks: list[str] = []
        self._answer = ""

    async def run(self, launch: Launch) -> str:
        await self._choose(await self._open_session(), launch)
        self._prompted = True
        result = await self.call("session/prompt", sessionId=self._session, prompt=self._prompt())
        await self._flush()
        self._model_answered()
        if counts := get(dict, result, "usage"):
            await self._progress.used(self._agent.usage(counts, used_tools=self._used_tools))
        if (reason := text(result, "stopReason")) != "end_turn":
            raise Failure(f"{self._agent.name} stopped early: {reason or 'no reason given'}")
        return self._answer

    async def _open_session(self) -> JsonObject:
        turn, name = self._progress.turn, self._agent.name
        hello = await self.call("initialize", protocolVersion=_VERSION, clientCapabilities={})
        if (version := hello.get("protocolVersion")) != _VERSION:
            raise Failure(f"{name} speaks version {version} of the protocol, not {_VERSION}")
        if turn.images and not get(bool, hello, "agentCapabilities", "promptCapabilities", "image"):
            raise Failure(f"{name} cannot take images")
        self._resumable = bool(get(bool, hello, "agentCapabilities", "loadSession"))
        if not self._resumable:
            if turn.resume:
                raise Failure(f"{name} cannot resume a conversation", "conversation_lost")
            await self._progress.note("notice", f"{name} will not remember this turn")
        method = "session/load" if turn.resume else "session/new"
        cwd = str(self._gate.cwd)
        opened = await self.call(method, sessionId=turn.resume, cwd=cwd, mcpServers=[])
        self._session = turn.resume or text(opened, "sessionId")
        return opened

    async def _choose(self, opened: JsonObject, launch: Launch) -> None:
        if model := self._agent.spec.model or events.current_model(opened):
            self._progress.runs_on(model)
        for key, category, value in (
            ("model", "model", launch.model),
            ("effort", "thought_level", launch.effort),
        ):
            if value is None:
                continue
            if option := events.option(opened, category):
                choice = {"sessionId": self._session, "configId": option.get("id"), "value": value}
                opened = await self.call("session/set_config_option", **choice)
            elif key == "model":
                await self.call("session/set_model", sessionId=self._session, modelId=value)
            else:
                raise Failure(f"{self._agent.name} offers no choice of effort; remove `effort`")

    def _prompt(self) -> list[JsonObject]:
        turn = self._progress.turn
        prompt = turn.prompt if turn.resume else self._agent.instructed(turn.prompt)
        if prompt.lstrip("\ufeff").lstrip().startswith(("/", "$")):
            prompt = f"Message:\n{prompt}"  # Agents trim a prompt before they look for a command.
        pictures = (base64.b64encode(image).decode() for image in turn.images)
        images = [{"type": "image", "mimeType": "image/png", "data": data} for data in pictures]
        return [{"type": "text", "text": valid_text(prompt)}, *images]

    def _model_answered(self) -> None:
        self._retries.succeeded()
        self._progress.resumable_as(self._session if self._resumable else None)

    def refused(self, method: str, error: JsonObject) -> Failure:
        details = text(error, "data", "details") or text(error, "data")
        message = f"{text(error, 'message')} {details}".strip()
        code, retries = get(int, error, "code"), self._retries
        if code == _AUTHENTICATION_REQUIRED:
            return retries.failure(401, message)
        if method == "session/load":
            return retries.conversation_lost(message)
        if method != "session/prompt":
            return Failure(f"{self._agent.name} refused {method}: {message}")
        if _UNREACHABLE in message:
            return retries.unreachable(message)
        return retries.failure(events.http_status(code, message), message)

    async def notified(self, method: str, params: JsonObject) -> None:
        update = get(dict, params, "update")
        if method != "session/update" or not update or not self._prompted:
            return  # Loading a session replays its history as updates.
        match update.get("sessionUpdate"):
            case "agent_message_chunk":
                if get(bool, update, "_meta", "reset"):  # The model's stream broke and restarted.
                    self._chunks.clear()
                await self._append("message", text(update, "content", "text"))
            case "agent_thought_chunk" if retry := _RETRY.match(text(update, "content", "text")):
                status = (
                    None if _UNREACHABLE in retry[1] else events.http_status(None, retry[1]) or 500
                )
                await self._retries.retrying(status, retry[1])
            case "agent_thought_chunk":
                await self._append("reasoning", text(update, "content", "text"))
            case "plan":
                await self._progress.note("plan", events.plan(update))
            case "tool_call" | "tool_call_update":
                await self._update_call(update)

    async def _append(self, kind: ItemKind, chunk: str) -> None:
        self._model_answered()
        if kind != self._kind:
            await self._flush()
        self._kind = kind
        self._chunks.append(chunk)

    async def _flush(self) -> None:
        words, self._chunks = "".join(self._chunks), []
        if words:
            if self._kind == "message":
                self._answer = words
            await self._progress.note(self._kind, words)

    async def _update_call(self, update: JsonObject) -> JsonObject:
        """Merge an update, which holds only what changed, into what is known of its call."""
        await self._flush()
        self._model_answered()
        self._used_tools = True
        known = self._calls.pop(name := text(update, "toolCallId"), None)
        call = (known or {}) | {key: value for key, value in update.items() if value}
        item = events.item(call)
        if item.lifecycle == "started":
            self._calls[name] = call
        if known is None or item.lifecycle == "completed":
            await self._progress.emit(item)
        return call

    async def asked(self, method: str, params: JsonObject) -> JsonObject | None:
        if method != "session/request_permission":
            return None
        decision = await self._decide(await self._update_call(get(dict, params, "toolCall") or {}))
        # Never an "always", which would take later requests out of our sight.
        wanted = "allow_once" if decision.decision == "accept" else "reject_once"
        for option in objects(params, "options"):
            if option.get("kind") == wanted:
                return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return {"outcome": {"outcome": "cancelled"}}

    async def _decide(self, call: JsonObject) -> Decision:
        match call.get("kind"), events.paths(call):
            case "execute", _:
                return await self._gate.command(events.command_line(call))
            case "edit" | "delete" | "move", paths:
                return await self._gate.write(paths)
            case "read" | "search", [path]:
                return await self._gate.read(path)
            case "fetch", _:
                return await self._gate.fetch(text(call, "rawInput", "url") or text(call, "title"))
        return await self._gate.other(events.tool_name(call), text(call, "title"))
