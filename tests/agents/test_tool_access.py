"""What the default permissions let through."""

import pytest

from playcall.agents.approvals.git_commands import is_plain_git
from playcall.agents.approvals.tool_access import ToolAccess
from playcall.agents.base import Progress
from playcall.agents.contract import Turn, Usage
from playcall.agents.spec import AgentSpec, Permissions
from playcall.files import parse_yaml
from tests.support.real_agents import git


async def access_for(cwd, **permissions):
    spec = AgentSpec("claude", permissions=Permissions(**permissions))
    return await ToolAccess.open(spec, Progress(Turn(prompt="", cwd=cwd), Usage()))


@pytest.mark.parametrize(
    "line",
    [
        "git add -A && git commit -m 'Fix $HOME; `now`'",
        'git add src/a.py tests/é.py; git commit -am "Say \\"hi\\" && more\n\nBody"',
        "git commit --amend --no-edit\ngit log --oneline -3",
        "git status --short && git diff HEAD~1..HEAD -- src",
    ],
)
def test_a_plain_commit_is_recognised(line):
    assert is_plain_git(line)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "git",
        "git push",
        "git add . && make",
        "git add . & make",
        "git add . | sh",
        "git add .\nmake",
        "git commit -m x > out",
        'git commit -m "$(make)"',
        'git commit -m "`make`"',
        "git commit -m $'\\'' ; make ; '\\''",
        "git commit -m 'open",
        "git add {-e,.}",
        "git add *",
        "GIT_EDITOR=make git commit",
        "git -c core.editor=make commit",
        "git -C elsewhere commit -m x",
        "git commit -m -m --edit",
        "git commit -F /etc/hostname",
        "git diff --output=a.txt",
        "git diff --ext-diff",
        "git diff ../secret /dev/null",
        "git mv script .husky/pre-commit",
        "git config core.pager make",
        "git add " + "a" * 100_000 + "$",
    ],
    ids=lambda line: line[:40],
)
def test_anything_more_than_a_commit_is_not(line):
    assert not is_plain_git(line)


@pytest.mark.parametrize(
    ("name", "decision"),
    [
        ("src/new.py", "accept"),
        (".gitignore", "accept"),
        ("../beside.txt", "decline"),
        ("link/through.txt", "decline"),
        (".git/config", "decline"),
        (".GIT/config", "decline"),
        ("sub/HEAD", "decline"),
        (".claude/settings.json", "decline"),
        ("my-hooks/pre-commit", "decline"),
    ],
)
async def test_a_player_may_write_only_ordinary_files_where_it_works(name, decision, bench):
    (bench.cwd / "link").symlink_to(bench.cwd.parent)
    git(bench.cwd, "config", "core.hooksPath", "my-hooks")
    access = await access_for(bench.cwd)
    assert (await access.write(["first.txt", name])).decision == decision


@pytest.mark.parametrize("name", ["../beside.txt", ".env"])
async def test_the_line_in_a_refusal_does_allow_the_write(name, bench):
    refusal = await (await access_for(bench.cwd)).write([name])
    line = parse_yaml(refusal.reason.split("`")[1]).data["permissions"]
    access = await access_for(bench.cwd, allow=tuple(line["allow"]))
    assert (await access.write([name])).decision == "accept"


async def test_leave_to_run_commands_is_no_way_around_another_limit(bench):
    access = await access_for(bench.cwd, shell_execute="allow", network_access="deny")
    assert (await access.command("curl example", leaves_sandbox=True)).decision == "decline"


async def test_a_player_in_a_subfolder_may_read_the_rest_of_the_repository(bench):
    (bench.cwd / "sub").mkdir()
    access = await access_for(bench.cwd / "sub")
    assert (await access.read("../README.md")).decision == "accept"
    assert (await access.read("../../beside.txt")).decision == "decline"


async def test_a_wildcard_does_not_open_the_files_that_choose_what_runs(bench):
    access = await access_for(bench.cwd, file_write="deny", allow=("write", "write:*", "write:/*"))
    assert (await access.write(["a.txt", "../beside.txt"])).decision == "accept"
    for name in (".git/hooks/pre-commit", "../other/.git/config"):
        assert (await access.write([name])).decision == "decline"


@pytest.mark.parametrize("rest", ["a " * 300, "'two  spaces'", "TOKEN=ghp_" + "a1B2" * 9])
async def test_no_line_is_advised_that_would_not_work_as_shown(rest, tmp_path):
    reason = (await (await access_for(tmp_path)).command(f"make {rest}")).reason
    assert "add a pattern" in reason
    assert "make" not in reason
