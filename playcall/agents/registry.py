"""From the description of an agent to the adapter that runs it."""

import functools
import pkgutil
from collections.abc import Callable
from pathlib import Path

from playcall.agents.contract import Agent
from playcall.agents.programs.confined import ConfinedAgent
from playcall.agents.programs.executable import why_keyless, why_missing
from playcall.agents.spec import AgentSpec
from playcall.supervision.confinement import current_sandbox

_CLASSES = {
    "claude": "claude.adapter:Claude",
    "codex": "codex.adapter:Codex",
    "gemini": "acp.presets:Gemini",
    "kimi": "acp.presets:Kimi",
    "opencode": "acp.opencode:OpenCode",
    "acp": "acp.adapter:Acp",
    "openai": "openai:OpenAi",
    "command": "command:CommandAgent",
    "scripted": "scripted:Scripted",
    "function": "function:FunctionAgent",
}


def make_agent(spec: AgentSpec) -> Agent:
    """Return a new agent. Make one for each player of each session; nothing starts until a turn."""
    if (sandbox := current_sandbox()) and spec.takes("command"):
        return ConfinedAgent(spec, sandbox, _adapter(spec.adapter))
    return _adapter(spec.adapter)(spec)


@functools.cache
def _adapter(name: str) -> Callable[[AgentSpec], Agent]:
    adapter: Callable[[AgentSpec], Agent] = pkgutil.resolve_name(f"{__package__}.{_CLASSES[name]}")
    return adapter


def readiness(spec: AgentSpec, cwd: Path | None = None) -> str | None:
    """Say why the agent cannot run in ``cwd`` and how to fix that, or return None if it can.

    This starts no program, calls no model and reads no login.
    """
    if spec.adapter == "openai":
        from playcall.agents.http import proxy_problem  # Importing httpx is slow.

        return why_keyless(spec) or proxy_problem(spec.endpoint)
    return why_missing(spec, cwd) if spec.takes("command") else None
