"""OpenCode, through the Agent Client Protocol and a plugin of ours.

The protocol alone will not do. It has no word of retries, counts only a turn's last request, and
passes a cut answer as whole. Nor do OpenCode's permission rules: an agent's own outrank those from
outside, and a command line such as ``> file`` is never asked about. So the plugin puts each tool
call to `ToolAccess`, and the user's own rules apply after that, unchanged.
"""

import contextlib
import importlib.resources
import json
import re
import secrets
import shlex
from collections.abc import Iterator

import attrs

from playcall.agents.acp.adapter import Acp, AcpExchange, Launch
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.base import Failure
from playcall.agents.contract import Decision, Usage
from playcall.agents.cost.tokens import add_usage
from playcall.agents.loose_json import get, number, text
from playcall.agents.programs.child import Child
from playcall.agents.programs.executable import environment
from playcall.agents.programs.scratch import temporary_folder
from playcall.agents.retries import seconds_until
from playcall.ports.wire import JsonObject

# Each would wait for an answer that the protocol cannot carry; `task` for those of its subagent.
_UNANSWERABLE = ("task", "question", "plan_enter", "plan_exit")
_HARMLESS = ("todowrite", "skill", "invalid")
_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):([^\n]*)", re.M)
# Before it loads any plugin, OpenCode installs a package, for over a minute if it is offline.
_NPM = {"npm_config_fetch_retries": "0", "npm_config_fetch_timeout": "10000"}


class _Exchange(AcpExchange):
    def __init__(self, child: Child, access: ToolAccess, agent: Acp) -> None:
        super().__init__(child, access, agent)
        self._plugin_loaded = False
        self._servers = set(agent.spec.mcp_servers)
        self._accepted: set[str] = set()
        self._finish = ""

    async def open_session(self) -> JsonObject:
        opened = await super().open_session()
        if not self._plugin_loaded:
            fix = "unset OPENCODE_PURE, or upgrade OpenCode"
            raise Failure(f"OpenCode did not load the plugin that enforces `permissions`; {fix}")
        return opened

    async def notified(self, method: str, params: JsonObject) -> None:
        match method:
            case "_playcall/ready":
                self._plugin_loaded = True
                self._servers.update(get(list, params, "servers") or ())
            case "_playcall/retry":
                self.drop_answer()
                delay = seconds_until((number(params, "next") or 0) / 1000)
                await self.retries.retrying_after(text(params, "message"), delay)
            case "_playcall/step":
                self._finish = text(params, "reason")
                total = add_usage(self.progress.usage, _usage(params))
                # It prices at 0 a model that it has no price for.
                await self.progress.used(attrs.evolve(total, cost_usd=total.cost_usd or None))
            case _ if text(params, "update", "sessionUpdate") != "usage_update":
                await super().notified(method, params)

    async def finish(self, result: JsonObject) -> None:
        if self._finish != "stop":
            raise Failure(f"OpenCode stopped early: {self._finish or 'no reason given'}")

    async def asked(self, method: str, params: JsonObject) -> JsonObject | None:
        if method != "_playcall/tool":
            return await super().asked(method, params)
        decision = await self._decide_tool(text(params, "tool"), get(dict, params, "args") or {})
        if decision and decision.decision == "accept":
            self._accepted.add(text(params, "callID"))
        return attrs.asdict(decision or Decision("accept", "it needs no leave"))

    async def _decide_tool(self, tool: str, given: JsonObject) -> Decision | None:
        """Decide on a tool call, or return None for one that is left to OpenCode's own rules."""
        access, path = self.access, text(given, "filePath") or text(given, "path")
        if not self.progress.turn.tools:
            return await access.other(tool)
        match tool:
            case "bash":
                line, folder = text(given, "command"), text(given, "workdir")
                elsewhere = not (access.cwd / folder).resolve().is_relative_to(access.cwd)
                return await access.command(
                    f"cd {shlex.quote(folder)} && {line}" if elsewhere else line
                )
            case "edit" | "write":
                return await access.write([path])
            case "apply_patch":
                paths = _PATCHED_FILE.findall(text(given, "patchText"))
                return await access.write([name.strip() for name in paths])
            case "read" | "glob" | "grep" | "lsp":
                inside = (access.cwd / path).resolve().is_relative_to(access.cwd)
                return await (access.denial("read", path) if inside else access.read(path))
            case "webfetch" | "websearch":
                return await access.fetch(text(given, "url") or text(given, "query"))
        return await (
            access.denial(tool, "") if tool in _HARMLESS else access.other(self._pattern_name(tool))
        )

    def _pattern_name(self, tool: str) -> str:
        """OpenCode calls an MCP tool ``server_tool``."""
        for server in sorted(self._servers, key=len, reverse=True):
            if tool.startswith(prefix := re.sub(r"[^\w-]", "_", server, flags=re.ASCII) + "_"):
                return f"mcp__{server}__{tool.removeprefix(prefix)}"
        return tool

    async def decide(self, call: JsonObject) -> Decision:
        """Answer a request that OpenCode's own rules raise."""
        if text(call, "toolCallId") in self._accepted:
            return Decision("accept", "it was accepted just before")
        return await super().decide(call)


class OpenCode(Acp):
    name = "OpenCode"
    key_fix = "run `opencode auth login`"
    exchange = _Exchange

    @contextlib.contextmanager
    def launch(self, access: ToolAccess) -> Iterator[Launch]:
        given = environment(self.spec)
        # It also listens on loopback, where any local user could otherwise give it orders.
        wanted = {**_NPM, "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe()}
        env = {name: value for name, value in wanted.items() if not given.get(name)}
        with temporary_folder() as folder:
            plugin, config = folder / "playcall.js", folder / "config.json"
            source = importlib.resources.files("playcall.agents.acp") / "opencode_plugin.js"
            plugin.write_bytes(source.read_bytes())
            inline = bool(given.get("OPENCODE_CONFIG"))
            variable = "OPENCODE_CONFIG_CONTENT" if inline else "OPENCODE_CONFIG"
            if given.get(variable):
                raise Failure(f"OpenCode needs OPENCODE_CONFIG or {variable} left for playcall")
            denied = _UNANSWERABLE if access.progress.turn.tools else ("*",)
            options = {"denied": denied, "variables": [*env, variable]}
            config.write_text(settings := json.dumps({"plugin": [[plugin.as_uri(), options]]}))
            env[variable] = settings if inline else str(config)
            yield ["acp"], env


def _usage(step: JsonObject) -> Usage:
    """Its input leaves out the cache, and its output the reasoning."""
    keys = ("input",), ("output",), ("reasoning",), ("cache", "read"), ("cache", "write")
    fresh, said, thought, read, written = (get(int, step, "tokens", *key) or 0 for key in keys)
    if not (tokens_in := fresh + read + written):  # The provider gave no count.
        return Usage()
    return Usage(tokens_in, said + thought, read, written, number(step, "cost"))
