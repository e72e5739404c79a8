"""Which program an agent is, and the environment that it gets."""

import os
import shutil
from pathlib import Path

from playcall.agents.secrets.redaction import secrets_in
from playcall.agents.spec import AgentSpec
from playcall.supervision.confinement import added_environment, inherited_environment

_INSTALLERS = {
    "claude": "npm install -g @anthropic-ai/claude-code",
    "codex": "npm install -g @openai/codex",
    "gemini": "npm install -g @google/gemini-cli",
    "kimi": "uv tool install kimi-cli",
    "opencode": "npm install -g opencode-ai",
}

_METERED_BY = {
    "claude": (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
    ),
    "codex": ("CODEX_API_KEY", "OPENAI_API_KEY"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"),
}
_KEPT_WHEN_CLEARED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "TZ")


def program(spec: AgentSpec) -> list[str]:
    name, *arguments = spec.argv or [spec.adapter]
    return [os.path.expanduser(name), *arguments]  # noqa: PTH111 (Path would drop a leading ./)


def environment(spec: AgentSpec) -> dict[str, str]:
    if spec.clear_env:
        names = *_KEPT_WHEN_CLEARED, *spec.pass_env
        kept = {name: os.environ[name] for name in names if name in os.environ}
        return {**kept, **added_environment(), **spec.env}
    return {**inherited_environment(), **spec.env}


def may_use_subscription(spec: AgentSpec) -> bool:
    """Whether nothing shows that the agent pays by the token. Its login is not looked at."""
    if spec.adapter == "codex" and secrets_in(spec.env):  # A provider names its own variable.
        return False
    names = _METERED_BY.get(spec.adapter)
    return names is not None and not any(map(environment(spec).get, names))


def why_missing(spec: AgentSpec, cwd: Path | None) -> str | None:
    """Say how to get the agent's program, or return None if it is there."""
    name = program(spec)[0]
    located = str(Path(cwd or ".", name).absolute()) if os.sep in name else name
    if shutil.which(located, path=environment(spec).get("PATH")):
        return None
    if spec.command:
        return f"cannot find a program {name!r} to run; correct the agent's `command`"
    return f"{name} is not installed; run `{_INSTALLERS[name]}`, or set `command` to its path"


def why_keyless(spec: AgentSpec) -> str | None:
    """Say what is wrong with an endpoint's key without showing it, or return None."""
    if not (variable := spec.key_variable):
        return None
    if not (key := os.environ.get(variable, "").strip()):
        return f"{variable} is not set; export it, or set `baseUrl` to a server that needs no key"
    if not (key.isascii() and key.isprintable()):
        return f"{variable} holds a line break or another character that no key has; set it again"
    return None
