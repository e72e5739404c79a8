"""Claude Code, through its stream-json protocol."""

import base64
import json
from collections.abc import Iterator

import attrs

from playcall.agents import claude_events as events
from playcall.agents.base import Adapter, BadRequest, Failure, Progress, valid_text
from playcall.agents.child import Child, open_child
from playcall.agents.contract import Decision, Item, Turn, Usage
from playcall.agents.cost import add_usage
from playcall.agents.gate import PROTECTED, Gate
from playcall.agents.retries import Retries, seconds_until
from playcall.agents.shapes import get, number, objects, text
from playcall.agents.strict_schema import reply_token_limit
from playcall.ports.wire import JsonObject

_STREAMING = (
    *("--print", "--verbose", "--include-partial-messages"),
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


class Claude(Adapter):
    async def work(self, progress: Progress) -> str:
        turn = progress.turn
        gate = await Gate.open(self.spec, progress)
        arguments = [*_STREAMING, *self._settings(turn), *_permissions(gate)]
        env = dict(_ENVIRONMENT)
        if turn.reply_schema:
            env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(reply_token_limit(self.spec.effort))
        async with open_child(self.spec, turn.cwd, arguments, env) as child:
            child.on_stderr = progress.warn
            # These go over the pipe, since they may not fit on a command line.
            given = {"appendSystemPrompt": self.spec.instruction, "jsonSchema": turn.reply_schema}
            child.send(_control_request("initialize", given))
            child.send(_user_message(turn))
            exchange = _Exchange(child, gate)
            while (event := await child.receive()).get("type") != "result":
                await exchange.handle(event)
            answer = await exchange.finish(event)
            await child.dismiss()
        return answer

    def _settings(self, turn: Turn) -> Iterator[str]:
        if turn.resume:
            yield f"--resume={turn.resume}"
        if self.spec.model:
            yield f"--model={self.spec.model}"
        if effort := self.spec.effort:
            yield f"--effort={'low' if effort == 'minimal' else effort}"
        if self.spec.instruction:
            yield "--system-prompt-snapshot=off"  # Else a resumed conversation keeps its first one.


def _permissions(gate: Gate) -> list[str]:
    if not gate.progress.turn.tools:
        return ["--tools=", "--strict-mcp-config", "--permission-mode=default"]
    if gate.bypassed:
        return ["--permission-mode=bypassPermissions"]
    # An `ask` rule outranks the user's own `allow` rules, so these requests reach the gate.
    ask = [f"Edit(**/{name}{below})" for name in PROTECTED for below in ("", "/**")]
    if gate.repository:
        ask.append(f"Edit(/{gate.repository.hooks}/**)")
    if not gate.may_edit:
        ask += events.EDIT_TOOLS
    if not gate.may_run:
        ask += events.SHELL_TOOLS
    if not gate.may_search:
        ask += events.WEB_TOOLS
    if gate.progress.turn.ask_always:
        ask.append("mcp__*")
    # Claude Code parses the shell itself, and holds each part of a line to these rules.
    allow = ["Bash(git add:*)", "Bash(git commit:*)"] if gate.may_edit and gate.may_run else []
    return [
        f"--permission-mode={'acceptEdits' if gate.may_edit else 'default'}",
        f"--settings={json.dumps({'permissions': {'allow': allow, 'ask': ask}})}",
        "--disallowedTools=AskUserQuestion,EnterPlanMode,EnterWorktree",
        *(f"--add-dir={root}" for root in gate.extra_roots if root.is_dir()),
    ]


def _control_request(subtype: str, members: JsonObject) -> JsonObject:
    """A request to Claude Code. Its subtype serves as its id."""
    request = {"subtype": subtype} | {key: value for key, value in members.items() if value}
    return {"type": "control_request", "request_id": subtype, "request": request}


def _user_message(turn: Turn) -> JsonObject:
    png = {"type": "base64", "media_type": "image/png"}
    content: list[JsonObject] = [
        {"type": "image", "source": {**png, "data": base64.b64encode(image).decode()}}
        for image in turn.images
    ]
    # After a space, a leading slash is text and not one of Claude Code's commands.
    prompt = " " * turn.prompt.startswith("/") + valid_text(turn.prompt)
    content.append({"type": "text", "text": prompt})
    return {"type": "user", "message": {"role": "user", "content": content}}


class _Exchange:
    def __init__(self, child: Child, gate: Gate) -> None:
        self._child, self._gate, self._progress = child, gate, gate.progress
        self._retries = Retries(
            gate.progress,
            "Claude Code",
            key_fix="run `claude auth login`, or set a valid ANTHROPIC_API_KEY",
            address_fix="check the network and ANTHROPIC_BASE_URL",
        )
        self._running: dict[str, Item] = {}
        self._session: str | None = None
        self._answer_so_far = events.Answer()
        self._earlier_usage = gate.progress.usage
        self._billed = False
        self._api_error = ""
        self._limit_resets: float | None = None

    async def handle(self, event: JsonObject) -> None:
        match event:
            case {"type": "control_response", "response": {"request_id": "initialize"} as response}:
                if error := text(response, "error"):
                    raise BadRequest(f"Claude Code refused its settings: {error}")
                self._billed |= events.is_metered(get(dict, response, "response", "account"))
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
                    await self._progress.used(add_usage(self._progress.usage, usage))
            case {"type": "assistant", "error": str(error)}:
                self._api_error = error
            case {"type": "assistant"}:
                # Only now is there surely a conversation on disk for the token to name.
                self._progress.resumable_as(self._session)
                self._api_error = ""
                self._retries.succeeded()
                if not event.get("parent_tool_use_id"):
                    self._answer_so_far.add(event.get("message"))
                for block in objects(event, "message", "content"):
                    await self._said(block)
            case {"type": "user"}:
                for block in objects(event, "message", "content"):
                    if item := self._running.pop(text(block, "tool_use_id"), None):
                        await self._progress.emit(events.completed(item, block))
            case {"type": "control_request", "request_id": request_id, "request": request}:
                response = {"request_id": request_id, **await self._answer(request)}
                self._child.send({"type": "control_response", "response": response})

    def _start(self, init: JsonObject) -> None:
        self._session = get(str, init, "session_id")
        if (wanted := self._progress.turn.resume) and self._session != wanted:
            raise self._retries.conversation_lost()
        if model := text(init, "model"):
            self._progress.runs_on(model)
        self._billed |= events.is_metered(init)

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
        if text(request, "subtype") != "can_use_tool":
            return {"subtype": "error", "error": "Not supported"}
        given = get(dict, request, "input") or {}
        decision = await self._decide(text(request, "tool_name"), given)
        allow = {"behavior": "allow", "updatedInput": given}
        deny = {"behavior": "deny", "message": f"Declined: {decision.reason}"}
        return {"subtype": "success", "response": allow if decision.decision == "accept" else deny}

    async def _decide(self, tool: str, given: JsonObject) -> Decision:
        subject = events.subject(tool, given)
        if tool in events.SHELL_TOOLS:
            return await self._gate.command(subject)
        if tool in events.EDIT_TOOLS:
            return await self._gate.write([subject])
        if tool in events.READ_TOOLS:
            return await self._gate.read(subject)
        if tool in events.WEB_TOOLS:
            return await self._gate.fetch(subject)
        return await self._gate.other(tool)

    async def finish(self, result: JsonObject) -> str:
        usage: Usage = events.turn_usage(result, resumed=bool(self._progress.turn.resume))
        usage = attrs.evolve(usage, model=self._progress.usage.model)
        usage = usage if self._billed else attrs.evolve(usage, cost_usd=None)
        await self._progress.used(add_usage(self._earlier_usage, usage))
        answer = text(result, "result")
        # An API error, too, comes with the subtype "success".
        if result.get("is_error") or result.get("subtype") != "success":
            errors = "; ".join(map(str, get(list, result, "errors") or ()))
            if "No conversation found" in errors:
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
