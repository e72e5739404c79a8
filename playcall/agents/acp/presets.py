"""How to start the well-known agents that speak the Agent Client Protocol."""

import contextlib
import itertools
import tomllib
from collections.abc import Iterator
from pathlib import Path

import attrs

from playcall.agents.acp.adapter import Acp, AcpExchange, Launch
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.base import Failure, Progress
from playcall.agents.contract import Usage
from playcall.agents.loose_json import get, objects, text
from playcall.agents.programs.executable import environment
from playcall.agents.programs.logins import to_toml
from playcall.agents.programs.scratch import temporary_folder
from playcall.ports.wire import JsonObject

_GEMINI_TOOLS = {
    "bash": ("run_shell_command",),
    "write": ("write_file", "replace"),
    "read": ("read_file", "read_many_files"),
    "fetch": ("web_fetch", "google_web_search"),
    "mcp": ("mcp_*",),
}
# Its models stop a few tokens short of 65,536, thoughts included.
_GEMINI_MOST_OUTPUT = 65_400
_GEMINI_LONG_ANSWER = 100_000


class _GeminiExchange(AcpExchange):
    """Gemini CLI ends a turn as usual however the model's last answer ended."""

    async def choose_settings(self, opened: JsonObject) -> None:
        """Its model is chosen on the command line, and it has no choice of effort."""

    def read_usage(self, counts: JsonObject) -> Usage:
        # Its total leaves out the thoughts, though they are charged as output.
        usage, thoughts = super().read_usage(counts), get(int, counts, "thoughtTokens")
        output = get(int, counts, "outputTokens")
        return attrs.evolve(usage, output=output + thoughts) if output and thoughts else usage

    async def count_request(self, size: int) -> None:
        await super().count_request(size)
        await self._flush()  # At a spend cap, a message just before may be the answer.
        self._model_answered()
        # Its counts come only when the turn ends, too late for a spend cap. Until then, take the
        # cheapest reading of each request's size: all is input, and what was sent before is cached.
        cached = sum(map(min, itertools.pairwise(sizes := self._request_sizes)))
        await self.progress.used(Usage(input=sum(sizes), output=0, cached_input=cached))

    async def notified(self, method: str, params: JsonObject) -> None:
        await super().notified(method, params)
        # Where there are counts, they follow each whole answer. After a tool call, nothing else
        # shows that a stream broke off.
        if self._request_sizes and text(params, "update", "sessionUpdate") == "agent_message_chunk":
            self._stream_broken = True

    async def finish(self, result: JsonObject) -> None:
        await super().finish(result)
        # The count is the turn's total, so with several requests it takes a long answer too.
        from_last = not self._tool_calls or sum(map(len, self._answer)) > _GEMINI_LONG_ANSWER
        if from_last and (self.progress.usage.output or 0) >= _GEMINI_MOST_OUTPUT:
            raise Failure("Gemini CLI stopped early: max_tokens")


class Gemini(Acp):
    name = "Gemini CLI"
    key_fix = "run `gemini` to sign in, or set a valid GEMINI_API_KEY"
    exchange = _GeminiExchange

    @contextlib.contextmanager
    def launch(self, access: ToolAccess) -> Iterator[Launch]:
        mode = "yolo" if access.bypassed else "default"
        arguments = ["--acp", "--skip-trust", f"--approval-mode={mode}"]
        arguments += [
            f"--include-directories={root}" for root in access.extra_roots if root.is_dir()
        ]
        if self.spec.model:
            arguments.append(f"--model={self.spec.model}")
        with temporary_folder() as folder:
            if rule := self._rule(access):
                policy = Path(folder, "policy.toml")
                # This file takes the place of the user's own, whose denials must still come first.
                denials = (it | {"priority": 999} for it in self._own_denials())
                rules = rule | {"priority": 998}, *denials
                policy.write_text("".join(f"[[rule]]\n{to_toml(it)}" for it in rules))
                arguments.append(f"--policy={policy}")
            yield arguments, {}

    async def work(self, progress: Progress) -> str:
        if self.spec.effort:
            notice = "Gemini CLI ignores `effort`; set `modelConfigs` in its own settings"
            await progress.note("notice", notice)
        return await super().work(progress)

    def _own_denials(self) -> Iterator[JsonObject]:
        env = environment(self.spec)
        home = env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home()
        for file in Path(home, ".gemini/policies").glob("*.toml"):
            # Gemini CLI, too, passes over a file that it cannot read.
            with contextlib.suppress(OSError, ValueError):
                rules = objects(tomllib.loads(file.read_text()), "rule")
                yield from (it for it in rules if it.get("decision") == "deny")

    @staticmethod
    def _rule(access: ToolAccess) -> JsonObject | None:
        """A policy rule that outranks the user's own, so that these requests reach `ToolAccess`."""
        if not access.progress.turn.tools:
            return {"toolName": "*", "decision": "deny"}
        # It has no sandbox to keep a command from writing.
        may_run = access.may_run and access.may_edit
        unasked = {"write": access.may_edit, "bash": may_run, "fetch": access.may_search}
        tools = [
            name
            for kind, names in _GEMINI_TOOLS.items()
            if access.has_denials_for(kind) or not unasked.get(kind, True)
            for name in names
        ]
        return {"toolName": tools, "decision": "ask_user"} if tools else None


class Kimi(Acp):
    name = "Kimi"
    key_fix = "run `kimi login`"
    arguments = ("acp",)
