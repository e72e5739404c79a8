"""How playcall's own Git commands run."""

import os

import pytest

from playcall.agents.contract import Turn
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from playcall.git import GitRunner
from playcall.ports.errors import GitError
from playcall.ports.results import ScriptRequest
from playcall.supervision.script import run_script
from tests.support.real_agents import repository


class Elsewhere(GitRunner):
    local = False


async def test_the_variables_of_a_hook_redirect_no_check_script_or_agent(tmp_path, monkeypatch):
    ours, theirs = repository(tmp_path / "ours"), repository(tmp_path / "theirs")
    monkeypatch.setenv("GIT_DIR", str(theirs / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(theirs / ".git/index"))
    query = "git rev-parse --git-path index"
    checked = await GitRunner().git(str(ours), *query.split()[1:])
    script = await run_script(ScriptRequest("where", query, str(ours), {}))
    agent = await make_agent(AgentSpec("command", command=query)).run(Turn(prompt="", cwd=ours))
    answers = checked.stdout.decode(), script.output, agent.text
    assert {answer.strip() for answer in answers} == {".git/index"}


async def test_more_than_a_pipe_holds_goes_in_and_out(tmp_path):
    lines = b"no-such-object\n" * 20_000
    output = await GitRunner().git(
        str(repository(tmp_path)), "cat-file", "--batch-check", stdin=lines
    )
    assert output.stdout == lines.replace(b"\n", b" missing\n")


async def test_a_missing_git_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GitError, match="cannot start git"):
        await GitRunner().git(str(tmp_path), "status")


async def test_files_look_the_same_through_commands(tmp_path):
    names = [b"-a b", b"line\nbreak", b"\xff"]
    for name in names:
        (tmp_path / os.fsdecode(name)).write_bytes(name)
    (tmp_path / "link").symlink_to("nowhere")
    paths = [*names, b"link", b"missing"]
    local, remote = [await it().stat(str(tmp_path), paths) for it in (GitRunner, Elsewhere)]
    assert list(local) == paths[:-1]
    assert [(path, it[:2]) for path, it in remote.items()] == [
        (path, it[:2]) for path, it in local.items()
    ]
