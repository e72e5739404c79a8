"""An agent's permissions as the sandbox and tools of a Codex thread."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from playcall.agents.approvals.planted import settings_in
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.loose_json import get
from playcall.agents.spec import McpServer
from playcall.ports.wire import JsonObject

_GUARDED_IN_ROOTS = (".agents", ".aws", ".codex", ".git")
_SANDBOX_PROTECTS = (*_GUARDED_IN_ROOTS, "config.worktree")
_ALWAYS = {"features.unbounded_connection_retries": False}
_TOOL_FEATURES = (
    "shell_tool",
    "view_image",
    "goals",
    "apps",
    "plugins",
    "image_generation",
    "sleep_tool",
)


def permitted(access: ToolAccess, scratch: Path, forbid_escape: bool) -> JsonObject:
    """``scratch`` stands in for the machine's temporary folders, where others work too."""
    if access.bypassed:
        return {"sandbox": "danger-full-access", "approvalPolicy": "never", "config": _ALWAYS}
    given = access.permissions
    # When every command is asked for, the sandbox has no need to stop the approved ones.
    writable = access.may_edit or given.file_write == given.shell_execute == "ask"
    hidden = dict.fromkeys(map(str, access.progress.turn.hidden), "deny")
    if forbid_escape:  # With any path hidden, no command leaves the sandbox, whatever allows it.
        hidden[str(scratch / "playcall-hidden")] = "deny"
    # A reviewer that may change nothing still runs tests, and they need a temporary folder.
    for_tests = {str(scratch): "write"} if access.read_only else {}
    profile = {
        "extends": ":workspace" if writable else ":read-only",
        "filesystem": (_file_rules(access, scratch) if writable else for_tests) | hidden,
        "network": {"enabled": given.network_access == "allow"},
    }
    config: JsonObject = {**_ALWAYS, "permissions.playcall": profile}
    config["default_permissions"] = "playcall"
    config["shell_environment_policy.set.TMPDIR"] = str(scratch)
    if not access.may_search:
        config["web_search"] = "disabled"
    # It cannot be made to ask about just some commands, nor to keep an approved one in its sandbox.
    asks_all = (
        not access.may_run or access.has_denials_for("bash") or access.has_denials_for("write")
    )
    return {"approvalPolicy": "untrusted" if asks_all else "on-request", "config": config}


def mcp_servers(servers: Mapping[str, McpServer]) -> JsonObject:
    """The config for these servers. Codex is to ask before it uses any of their tools."""
    return {
        f"mcp_servers.{name}": {"default_tools_approval_mode": "prompt"}
        | (
            {"url": it.url, "http_headers": dict(it.headers)}
            if it.url
            else {"command": it.command, "args": list(it.args), "env": dict(it.env)}
        )
        for name, it in servers.items()
    }


def _file_rules(access: ToolAccess, scratch: Path) -> dict[str, str]:
    """Open Git's folders for commits, except the files that would run a program outside."""
    # It cannot mount over a link.
    rules = {path.resolve(): "read" for path in settings_in(access.cwd) if path.exists()}
    rules |= dict.fromkeys((scratch, *access.extra_roots), "write")
    if repository := access.repository:
        rules |= dict.fromkeys((repository.own, repository.common), "write")
        # For each of these that has no rule, every command makes a stand-in and then removes it,
        # which breaks the commands of agents in the repository's other worktrees.
        rules |= dict.fromkeys((repository.common / name for name in _GUARDED_IN_ROOTS), "write")
        present = [path for path in repository.controls if path.is_dir() or path.is_file()]
        absent = [repository.common / "hooks", repository.own / "config.worktree"]
        rules |= dict.fromkeys(present + absent, "read")
    shared = {":slash_tmp": "read", ":tmpdir": "read"}
    return shared | {str(path): access for path, access in rules.items()}


@contextlib.contextmanager
def mount_points_removed(access: ToolAccess) -> Iterator[None]:
    """Clear away the empty stand-ins that a sandbox leaves when its command is cut short."""
    roots = [access.cwd, *access.extra_roots]
    if access.repository:
        roots += [access.repository.own, access.repository.common]
    candidates = (root / name for root in roots for name in _SANDBOX_PROTECTS)
    absent = [path for path in candidates if not os.path.lexists(path)]
    try:
        yield
    except BaseException:
        for path in absent:
            with contextlib.suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif not path.stat().st_size:
                    path.unlink()
        raise


def without_tools(current: JsonObject) -> JsonObject:
    """Switch off each tool that has a switch, given the result of ``config/read``."""
    servers = get(dict, current, "config", "mcp_servers") or {}
    config = {
        **_ALWAYS,
        **{f"features.{name}": False for name in _TOOL_FEATURES},
        "mcp_servers": {name: {"enabled": False} for name in servers},
        "agents.enabled": False,
        "tools.experimental_request_user_input.enabled": False,
        "web_search": "disabled",
    }
    return {"sandbox": "read-only", "approvalPolicy": "never", "config": config, "environments": []}
