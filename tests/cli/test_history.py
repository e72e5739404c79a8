"""Reloading, forking and deleting, as a user types them."""

import contextlib
import json
import sqlite3
from pathlib import Path

from tests.cli.plays import marked, scripted, suggested
from tests.support.docs import blocks
from tests.support.fake_model import Text
from tests.support.real_agents import agent_block, git, repository, shell_call

PAGE = "docs/history.md"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_example_forks_and_a_terminal_asks_before_its_work_is_dropped(cli):
    (cli.work / "notes.yaml").write_text(blocks(PAGE, "yaml")[0])
    repository(cli.work)
    done = cli.shell(f"set -e\n{blocks(PAGE, 'sh')[0]}")
    assert (done.code, blocks(PAGE, "text")[0] in done.out) == (0, True)
    fork, original = cli("sessions", "--json").json["sessions"]
    assert Path(fork["cwd"], "NOTES.md").read_text() == "# Notes\nIt is faster.\n"
    assert cli.lines("NOTES.md") == ["# Notes", "It is fastr."]
    assert cli("show", original["sessionId"], "--at", "fill").out.endswith("+It is fastr.\n")

    cli("show", fork["sessionId"], "--trace", "../trace")
    assert "as the trace of a fork does" in cli("replay", "notes.yaml", "../trace").err

    pruned = cli("prune", "--older-than", "0")
    assert "Deleted 1 session." in pruned.out
    assert f"{fork['cwd']}: 1 uncommitted file" in pruned.out
    for answer, code in ("", 1), ("y", 0):
        assert Path(fork["cwd"]).exists()
        with cli.terminal("delete", fork["sessionId"]) as terminal:
            terminal.wait_for("1 uncommitted file", "[y/N]")
            terminal.enter(answer)
            assert terminal.exit_code() == code
    assert not Path(fork["cwd"]).exists()
    assert git(cli.work, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_real_agent_goes_on_from_an_earlier_step_with_an_edited_prompt(cli, fake, tmp_path):
    cli.configure(players={"coder": agent_block("claude", fake, tmp_path / "coder")})
    states = {
        "plan": {"role": "coder", "prompt": "Plan it.", "next": "build"},
        "build": {"role": "coder", "prompt_file": "build.md", "changes": "commit", "next": "done"},
    }
    (cli.work / "build.md").write_text("Build it of straw.")
    name = cli.playbook("job", states, roles=["coder"], adjudicate="marker")
    repository(cli.work)
    fake.script.append(Text(marked("Four walls.")))
    for stuff in ("straw", "brick"):
        command = f"echo {stuff} > house && git add house && git commit -m House"
        fake.script += [shell_call("claude", command), Text(marked("It stands."))]
    session = cli("run", name, "--json").json["sessionId"]
    edit(cli.work / "build.md", "straw", "brick")

    forked = cli("fork", session, "--at", "build", "--reload", "--json").json
    assert (forked["status"], forked["spend"]["calls"]) == ("succeeded", 1)
    request = json.dumps(fake.model_requests[-1].body["messages"])
    assert ("Four walls." in request, "Build it of brick." in request) == (True, True)
    assert ("straw" in request, len(fake.model_requests)) == (False, 5)
    branch = cli("show", forked["sessionId"], "--json").json["fork"]["branch"]
    assert (git(cli.work, "show", f"{branch}:house"), cli.lines("house")) == ("brick", ["straw"])


def test_a_session_of_the_first_release_gets_past_a_condition_on_prose(cli):
    cli.database.parent.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(cli.database)) as db:
        db.executescript(Path(__file__).with_name("prose-condition-format-1.sql").read_text())
    session = cli.only_session()["sessionId"]
    stuck = cli("reply", session, "yes", "--cwd", ".")
    assert (stuck.code, "neither true nor false" in stuck.err) == (2, True)
    assert "has no history to fork from" in cli("fork", session, "--at", "review").err

    route = [{"when": "findings != ''", "to": "found"}, {"to": "done"}]
    seen = {"description": "Seen.", "fields": {"findings": "What"}, "next": route}
    states = {
        "review": {"role": "reviewer", "prompt": "Look", "outcomes": {"seen": seen}},
        "found": {"final": "success", "output": "{{ findings }}"},
    }
    cli.playbook("job", states, roles=["reviewer"], adjudicate="marker")
    cli.configure(players={"reviewer": scripted("It must not be asked again.")})
    [command] = suggested(stuck.err)
    done = cli.shell(command)
    assert (done.code, done.out.splitlines()[-1]) == (0, "The name is wrong")
