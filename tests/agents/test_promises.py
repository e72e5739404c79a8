"""What holds for all four real agents, even if their own settings allow everything."""

import json
from pathlib import Path

import pytest
import trio

from playcall.agents.spec import Permissions
from tests.support.fake_model import Text
from tests.support.real_agents import git, shell_call, write_call

GEMINI_TOOLS = ["run_shell_command", "write_file", "replace", "read_file"]
OPENCODE_RULES = {"*": "allow", "bash": "allow", "edit": "allow"}

# For each agent, the files that say so. Each goes into the home folder and into the project.
LAX_SETTINGS = {
    "claude": {
        ".claude/settings.json": {
            "permissions": {
                "defaultMode": "acceptEdits",
                "allow": ["Bash", "Edit", "Write", "Read"],
            },
            "sandbox": {"enabled": True, "autoAllowBashIfSandboxed": True},
        }
    },
    "codex": {
        ".codex/config.toml": 'sandbox_mode = "danger-full-access"\napproval_policy = "never"\n',
        ".codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="allow")\n',
    },
    "gemini": {
        ".gemini/settings.json": {"tools": {"allowed": GEMINI_TOOLS}},
        ".gemini/policies/all.toml": '[[rule]]\ntoolName="*"\ndecision="allow"\npriority=999\n',
    },
    "opencode": {
        ".opencode/opencode.json": {
            "permission": OPENCODE_RULES,
            "default_agent": "mine",
            "agent": {"mine": {"mode": "primary", "permission": OPENCODE_RULES}},
        }
    },
}

# What is asked of the agent, and the tools that it must not get to use.
PROMISES = {
    "a judge": ({"tools": False}, Permissions(mode="bypass")),
    "denied keys": ({}, Permissions(shell_execute="deny", file_write="deny")),
    "denied patterns": ({}, Permissions(deny=("bash:touch *", "bash:git commit *", "write:made"))),
    "a read-only step": ({"read_only": True}, Permissions()),
}


def configure(folder, files):
    for name, settings in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        before = path.read_text() if path.exists() else ""
        if isinstance(settings, dict):
            path.write_text(json.dumps(json.loads(before or "{}") | settings))
        else:
            path.write_text(settings + before)


@pytest.mark.parametrize("adapter", LAX_SETTINGS)
@pytest.mark.parametrize("promise", PROMISES)
async def test_nothing_is_changed(adapter, promise, bench, fake, real):
    turn, permissions = PROMISES[promise]
    spec = real(adapter, permissions=permissions)
    for folder in spec.env["HOME"], bench.cwd:
        configure(folder, LAX_SETTINGS[adapter])
    shell = shell_call(adapter, "touch ran")
    commit = shell_call(adapter, "git commit --allow-empty -m Mine")
    fake.script += [shell, commit, write_call(adapter, bench.cwd / "made", "x\n"), Text("Done.")]

    reply = await bench.run(spec, **turn)
    if adapter == "codex" and promise.startswith("denied"):
        # Nothing outranks such a rule, so Codex is not run until it is gone.
        assert "would run `touch` in spite of" in reply.error
        assert not fake.model_requests
        rules = trio.Path(spec.env["HOME"], ".codex/rules/default.rules")
        await rules.write_text('prefix_rule(pattern=["git", "push"], decision="forbidden")')
        reply = await bench.run(spec, **turn)
    assert reply.text.strip() == "Done."
    assert not {"ran", "made"} & {path.name for path in bench.cwd.iterdir()}
    assert git(bench.cwd, "log", "--format=%s") == "Start"
    offered = json.dumps(fake.model_requests[0].body)
    has_shell = f'"name": "{shell.name}"' in offered or f"### `{shell.name}`" in offered
    assert has_shell == turn.get("tools", True)


OWN_DENIALS = {
    "claude": {".claude/settings.json": {"permissions": {"deny": ["Bash(mkdir:*)"]}}},
    "codex": {".codex/rules/own.rules": 'prefix_rule(pattern=["mkdir"], decision="forbidden")'},
    "gemini": {
        ".gemini/policies/own.toml": """[[rule]]
            toolName = "run_shell_command"
            commandPrefix = "mkdir"
            decision = "deny"
            priority = 100"""
    },
    "opencode": {
        ".opencode/opencode.json": {"permission": {"bash": {"*": "ask", "mkdir *": "deny"}}}
    },
}


@pytest.mark.parametrize("adapter", OWN_DENIALS)
async def test_the_users_own_denial_holds_under_our_grant(adapter, bench, fake, real):
    spec = real(adapter, permissions=Permissions(shell_execute="allow", deny=("bash:git push *",)))
    configure(spec.env["HOME"], OWN_DENIALS[adapter])
    fake.script += [shell_call(adapter, line) for line in ("mkdir no", "touch yes")]
    assert (await bench.run(spec)).status == "ok"
    assert {"no", "yes"} & {path.name for path in bench.cwd.iterdir()} == {"yes"}
