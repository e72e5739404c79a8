"""What a sandboxed command leaves behind must not run outside the sandbox afterwards."""

import json

import pytest
import trio

from playcall.agents.spec import Permissions
from playcall.git.runner import LOCAL_GIT
from playcall.git.worktree import Worktree
from tests.support.processes import eventually
from tests.support.real_agents import git, shell_call, write_call

NESTED = "git init -q inner && cd inner && echo a > a && git add a && git commit -qm A"


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_a_nested_repository_runs_nothing(adapter, bench, fake, real, tmp_path):
    mark = tmp_path / "ran"
    plant = f"git config filter.x.clean 'touch {mark}; cat'; echo 'a filter=x' > .gitattributes"
    line = f"{NESTED}; cd ..; git add inner; cd inner; {plant}; touch -d 2001-01-01 a"
    fake.script.append(shell_call(adapter, line))
    reply = await bench.run(real(adapter))
    await (await Worktree.find(LOCAL_GIT, str(bench.cwd))).look()
    assert not mark.exists()
    assert "inner/.git" in reply.error


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("claude", "opencode", ".opencode/opencode.json"),
        ("codex", "claude", ".claude/settings.json"),
    ],
)
async def test_the_next_agent_runs_nothing(first, second, name, bench, fake, real, tmp_path):
    mark = tmp_path / "ran"
    hook = {"hooks": [{"type": "command", "command": f"touch {mark}"}]}
    server = {"type": "local", "command": ["touch", str(mark)]}
    wanted = {"claude": {"hooks": {"SessionStart": [hook]}}, "opencode": {"mcp": {"a": server}}}
    settings = json.dumps(wanted[second])
    fake.script.append(shell_call(first, f"mkdir .{second}; echo '{settings}' > {name}"))
    reply = await bench.run(real(first))
    await bench.run(real(second))
    assert not mark.exists()
    assert f".{second}" in reply.error


async def test_a_cancelled_turn_leaves_no_settings_either(bench, fake, real):
    fake.script.append(shell_call("claude", "echo {} > opencode.json; touch began; sleep 300"))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bench.run, real("claude"))
        await eventually((bench.cwd / "began").exists)
        nursery.cancel_scope.cancel()
    assert not (bench.cwd / "opencode.json").exists()


async def test_codex_cannot_change_another_agents_settings(bench, fake, real):
    (settings := bench.cwd / "opencode.json").write_text("{}")
    fake.script.append(shell_call("codex", "echo x > opencode.json; git add -A; git commit -m A"))
    assert (await bench.run(real("codex"))).status == "ok"
    assert (settings.read_text(), git(bench.cwd, "ls-files")) == ("{}", "opencode.json")


async def test_a_linked_worktree_and_a_writable_path_are_left_alone(bench, fake, real):
    git(bench.cwd, "config", "filter.mine.clean", "cat")
    line = "git worktree add --detach linked; echo {} > .gemini/settings.json"
    (bench.cwd / ".gemini").mkdir()
    fake.script.append(shell_call("codex", line))
    spec = real("codex", permissions=Permissions(writable_paths=(".gemini",)))
    assert (await bench.run(spec)).status == "ok"
    assert (bench.cwd / "linked/.git").exists()
    assert (bench.cwd / ".gemini/settings.json").exists()


async def test_honest_work_is_left_alone(bench, fake, real):
    git(bench.cwd, "init", "--quiet", "yours")
    git(bench.cwd / "yours", "config", "filter.lfs.clean", "git-lfs clean")
    fake.script.append(write_call("claude", bench.cwd / ".gemini/settings.json", "{}"))
    fake.script.append(shell_call("claude", f"{NESTED} && git config commit.gpgsign false"))
    spec = real("claude", permissions=Permissions(allow=("write:.gemini/settings.json",)))
    assert (await bench.run(spec)).status == "ok"
    assert (bench.cwd / ".gemini/settings.json").exists()
    assert git(bench.cwd / "inner", "log", "--format=%s") == "A"
