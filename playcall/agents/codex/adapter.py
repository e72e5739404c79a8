"""Codex, through the JSON-RPC protocol of ``codex app-server``."""

import contextlib
import importlib.metadata
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

from playcall.agents.approvals.planted import nothing_planted
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.base import Adapter, Failure, ForkPoint, Progress, png_url, valid_text
from playcall.agents.codex import events, rules, settings
from playcall.agents.contract import MidTurnMessage
from playcall.agents.cost.tokens import add_usage
from playcall.agents.loose_json import get, text
from playcall.agents.mcp import servers_for
from playcall.agents.programs.child import Child, open_child
from playcall.agents.programs.rpc import RpcClient
from playcall.agents.programs.scratch import temporary_folder
from playcall.agents.retries import Retries, stated_wait
from playcall.agents.spec import AgentSpec
from playcall.agents.strict_schema import reply_token_limit, strict_form
from playcall.ports.wire import Json, JsonObject
from playcall.supervision.confinement import current_sandbox

_CHARACTERS_PER_TOKEN = 4


class Codex(Adapter):
    async def work(self, progress: Progress) -> str:
        access = await ToolAccess.open(self.spec, progress)
        arguments = ("app-server", "--listen", "stdio://")
        async with nothing_planted(self.spec, access, ".codex"):
            with _scratch_and_cleanup(access) as scratch:
                async with open_child(self.spec, progress.turn.cwd, arguments) as child:
                    answer = await _Exchange(child, access).run(self.spec, scratch)
                    await child.dismiss()
        return answer


@contextlib.contextmanager
def _scratch_and_cleanup(access: ToolAccess) -> Iterator[Path]:
    """Yield a temporary folder for its commands, and mend what they leave in the repository."""
    if current_sandbox():  # A lab's sandbox has its own /tmp, and is thrown away.
        yield Path("/tmp")
        return
    guard = access.repository.guarded() if access.repository else contextlib.nullcontext()
    with guard, settings.mount_points_removed(access), temporary_folder() as scratch:
        yield scratch


class _Exchange(RpcClient):
    def __init__(self, child: Child, access: ToolAccess) -> None:
        super().__init__(child)
        self._access, self._progress = access, access.progress
        self._retries = Retries(
            access.progress,
            "Codex",
            key_fix="run `codex login`, or set a valid key for its model provider",
            address_fix="check the network and the provider's `base_url` in Codex's config.toml",
        )
        self._thread = self._turn_id = ""
        self._unheard: dict[str, MidTurnMessage] = {}
        self._started = False
        self._room = 0
        self._ending: JsonObject | None = None
        self._answer = events.Answer()
        self._totals: dict[str, Json] = {}
        self._limits = events.RateLimits()
        self._running: dict[str, JsonObject] = {}

    async def run(self, spec: AgentSpec, scratch: Path) -> str:
        turn = self._progress.turn
        # Codex takes no token limit, so characters are counted here.
        self._room = reply_token_limit(spec.effort) * _CHARACTERS_PER_TOKEN
        client = {"name": "playcall", "version": importlib.metadata.version("playcall")}
        await self.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.send(method="initialized")
        await self._open_thread(spec, scratch)
        content = [{"type": "image", "url": png_url(image)} for image in turn.images]
        started = await self.call(
            "turn/start",
            threadId=self._thread,
            input=[*content, {"type": "text", "text": valid_text(turn.prompt)}],
            effort=spec.effort,
            outputSchema=turn.reply_schema and strict_form(turn.reply_schema),
            environments=None if turn.tools else [],
        )
        self._turn_id = text(started, "turn", "id")
        with self.child.relaying(turn, self._steer):
            while self._ending is None:
                await self.serve()
        if (status := text(self._ending, "status")) != "completed":
            error = self._ending.get("error")
            message = text(error, "message") or f"the turn was {status or 'cut short'}"
            wait = self._limits.seconds_to_reset() or stated_wait(message)
            raise self._retries.failure(events.final_status(error), message, wait)
        self._progress.resumable_as(self._thread)
        self._progress.place = text(self._ending, "id")
        return str(self._answer)

    def _steer(self, message: MidTurnMessage) -> None:
        """Codex refuses this if the turn has just ended, and the message then stays unheard."""
        self._unheard[name := str(uuid.uuid4())] = message
        self.request(
            "turn/steer",
            threadId=self._thread,
            expectedTurnId=self._turn_id,
            clientUserMessageId=name,
            input=[{"type": "text", "text": valid_text(message.text)}],
        )

    async def _open_thread(self, spec: AgentSpec, scratch: Path) -> None:
        turn = self._progress.turn
        if turn.tools:
            params = settings.permitted(self._access, scratch, await self._rules_escape_sandbox())
            params["config"] = params["config"] | settings.mcp_servers(servers_for(spec, turn))
        else:
            params = settings.without_tools(
                await self.call("config/read", cwd=str(self._access.cwd))
            )
        # Codex forgets these between processes, so a resumed thread is given them all again.
        params |= {
            "model": spec.model,
            "developerInstructions": spec.instruction,
            "approvalsReviewer": "user",
        }
        method = "thread/resume" if turn.resume else "thread/start"
        if turn.resume:
            # A new thread takes the process's folder. Were it named, Codex would mark it as
            # trusted in the user's config for good.
            params |= {"threadId": turn.resume, "excludeTurns": True, "cwd": str(self._access.cwd)}
        if fork := ForkPoint.of(turn):
            method = "thread/fork"
            params |= {"threadId": fork.conversation, "lastTurnId": fork.place}
        opened = await self.call(method, **params)
        self._thread = text(opened, "thread", "id")
        if method == "thread/resume" and self._thread != turn.resume:
            raise self._retries.conversation_lost()
        if model := text(opened, "model"):
            self._progress.runs_on(model)

    async def _rules_escape_sandbox(self) -> bool:
        """Whether the user's rules let out commands that a denial has to keep in the sandbox."""
        access, given = self._access, self._access.permissions
        confined = "deny" in (given.file_write, given.network_access)
        if not (confined or given.shell_execute == "deny" or access.has_denials_for("bash")):
            return False
        config = await self.call("config/read", cwd=str(access.cwd), includeLayers=True)
        rules.check_denials(access, allowed := rules.allowed_commands(config))
        return confined and bool(allowed)

    def refused(self, method: str, error: JsonObject) -> Failure:
        message = text(error, "message")
        reopening = method in ("thread/resume", "thread/fork")
        if reopening and re.search("no rollout found|invalid .* id|turn not found", message):
            return self._retries.conversation_lost(message)
        return Failure(f"Codex refused {method}: {message}")

    async def notified(self, method: str, params: JsonObject) -> None:
        ours = params.get("threadId", self._thread) == self._thread  # Subagents have their own.
        match method:
            case "turn/started" if ours:
                self._started = True
            case "turn/completed" if ours:
                self._ending = get(dict, params, "turn") or {}
            case "item/started" | "item/completed" if raw := get(dict, params, "item"):
                await self._item(raw, done=method == "item/completed", ours=ours)
            case "item/agentMessage/delta" if self._progress.turn.reply_schema:
                self._room -= len(text(params, "delta"))
                if self._room < 0:
                    raise Failure("Codex stopped early: its answer ran past the bound on a verdict")
            case "turn/plan/updated":
                await self._progress.note("plan", events.plan(params))
            case "thread/tokenUsage/updated":
                await self._count(text(params, "threadId"), params.get("tokenUsage"))
            case "account/rateLimits/updated":
                self._limits.update(params.get("rateLimits"))
            case "warning" | "configWarning" | "deprecationNotice":
                await self._progress.warn(text(params, "message") or text(params, "summary"))
            case "mcpServer/startupStatus/updated" if params.get("status") == "failed":
                name, why = text(params, "name"), text(params, "error")
                await self._progress.warn(f"MCP server {name}: {why or 'failed'}")
            case "error" if ours and params.get("willRetry"):
                await self._retrying(params.get("error"))

    async def _retrying(self, error: Json) -> None:
        self._answer.interrupted()
        message = text(error, "additionalDetails") or text(error, "message")
        if re.search(r"\bwss?://", message):  # If WebSockets stay shut, it turns to HTTP.
            await self._retries.announce(message)
        elif status := events.http_status(error):
            await self._retries.retrying(status, message)
        else:
            await self._retries.retrying_after(message)

    async def _item(self, raw: JsonObject, *, done: bool, ours: bool) -> None:
        if done:
            self._running.pop(text(raw, "id"), None)
            if message := self._unheard.pop(text(raw, "clientId"), None):
                self._answer = events.Answer()  # One that it gave already is outdated.
                self._progress.resumable_as(self._thread)
                await message.on_heard()
        else:
            self._running[text(raw, "id")] = raw
        if item := events.item(raw, done=done):
            self._progress.resumable_as(self._thread)
            self._retries.succeeded()
            if ours and item.kind == "message":
                self._answer.add(raw)
            elif ours and not done:
                self._answer.interrupted()
            await self._progress.emit(item)

    async def _count(self, thread: str, counts: Json) -> None:
        # Codex repeats a count now and then, and restates an earlier turn's on resuming.
        before, self._totals[thread] = self._totals.get(thread), get(dict, counts, "total")
        if self._started and self._totals[thread] != before:
            latest = events.usage(get(dict, counts, "last"))
            await self._progress.used(add_usage(self._progress.usage, latest))

    async def asked(self, method: str, params: JsonObject) -> JsonObject | None:
        match method:
            case "item/commandExecution/requestApproval":
                if host := text(params, "networkApprovalContext", "host"):
                    decision = await self._access.fetch(host)
                else:
                    line = events.inner_command(text(params, "command"))
                    decision = await self._access.command(line, leaves_sandbox=True)
                return {"decision": decision.decision}
            case "item/fileChange/requestApproval":
                change = self._running.get(text(params, "itemId"))
                return {"decision": (await self._access.write(events.changed(change))).decision}
            case "item/permissions/requestApproval":
                decision = await self._access.other("permissions", text(params, "reason"))
                accepted = decision.decision == "accept"
                return {"permissions": params.get("permissions") if accepted else {}}
            case "mcpServer/elicitation/request":
                if not text(params, "_meta", "codex_approval_kind"):
                    return {"action": "decline"}  # A form, which there is nobody to fill in.
                return {"action": (await self._access.other(self._mcp_tool(params))).decision}
            case "item/tool/requestUserInput":
                return {"answers": {}}
        return None

    def _mcp_tool(self, request: JsonObject) -> str:
        server = text(request, "serverName")
        tools = [text(raw, "tool") for raw in self._running.values() if raw.get("server") == server]
        return "__".join(["mcp", server, *tools[-1:]])
