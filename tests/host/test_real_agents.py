"""The built-in playbooks through the real Claude Code and Codex, against a fake model."""

import json

from playcall.host import open_run, prepare, reopen_run
from tests.host.support import asks, marked
from tests.support.fake_model import FakeModel, Text
from tests.support.real_agents import agent_spec, git, repository, shell_call, write_call


def commits(adapter, path, guard):
    command = f"git add {path.name} && git commit -m {path.name}"
    return [write_call(adapter, path, "text\n"), shell_call(adapter, command), Text(marked(guard))]


def last_request(fake):
    return json.dumps(fake.model_requests[-1].body)


async def test_code_by_claude_is_reviewed_by_codex_across_a_question(tmp_path, store):
    repo = repository(tmp_path / "repo")
    coding = [
        *commits("claude", repo / "feature.py", "directCommit"),
        Text(asks("Which framework?")),
        *commits("claude", repo / "test_feature.py", "committed"),
    ]
    reviewing = [Text(marked("hasFindings", "1. No test.")), Text(marked("noFindings"))]
    with FakeModel(coding) as claude, FakeModel(reviewing) as codex:
        players = {
            "coder": agent_spec("claude", claude, tmp_path),
            "reviewer": agent_spec("codex", codex, tmp_path),
        }
        async with open_run(prepare("code", players=players, cwd=repo), store=store) as run:
            report = await run.start("Add a feature")
        assert report.status == "waiting", report.error
        async with reopen_run(store, run.session_id) as run:
            report = await run.reply("pytest")
    assert report.status == "succeeded", report.error
    assert git(repo, "log", "--format=%s").split() == ["test_feature.py", "feature.py", "Start"]
    assert report.result.output["approvedCommit"] == git(repo, "rev-parse", "HEAD")
    assert [call.kind for call in run.calls] == ["player"] * 5
    assert "Carry out the request below" in last_request(claude)
    assert "if there is no commit at all" in last_request(codex)
    assert (report.spend.input > 0, report.spend.uncounted_calls) == (True, 0)


async def test_decide_by_codex_is_reviewed_by_claude(tmp_path):
    repo = repository(tmp_path / "repo")
    coding = [Text(marked("proposed", "Use A.")), *commits("codex", repo / "a.md", "committed")]
    reviewing = [Text(marked("proposed", "Use B.")), Text(marked("noFindings"))]
    with FakeModel(coding) as codex, FakeModel(reviewing) as claude:
        players = {
            "coder": agent_spec("codex", codex, tmp_path),
            "reviewer": agent_spec("claude", claude, tmp_path),
        }
        async with open_run(prepare("decide", players=players, cwd=repo)) as run:
            report = await run.start("A or B")
    assert report.status == "succeeded", report.error
    assert git(repo, "log", "--format=%s").split() == ["a.md", "Start"]
    assert "Propose a design for the topic" in last_request(claude)
