"""A playbook that fans out, with worktrees and landing, as a lab's actor."""

import json
import re

import pytest

from playcall.agents.contract import Reply
from tests.cli.plays import marked, program
from tests.harness.labs import run_one
from tests.host.support import Actor, write
from tests.support.fake_model import Text
from tests.support.real_agents import agent_block, repository, shell_call

JOB = """
    roles: [coder]
    input: task
    adjudicate: marker
    start: work
    states:
      work:
        each: [one, two, red]
        role: coder
        prompt: "Write {{ item }}"
        KEYS
        next: done
      done: {final: success}
"""
LANDING = """worktree: true
        land: {check: "! grep red list", role: coder, mends: 1}
        join: settled"""
CODER = f"""
    word=$(sed -n 's/^Write //p')
    if [ "$word" ]; then
        echo $word >list
        met=$(git rev-parse --git-common-dir)/met; echo >>$met
        until [ $(wc -l <$met) = 3 ]; do sleep 0.05; done
    else sed -i '/^[<=>]/d' list; fi
    git add list; git commit -qm Work; echo '{marked("Done.", "done")}'
"""


async def run_job(folder, keys, coder, **lab):
    repository(folder / "lab/repo")
    write(folder / "lab", job=JOB.replace("KEYS", keys))
    (folder / "lab/team.yaml").write_text(json.dumps({"players": {"coder": coder}}))
    actor = {"type": "playbook", "playbook": "job.yaml", "config": "team.yaml"}
    row, _ = await run_one(folder, actor, subject={"source": "workspace", "path": "repo"}, **lab)
    return row


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_only_what_landed_is_checked_and_no_worktree_outlasts_it(tmp_path, home, sandbox):
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    check = {"check": 'test "$(sort list | xargs)" = "one two"'}
    row = await run_job(
        tmp_path, LANDING, program(CODER), scenario=check, execution={"sandbox": sandbox}
    )
    assert row.verdict == "pass", row.reason
    assert list(home.glob(".local/state/playcall/worktrees/*")) == []


async def test_one_items_answer_does_not_hide_the_outage_of_another(tmp_path, monkeypatch):
    actor = Actor(Reply("error", error="503", cause="outage"), marked("Done.", "done"))
    monkeypatch.setattr("playcall.harness.actors.playbook.make_agent", lambda spec: actor)
    row = await run_job(tmp_path, "concurrency: 1", program("true"), scenario={"check": "true"})
    assert (row.verdict, len(actor.turns)) == ("excluded", 3)


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_real_agents_commit_in_worktrees_side_by_side_in_one_sandbox(tmp_path, fake, adapter):
    asked = set()

    def reply(request):
        word = re.search(r"Write (one|two|red)", json.dumps(request.body))[1]
        if word in asked:
            return Text(marked("Done.", "done"))
        asked.add(word)
        return shell_call(adapter, f"touch {word} && git add {word} && git commit -m {word}")

    fake.intercept = reply
    keys = "changes: commit\n        worktree: true\n        land: {check: 'true'}"
    coder, check = agent_block(adapter, fake, tmp_path), {"check": "cat one two red"}
    row = await run_job(tmp_path, keys, coder, scenario=check)
    assert (row.verdict, row.usage.calls) == ("pass", 3), row.reason
