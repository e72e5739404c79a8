"""Which coding agents this machine has. None of them is started."""

from playcall.agents.registry import readiness
from playcall.agents.spec import AgentSpec

CODING_AGENTS = ("claude", "codex", "gemini", "opencode", "kimi")


def installed_agents() -> list[str]:
    return [name for name in CODING_AGENTS if readiness(AgentSpec(name)) is None]


def coder_and_reviewer(agents: list[str]) -> tuple[str, str]:
    """A coder and a reviewer, who differ if they can: a second model sees other mistakes."""
    return agents[0], agents[:2][-1]


def no_agent_installed() -> str:
    fixes = [f"  {readiness(AgentSpec(name))}" for name in CODING_AGENTS[:3]]
    return "\n".join(["no coding agent is installed; any one of these will do", *fixes])
