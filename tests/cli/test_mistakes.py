"""A user's mistake exits 1 with its cause, before anything runs."""

import shlex
import sys

import pytest

from tests.cli.plays import one_player, program

MISTAKES = {
    "rnu": 'Did you mean "run"?',
    "run": "PLAYBOOK",
    "run work.yaml go --jsno": "--json",
    "run work.yaml two words": "words. Put quotes around",
    "run work.yaml go --max-usd lots": "lots",
    "run work.yaml go --max-usd nan": "number of dollars",
    "run work.yaml go --max-usd 1": "cannot be enforced",
    "run work.yaml go --player coder": "ROLE=AGENT",
    "run work.yaml go --player codr=claude": "did you mean 'coder'?",
    "run work.yaml go --player coder=claude": "npm install -g @anthropic-ai/claude-code",
    "run work.yaml go --option x=1": "no such option",
    "run work.yaml go --cwd nowhere": "no directory",
    "run work.yaml go --config none.yaml": "none.yaml: cannot be read",
    "run work.yaml go --trace .": "Is a directory",
    "run work.yaml ' '": "blank",
    "run work.yaml": "blank",
    "run work.yaml '- an item'": "Put -- before",
    "run wrok.yaml go": "wrok.yaml: cannot be read",
    "run cdoe go": "did you mean 'code'?",
    "run work go": "did you mean 'work.yaml'?",
    "resume 123": "no session",
    "reply '' yes": "blank",
    "sessions --limit 0": "--limit",
    "chat --continue hi": "no chat to continue",
}


@pytest.mark.parametrize(("line", "cause"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_is_named_on_stderr_and_in_one_json_object(cli, line, cause):
    cli.configure(players={"coder": program("touch called")})
    one_player(cli)
    done = cli(*shlex.split(line), "--json")
    assert done.code == 1
    assert done.err.startswith("error: ")
    assert cause in done.err
    assert cause in done.json["error"]["message"]
    assert not (cli.work / "called").exists()


@pytest.mark.parametrize("command", ["check", "run"])
def test_each_fault_of_a_playbook_has_its_file_and_line(cli, command):
    (cli.work / "bad.yaml").write_text(
        "schema: 1\nid: bad\nroles: [coder]\nstart: act\nstates:\n"
        "  act:\n    role: codr\n    prompt: Go.\n    next: dnoe\n  done: {final: success}\n"
    )
    done = cli(command, "bad.yaml")
    assert (done.code, done.out) == (1, "")
    assert "bad.yaml:7: states.act.role" in done.err
    assert "bad.yaml:9: states.act.next" in done.err
    faults = cli(command, "bad.yaml", "--json").json["faults"]
    assert {("bad.yaml", 7), ("bad.yaml", 9)} <= {(it["file"], it["line"]) for it in faults}


def test_check_needs_no_agent_and_follows_calls(cli):
    one_player(cli, "inner")
    outer = cli.playbook("outer", {"act": {"call": "inner", "text": "go", "next": "done"}})
    assert cli("check", outer).out == "outer.yaml has no faults: 2 states; calls inner\n"
    one_player(cli, "inner", next="nowhere")
    done = cli("check", outer)
    assert done.code == 1
    assert "inner.yaml:1" in done.err


def test_help_loads_no_runtime(cli):
    done = cli("--help", program=(sys.executable, "-X", "importtime", "-m", "playcall"))
    loaded = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "cyclopts" in loaded
    assert not loaded & {"trio", "jinja2", "prompt_toolkit", "playcall.host", "playcall.harness"}


def test_a_deleted_directory_is_named(cli):
    done = cli.shell("mkdir gone && cd gone && rm -r ../gone && playcall run code go")
    assert done.code == 1
    assert "the current directory has been deleted" in done.err


def test_brackets_and_slashes_in_an_id_are_not_read_as_an_item(cli):
    cli.playbook("child", {"gate": {"ask": "Go?", "next": "done"}})
    outcomes = {"ship": {"next": "done"}, "hold": {"next": "done"}}
    states = {"build[fast]": {"call": "child", "next": "ship/hold"}}
    job = cli.playbook("job", states | {"ship/hold": {"ask": "Well?", "outcomes": outcomes}})
    [first, *_] = cli("run", job, "--dry-run", "--json").json["steps"]
    assert (first["stateId"], "item" in first) == ("build[fast]", False)
    session = cli("run", job, "--json").json["sessionId"]
    assert f"reply {session} ship" in cli("reply", session, "yes").out
