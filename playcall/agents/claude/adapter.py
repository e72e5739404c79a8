"""Claude Code, through its stream-json protocol."""

import contextlib
import json
import uuid
from collections.abc import Iterator

import attrs

from playcall.agents.approvals.planted import nothing_planted
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.base import Adapter, BadRequest, Failure, ForkPoint, Progress, valid_text
from playcall.agents.claude import events
from playcall.agents.claude.permissions import ToolPermissions
from playcall.agents.claude.sandbox import ClaudeSandbox, why_unavailable
from playcall.agents.contract import Item, MidTurnMessage, Turn, Usage
from playcall.agents.cost.tokens import add_usage, in_requests_of, long_requests
from playcall.agents.loose_json import get, number, objects, text
from playcall.agents.mcp import servers_for
from playcall.agents.programs.child import Child, open_child
from playcall.agents.programs.framing import parse_object
from playcall.agents.programs.scratch import temporary_folder
from playcall.agents.retries import Retries, seconds_until
from playcall.agents.spec import AgentSpec, McpServer
from playcall.agents.strict_schema import reply_token_limit
from playcall.ports.wire import JsonObject
from playcall.supervision import clock
from playcall.supervision.confinement import current_sandbox

_STREAMING = (
    *("--print", "--verbose", "--include-partial-messages", "--replay-user-messages"),
    *("--input-format=stream-json", "--output-format=stream-json"),
    "--permission-prompt-tool=stdio",
)
_ENVIRONMENT = {
    # Work in the background would go on, and answer again, after the turn's result.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",
}
_STATUS_OF = {"authentication_failed": 401, "rate_limit": 429, "server_error": 500}
_STRUCTURED_OUTPUT = "StructuredOutput"
_NEXT_TURN_SECONDS = 30


class Claude(Adapter):
    async def work(self, progress: Progress) -> str:
        turn = progress.turn
        access = await ToolAccess.open(self.spec, progress)
        async with contextlib.AsyncExitStack() as stack:
            scratch = stack.enter_context(temporary_folder())
            env, sandbox = dict(_ENVIRONMENT), None
            if await self._can_sandbox(access):
                sandbox = ClaudeSandbox(access, scratch)
                await stack.enter_async_context(nothing_planted(self.spec, access, ".claude"))
                stack.enter_context(sandbox.cleaned_up())
                env |= await sandbox.prepare(self.spec)
            if turn.reply_schema:
                env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(reply_token_limit(self.spec.effort))
            permissions = ToolPermissions(access, sandbox)
            arguments = [*_STREAMING, *self._settings(turn), *permissions.arguments()]
            async with open_child(self.spec, turn.cwd, arguments, env) as child:
                child.on_stderr = progress.warn
                answer = await _Exchange(child, permissions, progress).run(self.spec)
                await child.dismiss()
        return answer

    async def _can_sandbox(self, access: ToolAccess) -> bool:
        # Inside a lab's sandbox a second one could not start, and is not needed.
        if not access.confines_commands or current_sandbox():
            return False
        if fix := await why_unavailable(self.spec):
            await access.progress.warn(f"Claude Code runs without its sandbox; {fix}")
        return fix is None

    def _settings(self, turn: Turn) -> Iterator[str]:
        if fork := ForkPoint.of(turn):
            yield f"--resume={fork.conversation}"
            yield from ("--fork-session", f"--resume-session-at={fork.place}")
        elif turn.resume:
            yield f"--resume={turn.resume}"
        if self.spec.model:
            yield f"--model={self.spec.model}"
        if effort := self.spec.effort:
            yield f"--effort={'low' if effort == 'minimal' else effort}"
        if self.spec.instruction:
            yield "--system-prompt-snapshot=off"  # Else a resumed conversation keeps its first one.


def _mcp_server(server: McpServer) -> JsonObject:
    if server.url:
        return {"type": "http", "url": server.url, "headers": dict(server.headers)}
    return {"command": server.command, "args": list(server.args), "env": dict(server.env)}


def _control_request(subtype: str, members: JsonObject) -> JsonObject:
    """A request to Claude Code. Its subtype serves as its id."""
    request = {"subtype": subtype} | {key: value for key, value in members.items() if value}
    return {"type": "control_request", "request_id": subtype, "request": request}


def _user_message(words: str, images: tuple[bytes, ...] = ()) -> JsonObject:
    # After a space, a leading slash is text and not one of Claude Code's commands.
    prompt = " " * words.startswith("/") + valid_text(words)
    content = [*map(events.png_block, images), {"type": "text", "text": prompt}]
    return {"type": "user", "message": {"role": "user", "content": content}}


class _Exchange:
    def __init__(self, child: Child, permissions: ToolPermissions, progress: Progress) -> None:
        self._child, self._permissions, self._progress = child, permissions, progress
        self._retries = Retries(
            progress,
            "Claude Code",
            key_fix="run `claude auth login`, or set a valid ANTHROPIC_API_KEY",
            address_fix="check the network and ANTHROPIC_BASE_URL",
        )
        self._running: dict[str, Item] = {}
        self._unheard: dict[str, MidTurnMessage] = {}
        self._session: str | None = None
        self._answer_so_far = events.Answer()
        self._earlier_usage = progress.usage
        self._request_sizes: dict[str, int] = {}
        self._billed = False
        self._continued = bool(progress.turn.resume)
        self._object_in_text = ""
        self._api_error = ""
        self._limit_resets: float | None = None

    async def run(self, spec: AgentSpec) -> str:
        turn, send = self._progress.turn, self._child.send
        # These go over the pipe, since a command line is short and anyone may read it.
        given = {"appendSystemPrompt": spec.instruction, "jsonSchema": turn.reply_schema}
        on_stop = {"Stop": [{"hookCallbackIds": ["stop"]}]} if turn.reply_schema else {}
        send(_control_request("initialize", given | {"hooks": self._permissions.hooks | on_stop}))
        if servers := {name: _mcp_server(it) for name, it in servers_for(spec, turn).items()}:
            send(_control_request("mcp_set_servers", {"servers": servers}))
        else:
            send(_user_message(turn.prompt, turn.images))
        with self._child.relaying(turn, self._interject):
            event: JsonObject | None = await self._child.receive()
            while event is not None:
                if event.get("type") == "result":
                    answer = await self._finish(event)
                    event = await self._next_turn()
                else:
                    await self._handle(event)
                    event = await self._child.receive()
        return answer

    def _interject(self, message: MidTurnMessage) -> None:
        """Claude Code takes it in once the running tool ends, and then echoes its id."""
        self._unheard[name := str(uuid.uuid4())] = message
        if self._session:  # Before its turn has begun, this could overtake the prompt.
            self._child.send(_user_message(message.text) | {"uuid": name})

    async def _next_turn(self) -> JsonObject | None:
        """A message that came after the last tool gets a turn of its own. Return how it begins."""
        if self._unheard and self._session:
            self._earlier_usage, self._answer_so_far = self._progress.usage, events.Answer()
            self._continued = True
            with clock.move_on_after(_NEXT_TURN_SECONDS):
                return await self._child.receive()
        return None

    async def _handle(self, event: JsonObject) -> None:
        match event:
            case {"type": "control_response", "response": dict(response)}:
                await self._responded(response)
            case {"type": "system", "subtype": "init"}:
                self._start(event)
                for server in objects(event, "mcp_servers"):
                    if (state := text(server, "status")) in ("failed", "needs-auth"):
                        await self._progress.warn(f"MCP server {text(server, 'name')}: {state}")
            case {"type": "system", "subtype": "informational", "level": "warning"}:
                await self._progress.warn(text(event, "content"))
            case {"type": "system", "subtype": "api_retry"}:
                status = get(int, event, "error_status")
                message = f"HTTP {status} ({text(event, 'error')})" if status else "no response"
                delay = (number(event, "retry_delay_ms") or 0) / 1000
                await self._retries.retrying(status, message, delay)
            case {"type": "system", "subtype": "permission_denied"}:
                await self._progress.note("approval", text(event, "message"), status="decline")
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as limit}:
                self._limit_resets = number(limit, "resetsAt")
            case {"type": "stream_event"}:
                if not event.get("parent_tool_use_id"):  # That would be a subagent's.
                    self._answer_so_far.stopped(text(event, "event", "delta", "stop_reason"))
                if usage := events.streamed_usage(event):
                    await self._count(text(event, "parent_tool_use_id"), usage)
            case {"type": "assistant", "error": str(error)}:
                self._api_error = error
            case {"type": "assistant"}:
                # Only now is there surely a conversation on disk for the token to name.
                self._progress.resumable_as(self._session)
                self._api_error = ""
                self._retries.succeeded()
                if not event.get("parent_tool_use_id"):
                    self._answer_so_far.add(event.get("message"))
                    self._progress.place = text(event, "uuid")
                for block in objects(event, "message", "content"):
                    await self._said(block)
            case {"type": "user", "uuid": str(name)} if name in self._unheard:
                self._progress.resumable_as(self._session)
                await self._unheard.pop(name).on_heard()
            case {"type": "user"}:
                for block in objects(event, "message", "content"):
                    if item := self._running.pop(text(block, "tool_use_id"), None):
                        await self._progress.emit(events.completed(item, block))
            case {"type": "control_request", "request_id": request_id, "request": request}:
                response = {"request_id": request_id, **await self._answer(request)}
                self._child.send({"type": "control_response", "response": response})

    async def _count(self, agent: str, usage: Usage) -> None:
        size = self._request_sizes[agent] = usage.input or self._request_sizes.get(agent, 0)
        await self._progress.used(add_usage(self._progress.usage, in_requests_of([size], usage)))

    async def _responded(self, response: JsonObject) -> None:
        error, content = text(response, "error"), response.get("response")
        match response.get("request_id"):
            case "initialize":
                if error:
                    raise BadRequest(f"Claude Code refused its settings: {error}")
                self._billed |= events.is_metered(get(dict, content, "account"))
            case "get_settings":
                self._permissions.take_settings(get(dict, content, "effective"))
            case "mcp_set_servers":
                if error:
                    raise Failure(f"Claude Code refused its MCP servers: {error}")
                for name, why in (get(dict, content, "errors") or {}).items():
                    await self._progress.warn(f"MCP server {name}: {why}")
                turn = self._progress.turn
                self._child.send(_user_message(turn.prompt, turn.images))

    def _start(self, init: JsonObject) -> None:
        if self._session is None:
            for name, message in self._unheard.items():
                self._child.send(_user_message(message.text) | {"uuid": name})
        self._session = get(str, init, "session_id")
        turn = self._progress.turn
        if turn.resume and self._session != turn.resume and not ForkPoint.of(turn):
            raise self._retries.conversation_lost()
        if model := text(init, "model"):
            self._progress.runs_on(model)
        self._billed |= events.is_metered(init)
        if self._permissions.sandbox:
            self._child.send(_control_request("get_settings", {}))

    async def _said(self, block: JsonObject) -> None:
        match block:
            case {"type": "text", "text": str(words)}:
                await self._progress.note("message", words)
            case {"type": "thinking", "thinking": str(words)} if words:
                await self._progress.note("reasoning", words)
            case {"type": "tool_use", "id": str(call)} if block.get("name") != _STRUCTURED_OUTPUT:
                self._running[call] = events.started(block)
                await self._progress.emit(self._running[call])

    async def _answer(self, request: JsonObject) -> JsonObject:
        match request.get("subtype"):
            case "can_use_tool":
                response = await self._permissions.answer(request)
            case "hook_callback" if request.get("callback_id") == "stop":
                # Claude Code would pay for more requests, to get the same object as a tool call.
                said = text(request, "input", "last_assistant_message")
                self._object_in_text = said if parse_object(said.encode(errors="replace")) else ""
                response = {"continue": not self._object_in_text}
            case "hook_callback":
                response = await self._permissions.before_tool(request.get("input"))
            case _:
                return {"subtype": "error", "error": "Not supported"}
        return {"subtype": "success", "response": response}

    async def _finish(self, result: JsonObject) -> str:
        usage: Usage = events.turn_usage(result, resumed=self._continued)
        usage = attrs.evolve(usage, model=self._progress.usage.model)
        usage = usage if self._billed else attrs.evolve(usage, cost_usd=None)
        total, streamed = add_usage(self._earlier_usage, usage), long_requests(self._progress.usage)
        await self._progress.used(attrs.evolve(total, by_request_size=streamed))
        answer = text(result, "result") or self._object_in_text
        # An API error, too, comes with the subtype "success".
        if result.get("is_error") or result.get("subtype") != "success":
            errors = "; ".join(map(str, get(list, result, "errors") or ()))
            if "No conversation found" in errors or "No message found" in errors:
                raise self._retries.conversation_lost()
            if result.get("subtype") == "error_max_structured_output_retries":
                raise BadRequest(f"Claude Code failed: {errors}")
            status = get(int, result, "api_error_status") or _STATUS_OF.get(self._api_error)
            wait = seconds_until(self._limit_resets) if self._limit_resets else None
            raise self._retries.failure(status, errors or answer or text(result, "subtype"), wait)
        self._progress.resumable_as(self._session or get(str, result, "session_id"))
        if (structured := result.get("structured_output")) is not None:
            await self._progress.note(
                "message", answer := json.dumps(structured, ensure_ascii=False)
            )
            return answer
        if (reason := text(result, "stop_reason")) in ("max_tokens", "refusal"):
            raise Failure(f"Claude Code stopped early: {reason}")
        return self._answer_so_far.ending_in(answer)
