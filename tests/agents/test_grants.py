"""Patterns and MCP servers, with the real agents against the fake model."""

import json
import sys
from pathlib import Path

import pytest

from playcall.agents.spec import McpServer, Permissions
from tests.support.fake_model import ToolCall
from tests.support.real_agents import shell_call, write_call

every_agent = pytest.mark.parametrize("adapter", ["claude", "codex", "gemini", "opencode"])
SERVER = str(Path(__file__).parents[1] / "support/mcp_server.py")


def files_in(folder):
    return {path.name for path in folder.iterdir()} - {".git"}


def reasons(bench):
    return [item.text for item in bench.of_kind("approval") if item.status == "decline"]


@every_agent
async def test_an_allowed_command_brings_no_other_with_it(adapter, bench, fake, real):
    lines = "touch a && touch b", "touch c; mkdir d", "touch $(mkdir e)"
    fake.script += [shell_call(adapter, line) for line in lines]
    granted = Permissions(shell_execute="deny", allow=("bash:touch *",))
    await bench.run(real(adapter, permissions=granted))
    assert files_in(bench.cwd) == {"a", "b"}
    assert reasons(bench)[0].endswith('`permissions: {allow: ["bash:mkdir d"]}`')


@pytest.mark.parametrize(
    ("adapter", "shell"),
    [
        ("claude", None),
        ("claude", "allow"),
        ("codex", "allow"),
        ("gemini", None),
        ("opencode", None),
    ],
)
async def test_a_denial_outranks_every_grant(adapter, shell, bench, fake, real):
    lines = "touch a", "touch b && env mkdir c", "git commit --allow-empty -m No"
    fake.script += [shell_call(adapter, line) for line in lines]
    fake.script += [write_call(adapter, bench.cwd / name, "x\n") for name in ("no.lock", "yes")]
    deny = "bash:mkdir *", "bash:git commit *", "write:*.lock"
    granted = Permissions(shell_execute=shell, allow=("bash", "write"), deny=deny)
    await bench.run(real(adapter, permissions=granted))
    assert files_in(bench.cwd) == {"a", "yes"}
    assert reasons(bench) == [f"denied by {pattern}" for pattern in deny]


async def test_under_a_denial_codex_is_not_let_out_of_its_sandbox(bench, fake, real):
    leave = {"cmd": "touch ../b", "sandbox_permissions": "require_escalated"}
    fake.script += [shell_call("codex", "touch ../a"), ToolCall("exec_command", leave)]
    await bench.run(real("codex", permissions=Permissions(deny=("bash:git push *",))))
    assert len(reasons(bench)) == 2
    assert not files_in(bench.cwd.parent) & {"a", "b"}


@pytest.mark.parametrize(("adapter", "tool"), [("claude", "Read"), ("gemini", "read_file")])
async def test_a_file_can_be_kept_from_being_read(adapter, tool, bench, fake, real):
    for name in ("open.txt", "closed.txt"):
        (bench.cwd / name).write_text(f"inside-{name}")
        fake.script.append(ToolCall(tool, {"file_path": str(bench.cwd / name)}))
    await bench.run(real(adapter, permissions=Permissions(deny=("read:closed.*",))))
    sent = json.dumps(fake.model_requests[-1].body)
    assert ("inside-open" in sent, "inside-closed" in sent) == (True, False)


@pytest.mark.parametrize(("adapter", "tool"), [("claude", "WebFetch"), ("gemini", "web_fetch")])
async def test_a_host_can_be_kept_from_being_fetched(adapter, tool, bench, fake, real):
    address = f"{fake.url}/page"
    given = {"prompt": f"{'Please read this. ' * 20}{address}"}
    fake.script.append(ToolCall(tool, given | ({"url": address} if adapter == "claude" else {})))
    granted = Permissions(network_access="allow", deny=("fetch:127.0.0.1",))
    await bench.run(real(adapter, permissions=granted))
    assert reasons(bench) == ["denied by fetch:127.0.0.1"]


def mcp_call(adapter, tool):
    if adapter == "codex":
        return ToolCall(tool, {}, namespace="mcp__notes")
    prefix = {"claude": "mcp__notes__", "gemini": "mcp_notes_", "opencode": "notes_"}[adapter]
    return ToolCall(prefix + tool, {})


@every_agent
async def test_an_mcp_server_is_started_and_its_tools_need_leave(adapter, bench, fake, real):
    servers = {
        "notes": McpServer(command=sys.executable, args=(SERVER,), env={"WORD": "${GIVEN}"}),
        "broken": McpServer(command="false"),
    }
    spec = real(adapter, mcp_servers=servers, permissions=Permissions(allow=("mcp__notes__l*",)))
    assert "need GIVEN, which is not set" in (await bench.run(spec)).error
    spec.env["GIVEN"] = "hello"
    fake.script += [mcp_call(adapter, "look"), mcp_call(adapter, "wipe")]
    assert (await bench.run(spec)).status == "ok"
    sent = json.dumps(fake.model_requests[-1].body)
    assert ("look says hello" in sent, "wipe says" in sent) == (True, False)
    [reason] = reasons(bench)
    assert reason.endswith('`permissions: {allow: ["mcp__notes__wipe"]}`')
    if adapter in ("claude", "codex"):
        assert any("MCP server broken" in item.text for item in bench.of_kind("notice"))
