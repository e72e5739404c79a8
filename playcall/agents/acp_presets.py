"""How to start the well-known agents that speak the Agent Client Protocol."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import attrs

from playcall.agents import acp_events as events
from playcall.agents.acp import Acp, Launch
from playcall.agents.base import Progress
from playcall.agents.contract import Usage
from playcall.agents.gate import Gate
from playcall.agents.scratch import temporary_folder
from playcall.agents.shapes import get
from playcall.ports.wire import JsonObject

_GEMINI_TOOLS = {
    "bash": ("run_shell_command",),
    "write": ("write_file", "replace"),
    "read": ("read_file", "read_many_files"),
    "fetch": ("web_fetch", "google_web_search"),
    "mcp": ("mcp_*",),
}


class Gemini(Acp):
    name = "Gemini CLI"
    key_fix = "run `gemini` to sign in, or set a valid GEMINI_API_KEY"

    @contextlib.contextmanager
    def launch(self, gate: Gate) -> Iterator[Launch]:
        mode = "yolo" if gate.bypassed else "default"
        arguments = ["--acp", "--skip-trust", f"--approval-mode={mode}"]
        arguments += [f"--include-directories={root}" for root in gate.extra_roots if root.is_dir()]
        if self.spec.model:
            arguments.append(f"--model={self.spec.model}")
        with temporary_folder() as folder:
            if rule := self._rule(gate):
                policy = Path(folder, "policy.toml")
                policy.write_text(f"[[rule]]\n{rule}\npriority = 999\n")
                arguments.append(f"--policy={policy}")
            yield Launch(arguments)

    async def work(self, progress: Progress) -> str:
        if self.spec.effort:
            notice = "Gemini CLI ignores `effort`; set `modelConfigs` in its own settings"
            await progress.note("notice", notice)
        return await super().work(progress)

    @staticmethod
    def _rule(gate: Gate) -> str | None:
        """A policy rule that outranks the user's own, so that these requests reach the gate."""
        if not gate.progress.turn.tools:
            return 'toolName = "*"\ndecision = "deny"'
        unasked = {"write": gate.may_edit, "bash": gate.may_run, "fetch": gate.may_search}
        tools = [
            name
            for kind, names in _GEMINI_TOOLS.items()
            if gate.screens(kind) or not unasked.get(kind, True)
            for name in names
        ]
        return f'toolName = {json.dumps(tools)}\ndecision = "ask_user"' if tools else None

    def usage(self, counts: JsonObject) -> Usage:
        # Its total leaves out the thoughts, though they are charged as output.
        usage, thoughts = events.usage(counts), get(int, counts, "thoughtTokens")
        output = get(int, counts, "outputTokens")
        return attrs.evolve(usage, output=output + thoughts) if output and thoughts else usage


class Kimi(Acp):
    name = "Kimi"
    key_fix = "run `kimi login`"

    @contextlib.contextmanager
    def launch(self, gate: Gate) -> Iterator[Launch]:
        yield Launch(["acp"], model=self.spec.model, effort=self.spec.effort)
