"""The real Claude Code, Codex, Gemini CLI and OpenCode, set up to know nothing but a fake model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from playcall.agents.spec import AgentSpec
from tests.support.fake_model import ToolCall

TOOLS = Path(__file__).parents[2] / ".tools/node_modules/.bin"
PLAYCALL = Path(sys.executable).with_name("playcall")
KEY = "dummy-key"

CODEX_CONFIG = """\
model_provider = "fake"
check_for_update_on_startup = false
analytics = {{ enabled = false }}
feedback = {{ enabled = false }}
[model_providers.fake]
name = "fake"
base_url = "{url}/v1"
env_key = "FAKE_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
OPENCODE_SWITCHES = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
GIT_CONFIG = "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"

# The search path has these and nothing else, so no agent of the machine's own can be found.
UTILITIES = """awk basename bash bwrap cat chmod cp cut date diff dirname echo env false find git
grep head id kill ln ls mkdir mktemp mv node nohup pgrep printf ps pwd readlink rm sed setsid sh
sleep socat sort stat stty tail tee test touch tr true uname wc which xargs"""


def clean_env(folder):
    """A whole environment for running `playcall` or an agent, with its home under ``folder``."""
    home, programs = Path(folder, "home"), Path(folder, "bin")
    if not (home / ".gitconfig").exists():
        home.mkdir(parents=True, exist_ok=True)
        programs.mkdir(exist_ok=True)
        (home / ".gitconfig").write_text(GIT_CONFIG)
        search = os.pathsep.join([*os.get_exec_path(), str(PLAYCALL.parent)])
        for name in UTILITIES.split():
            if found := shutil.which(name, path=search):
                (programs / name).symlink_to(found)
        (programs / "playcall").symlink_to(PLAYCALL)
        for name in ("python", "python3"):  # A link would not find the virtual environment.
            (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
            (programs / name).chmod(0o755)
    return {
        "PATH": str(programs),
        "HOME": str(home),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "XDG_STATE_HOME": str(home / ".local/state"),
        "LANG": "C.UTF-8",
        "SHELL": str(programs / "bash"),
    }


def agent_block(adapter, fake, folder, **keys):
    """The config block of `claude`, `codex`, `gemini` or `opencode`, talking to ``fake``."""
    assert (TOOLS / adapter).exists(), "`make test` installs the real agents"
    env = clean_env(folder)
    settings = Path(env["HOME"], f".{adapter}")
    settings.mkdir(exist_ok=True)
    block = {"adapter": adapter, "command": [str(TOOLS / adapter)], "clearEnv": True, "env": env}
    if adapter == "claude":
        env["ANTHROPIC_BASE_URL"], env["ANTHROPIC_API_KEY"] = fake.url, KEY
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        env["DISABLE_TELEMETRY"] = env["DISABLE_AUTOUPDATER"] = "1"
    elif adapter == "codex":
        env["FAKE_KEY"] = KEY
        (settings / "config.toml").write_text(CODEX_CONFIG.format(url=fake.url))
    elif adapter == "opencode":
        env |= {f"OPENCODE_DISABLE_{name}": "1" for name in OPENCODE_SWITCHES}
        (settings / "opencode.json").write_text(json.dumps(_opencode_config(fake)))
    else:
        env["GOOGLE_GEMINI_BASE_URL"], env["GEMINI_API_KEY"] = fake.url, KEY
        (settings / "settings.json").write_text(json.dumps(GEMINI_SETTINGS))
        block["model"] = "gemini-2.5-pro"  # Without one, routing calls use up the script.
    return block | keys


def _opencode_config(fake):
    model = {
        "reasoning": True,
        "cost": {"input": 2, "output": 10, "cache_read": 1},
        "limit": {"context": 200_000, "output": 8000},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{fake.url}/v1", "apiKey": KEY},
        "models": {"m": model},
    }
    # A request for a title would use up the script.
    return {
        "model": "fake/m",
        "provider": {"fake": provider},
        "agent": {"title": {"disable": True}},
    }


def agent_spec(adapter, fake, folder, **fields):
    """The same block as an ``AgentSpec``."""
    block = agent_block(adapter, fake, folder)
    block["clear_env"], block["command"] = block.pop("clearEnv"), tuple(block["command"])
    return AgentSpec(**block | fields)


def shell_call(adapter, command):
    """The model's reply that makes this agent run a command."""
    if adapter == "codex":
        return ToolCall("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000})
    name = {"claude": "Bash", "gemini": "run_shell_command", "opencode": "bash"}[adapter]
    return ToolCall(name, {"command": command})


def write_call(adapter, path, text):
    """The model's reply that makes this agent create a file, at an absolute path."""
    if adapter == "codex":
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
        return ToolCall("apply_patch", patch)
    if adapter == "opencode":
        return ToolCall("write", {"filePath": str(path), "content": text})
    name = "Write" if adapter == "claude" else "write_file"
    return ToolCall(name, {"file_path": str(path), "content": text})


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def repository(folder):
    """Make ``folder`` a Git repository with one commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Start")
    return folder
