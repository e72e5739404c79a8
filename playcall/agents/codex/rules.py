"""The user's own Codex rules. A command that one allows runs unasked, and outside the sandbox.

``codex app-server`` has no switch for them, so they are read here to see what they would undo.
"""

import ast
import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path

from playcall.agents import patterns
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.base import Failure
from playcall.agents.loose_json import objects, text
from playcall.ports.wire import JsonObject

_MAX_PREFIXES = 1000


def allowed_commands(config: JsonObject) -> dict[str, Path]:
    """The starts of the commands that rules allow, each with its file, given ``config/read``."""
    layers = (it["name"] for it in objects(config, "layers") if not it.get("disabledReason"))
    folders = (
        text(it, "dotCodexFolder") or Path(text(it, "file")).parent
        for it in layers
        if text(it, "type") in ("user", "project", "system")
    )
    files = (file for folder in folders for file in Path(folder, "rules").glob("*.rules"))
    return {start: file for file in files for start in _starts(file)}


def check_denials(access: ToolAccess, allowed: dict[str, Path]) -> None:
    """Raise `Failure` if a rule would let a denied command run."""
    given = access.permissions
    for start, file in allowed.items():
        granted = patterns.allowing(given.allow, "bash", start, access.cwd)
        denied = given.shell_execute == "deny" and not granted
        if denied or patterns.may_deny_command(given.deny, start):
            what = f"`{start}`" if start else "some commands"
            raise Failure(
                f"Codex would run {what} in spite of the agent's `permissions`, as {file} allows "
                "it; remove that rule, or give the agent a CODEX_HOME of its own in `env`"
            )


def _starts(file: Path) -> Iterator[str]:
    """Rules are Starlark, which reads as Python. What cannot be told may allow any command."""
    try:
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Call(ast.Name("prefix_rule"), positional, keywords):
                    named = dict(zip(("pattern", "decision"), positional, strict=False))
                    named |= {str(it.arg): it.value for it in keywords}
                    if ast.literal_eval(named.get("decision", ast.Constant("allow"))) == "allow":
                        words = ast.literal_eval(named["pattern"])
                        choices = ([it] if isinstance(it, str) else it for it in words)
                        starts = itertools.islice(itertools.product(*choices), _MAX_PREFIXES)
                        yield from map(shlex.join, starts)
    except (OSError, SyntaxError, ValueError, TypeError, KeyError):
        yield ""
