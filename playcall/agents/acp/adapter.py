"""Any agent that speaks the Agent Client Protocol."""

import base64
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from playcall.agents.acp import events
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.base import Adapter, Failure, Progress, valid_text
from playcall.agents.contract import Decision, ItemKind, Usage
from playcall.agents.cost import exact_usd
from playcall.agents.cost.tokens import in_requests_of
from playcall.agents.loose_json import get, number, objects, text
from playcall.agents.mcp import servers_for
from playcall.agents.programs.child import Child, open_child
from playcall.agents.programs.rpc import RpcClient
from playcall.agents.retries import Retries, implied_status
from playcall.agents.spec import AgentSpec, McpServer
from playcall.ports.wire import JsonObject

_VERSION = 1
_AUTHENTICATION_REQUIRED = -32000
# The protocol has no message for a retry, so Gemini CLI passes one off as a thought.
_RETRY = re.compile(r"\[Retry \d+/\d+\] (.*)")
_UNREACHABLE = "fetch failed"


Launch: TypeAlias = tuple[Sequence[str], Mapping[str, str]]
"""The arguments and the variables that an agent is started with."""


def _mcp_server(name: str, server: McpServer) -> JsonObject:
    pairs = [{"name": key, "value": it} for key, it in {**server.env, **server.headers}.items()]
    if server.url:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs}
    return {"name": name, "command": server.command, "args": list(server.args), "env": pairs}


class AcpExchange(RpcClient):
    """One turn, from the greeting to the answer."""

    def __init__(self, child: Child, access: ToolAccess, agent: "Acp") -> None:
        super().__init__(child)
        self.access, self.progress, self._agent = access, access.progress, agent
        self.retries = Retries(
            access.progress, agent.name, agent.key_fix, "check the network", patience=2
        )
        self._session = ""
        self._resumable = False
        self._prompted = False
        self._calls: dict[str, JsonObject] = {}
        self._tool_calls = 0
        self._request_sizes: list[int] = []
        self._cost_before: float | None = None
        self._stream_broken = False
        self._kind: ItemKind = "message"
        self._chunks: list[str] = []
        self._answer: list[str] = []
        self._said_before_tools = ""

    async def run(self) -> str:
        opened = await self.open_session()
        if model := self._agent.spec.model or events.current_model(opened):
            self.progress.runs_on(model)
        await self.choose_settings(opened)
        self._prompted = True
        self._cost_before = self._agent.cost_so_far.get(
            self._session, None if self.progress.turn.resume else 0.0
        )
        result = await self.call("session/prompt", sessionId=self._session, prompt=self._prompt())
        await self._flush()
        self._model_answered()
        await self.finish(result)
        if (reason := text(result, "stopReason")) != "end_turn":
            raise Failure(f"{self._agent.name} stopped early: {reason or 'no reason given'}")
        return "".join(self._answer) or self._said_before_tools

    async def finish(self, result: JsonObject) -> None:
        """Account for the turn, and raise if its answer is not whole."""
        if counts := get(dict, result, "usage"):
            usage = self.read_usage(counts)
            sizes = self._request_sizes or [(usage.input or 0) // (self._tool_calls + 1)]
            usage = attrs.evolve(usage, cost_usd=self.progress.usage.cost_usd)
            await self.progress.used(in_requests_of(sizes, usage))
        if self._stream_broken:  # Gemini CLI ends the turn as usual when it gives up.
            raise Failure(f"{self._agent.name} got no whole answer from its model", "outage")

    def read_usage(self, counts: JsonObject) -> Usage:
        return events.usage(counts)

    def drop_answer(self) -> None:
        """Forget what the model has said since its last tool call, as it is to be asked again."""
        self._chunks.clear()
        self._answer.clear()

    async def open_session(self) -> JsonObject:
        turn, name = self.progress.turn, self._agent.name
        hello = await self.call("initialize", protocolVersion=_VERSION, clientCapabilities={})
        if (version := hello.get("protocolVersion")) != _VERSION:
            raise Failure(f"{name} speaks version {version} of the protocol, not {_VERSION}")
        if turn.images and not get(bool, hello, "agentCapabilities", "promptCapabilities", "image"):
            raise Failure(f"{name} cannot take images")
        self._resumable = bool(get(bool, hello, "agentCapabilities", "loadSession"))
        if not self._resumable:
            if turn.resume:
                raise Failure(f"{name} cannot resume a conversation", "conversation_lost")
            await self.progress.note("notice", f"{name} will not remember this turn")
        method = "session/load" if turn.resume else "session/new"
        cwd = str(self.access.cwd)
        servers = servers_for(self._agent.spec, turn)
        takes_urls = get(bool, hello, "agentCapabilities", "mcpCapabilities", "http")
        if not takes_urls and any(server.url for server in servers.values()):
            raise Failure(f"{name} cannot use an MCP server that has a `url`")
        listed = [_mcp_server(*entry) for entry in servers.items()]
        opened = await self.call(method, sessionId=turn.resume, cwd=cwd, mcpServers=listed)
        self._session = turn.resume or text(opened, "sessionId")
        return opened

    async def choose_settings(self, opened: JsonObject) -> None:
        spec = self._agent.spec
        for category, value in ("model", spec.model), ("thought_level", spec.effort):
            if value is None:
                continue
            if option := events.option(opened, category):
                choice = {"sessionId": self._session, "configId": option.get("id"), "value": value}
                opened = await self.call("session/set_config_option", **choice)
            elif category == "model":
                await self.call("session/set_model", sessionId=self._session, modelId=value)
            else:
                raise Failure(f"{self._agent.name} offers no choice of effort; remove `effort`")

    def _prompt(self) -> list[JsonObject]:
        turn = self.progress.turn
        prompt = turn.prompt if turn.resume else self._agent.instructed(turn.prompt)
        if prompt.lstrip("\ufeff").lstrip().startswith(("/", "$")):
            prompt = f"Message:\n{prompt}"  # Agents trim a prompt before they look for a command.
        pictures = (base64.b64encode(image).decode() for image in turn.images)
        images = [{"type": "image", "mimeType": "image/png", "data": data} for data in pictures]
        return [{"type": "text", "text": valid_text(prompt)}, *images]

    def _model_answered(self) -> None:
        self.retries.succeeded()
        self.progress.resumable_as(self._session if self._resumable else None)

    def refused(self, method: str, error: JsonObject) -> Failure:
        details = text(error, "data", "details") or text(error, "data")
        message = f"{text(error, 'message')} {details}".strip()
        code, retries = get(int, error, "code"), self.retries
        if code == _AUTHENTICATION_REQUIRED:
            return retries.failure(401, message)
        if method == "session/load":
            return retries.conversation_lost(message)
        if method != "session/prompt":
            return Failure(f"{self._agent.name} refused {method}: {message}")
        if _UNREACHABLE in message:
            return retries.unreachable(message)
        # The protocol has no place for a status: some agents use the error's code, others words.
        status = code if code and 400 <= code < 600 else implied_status(message)
        return retries.failure(status, message)

    async def notified(self, method: str, params: JsonObject) -> None:
        update = get(dict, params, "update")
        if method != "session/update" or not update:
            return
        match update.get("sessionUpdate"):
            case "usage_update":
                await self._update_usage(update)
            case _ if not self._prompted:
                pass  # Loading a session replays its history as updates.
            case "agent_thought_chunk" if get(bool, update, "_meta", "retry"):
                self.drop_answer()
                self._stream_broken = True
                await self.retries.announce("the model's stream broke")
            case "agent_message_chunk":
                if get(bool, update, "_meta", "reset"):
                    self.drop_answer()
                await self._append("message", text(update, "content", "text"))
            case "agent_thought_chunk" if retry := _RETRY.match(text(update, "content", "text")):
                status = None if _UNREACHABLE in retry[1] else implied_status(retry[1]) or 500
                await self.retries.retrying(status, retry[1])
            case "agent_thought_chunk":
                await self._append("reasoning", text(update, "content", "text"))
            case "plan":
                await self.progress.note("plan", events.plan(update))
            case "tool_call" | "tool_call_update":
                await self._update_call(update)

    async def _update_usage(self, update: JsonObject) -> None:
        self._stream_broken = False
        if self._prompted and (size := get(int, update, "used")):
            await self.count_request(size)
        total = number(update, "cost", "amount")
        if not total or text(update, "cost", "currency").upper() != "USD":
            return
        self._agent.cost_so_far[self.progress.turn.resume or self._session] = total
        if self._cost_before is not None:
            # A total that has gone down was begun afresh by the new process.
            self._cost_before = 0.0 if total < self._cost_before else self._cost_before
            cost = exact_usd(total - self._cost_before)
            await self.progress.used(attrs.evolve(self.progress.usage, cost_usd=cost))

    async def count_request(self, size: int) -> None:
        self._request_sizes.append(size)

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
                self._answer.append(words)
            await self.progress.note(self._kind, words)

    async def _update_call(self, update: JsonObject) -> JsonObject:
        """Merge an update, which holds only what changed, into what is known of its call."""
        await self._flush()
        self._model_answered()
        known = self._calls.pop(name := text(update, "toolCallId"), None)
        if known is None:
            self._tool_calls += 1
            self._said_before_tools = "".join(self._answer) or self._said_before_tools
            self._answer.clear()
        call = (known or {}) | {key: value for key, value in update.items() if value}
        item = events.item(call)
        if item.lifecycle == "started":
            self._calls[name] = call
        if known is None or item.lifecycle == "completed":
            await self.progress.emit(item)
        return call

    async def asked(self, method: str, params: JsonObject) -> JsonObject | None:
        if method != "session/request_permission":
            return None
        decision = await self.decide(await self._update_call(get(dict, params, "toolCall") or {}))
        # Never an "always", which would take later requests out of our sight.
        wanted = "allow_once" if decision.decision == "accept" else "reject_once"
        for option in objects(params, "options"):
            if option.get("kind") == wanted:
                return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return {"outcome": {"outcome": "cancelled"}}

    async def decide(self, call: JsonObject) -> Decision:
        match call.get("kind"), events.paths(call):
            case "execute", _:
                return await self.access.command(events.command_line(call))
            case "edit" | "delete" | "move", paths:
                return await self.access.write(paths)
            case "read" | "search", [path]:
                return await self.access.read(path)
            case "fetch", _:
                address = text(call, "rawInput", "url")
                denial = await self.access.denial("fetch", address)
                return denial or await self.access.fetch(address or text(call, "title"))
        return await self.access.other(events.tool_name(call), text(call, "title"))


class Acp(Adapter):
    """Runs any ACP agent. A subclass says how to start a well-known one."""

    name = "The agent"
    key_fix = "sign in to it, or give it a valid key"
    arguments: Sequence[str] = ()
    exchange: type[AcpExchange] = AcpExchange

    def __init__(self, spec: AgentSpec) -> None:
        super().__init__(spec)
        self.cost_so_far: dict[str, float] = {}
        """By conversation. The protocol gives only that total, and not a turn's share of it."""

    @contextlib.contextmanager
    def launch(self, access: ToolAccess) -> Iterator[Launch]:
        yield self.arguments, {}

    async def work(self, progress: Progress) -> str:
        access = await ToolAccess.open(self.spec, progress)
        with self.launch(access) as (arguments, env):
            async with open_child(self.spec, access.cwd, arguments, env) as child:
                answer = await self.exchange(child, access, self).run()
                await child.dismiss()
        return answer
