"""The real Claude Code and Codex do whole jobs, with default permissions and a fake model."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import pytest

from playcall.testing import check_trace
from tests.cli.plays import commits, marked, one_player, payloads, suggested
from tests.support.docs import ROOT
from tests.support.fake_model import FakeModel, Text, ToolCall
from tests.support.processes import running_in
from tests.support.real_agents import agent_block, git, repository, shell_call

both_ways = pytest.mark.parametrize(
    ("coder", "reviewer"), [("claude", "codex"), ("codex", "claude")]
)


@pytest.fixture
def models(cli, tmp_path):
    """Gives each role a real agent with a fake model of its own, and returns the models."""
    with contextlib.ExitStack() as stack:

        def cast(**adapters):
            fakes = {role: stack.enter_context(FakeModel()) for role in adapters}
            blocks = {
                role: agent_block(adapter, fakes[role], tmp_path / role)
                for role, adapter in adapters.items()
            }
            cli.configure(captain=blocks.pop("captain", None), players=blocks)
            return fakes.values()

        yield cast


def last_request(fake):
    return json.dumps(fake.model_requests[-1].body)


@both_ways
def test_the_example_fixes_a_repository(cli, models, coder, reviewer):
    (cli.work / ".gitignore").write_text("__pycache__/\n")
    (cli.work / "test_add.py").write_text(
        "from add import add\ndef test(): assert add(1, 2) == 3\n"
    )
    repository(cli.work)
    coding, reviewing, judging = models(coder=coder, reviewer=reviewer, captain=reviewer)
    coding.script += commits(coder, cli.work / "add.py", "add = lambda a, b: a + b\n", "First go.")
    coding.script += commits(coder, cli.work / "NOTES.md", "It adds.\n", "Second go.")
    reviewing.script += [Text("It lacks notes."), Text("Good.")]
    done, changes = {"guard": "done"}, {"guard": "changes", "findings": "Write NOTES.md"}
    judging.script += [Text(json.dumps(it)) for it in (done, changes, done, {"guard": "approved"})]

    flags = "--trace", "../trace.jsonl", "--json"
    result = cli("run", ROOT / "examples/fix.yaml", "Write add()", *flags)
    assert (result.code, result.json["output"]) == (0, {"task": "Write add()"})
    assert git(cli.work, "log", "--format=%s") == "Write NOTES.md\nWrite add.py\nStart"
    assert git(cli.work, "status", "--short") == ""
    assert "$ git add -A && git commit" in result.err
    assert re.search(r"± \w+ add.py\n", result.err)
    for earlier in ("First go.", "1 passed", "Review findings: Write NOTES.md"):
        assert earlier in last_request(coding)
    assert "It lacks notes." in last_request(reviewing)

    check_trace(events := cli.trace("../trace.jsonl"))
    first, _, second, _ = payloads(events, "player.call.finished")
    assert second["resume"] == first["resumeToken"]
    assert result.json["spend"]["calls"] == 8
    assert not running_in(cli.work)


def test_the_command_that_the_demo_prints_does_the_same_with_real_agents(cli, fake):
    for adapter in ("claude", "codex"):
        cli.install_real(adapter, fake)
    command = cli("demo").out.partition("your own agents:\n")[2]
    code = Path(re.search(r"--cwd (\S+)", command)[1], "stats.py")
    fake.script.append(ToolCall("Read", {"file_path": str(code)}))
    fake.script += commits("claude", code, "from statistics import median\n", marked("Fixed."))
    fake.script.append(Text(marked("Good.", "approved")))

    done = cli.shell(command)
    assert (done.code, done.out) == (0, "✓ The tests pass and the change is approved.\n")
    assert "is 3, and should be 2.5" in done.err
    assert git(code.parent, "show", "HEAD:stats.py") == "from statistics import median"


def test_code_commits_and_goes_through_the_nested_review(cli, models):
    repository(cli.work)
    coding, reviewing = models(coder="claude", reviewer="codex")
    coding.script += commits("claude", cli.work / "a.txt", "a\n", marked("Did a.", "directCommit"))
    coding.script += commits("claude", cli.work / "b.txt", "b\n", marked("Did b.", "committed"))
    reviewing.script += [Text(marked("No b.", "hasFindings")), Text(marked("Ok.", "noFindings"))]

    done = cli("run", "code", "Add a", "--trace", "../trace.jsonl", "--json")
    assert (done.code, done.json["spend"]["calls"]) == (0, 4)
    assert done.json["output"]["lastCodeCommit"] == git(cli.work, "rev-parse", "HEAD~")
    assert done.json["output"]["approvedCommit"] == git(cli.work, "rev-parse", "HEAD")
    assert (done.json["spend"]["input"] > 0, done.json["spend"]["uncountedCalls"]) == (True, 0)
    assert "if there is no commit at all" in last_request(reviewing)
    assert "Did a." in json.dumps(coding.model_requests[-1].body["messages"][:-5])
    check_trace(cli.trace("../trace.jsonl"))


def test_decide_commits_one_of_two_proposals(cli, models):
    repository(cli.work)
    coding, reviewing = models(coder="codex", reviewer="claude")
    coding.script.append(Text(marked("Use tabs.", "proposed")))
    coding.script += commits("codex", cli.work / "tabs.md", "Tabs.\n", marked("In.", "committed"))
    reviewing.script += [Text(marked("Use spaces.", "proposed")), Text(marked("Ok.", "noFindings"))]

    done = cli("run", "decide", "How to indent", "--json")
    assert (done.code, done.json["spend"]["calls"]) == (0, 4)
    assert done.json["output"]["approvedCommit"] == git(cli.work, "rev-parse", "HEAD")
    assert git(cli.work, "show", "HEAD:tabs.md") == "Tabs."
    assert "Propose a design for the topic" in last_request(reviewing)
    assert "Use spaces." not in last_request(coding)


@pytest.mark.parametrize("adapter", ["claude", "codex"])
def test_a_nested_child_continues_its_conversation_in_a_new_process(cli, models, adapter):
    one_player(cli, "child")
    parent = cli.playbook("parent", {"nest": {"call": "child", "text": "Paint.", "next": "done"}})
    [coding] = models(coder=adapter)
    question = marked("I stirred the paint.", "needsBossReply", question="Which colour?")
    coding.script += [Text(question), Text(marked("Painted."))]

    asked = cli("run", parent, "--trace", "trace.jsonl")
    assert asked.code == 3
    assert "Which colour?" in asked.out
    assert cli.shell(suggested(asked.out)[0].replace("YOUR ANSWER", "Teal")).code == 0
    assert "I stirred the paint." in last_request(coding)
    assert "Teal" in last_request(coding)
    check_trace(cli.trace())


def test_a_spend_cap_stops_the_run_and_a_higher_one_continues_it(cli, models):
    [coding] = models(coder="claude")
    coding.default = Text(marked("Done."))
    states = {
        "first": {"role": "coder", "prompt": "One.", "next": "second"},
        "second": {"role": "coder", "prompt": "Two.", "next": "done"},
    }
    playbook = cli.playbook("two", states, roles=["coder"], adjudicate="marker")
    capped = cli("run", playbook, "--max-usd", "0.000001")
    assert (capped.code, len(coding.model_requests)) == (2, 1)
    assert (cli.shell(*suggested(capped.err)).code, len(coding.model_requests)) == (0, 2)


def test_with_nobody_to_ask_a_denial_names_the_line_that_would_allow_it(cli, models):
    [coding] = models(coder="gemini")
    coding.script += [shell_call("gemini", 'python3 -c \'open("ran", "w")\''), Text(marked("No."))]
    done = cli("run", one_player(cli), "Go.")
    assert re.search(r"denied bash: python3 .*permissions: \{allow: \[.bash:python3 -c ", done.err)
    assert not (cli.work / "ran").exists()


def test_a_lost_conversation_fails_the_step_until_a_fresh_one_is_asked_for(cli, models, tmp_path):
    [coding] = models(coder="claude")
    coding.script += [Text(marked("Hm.", "needsBossReply", question="Sure?")), Text(marked("Ok."))]
    session = cli("run", one_player(cli), "Go.", "--json").json["sessionId"]
    shutil.rmtree(tmp_path / "coder/home/.claude/projects")
    assert (cli("reply", session, "Quite sure.").code, len(coding.model_requests)) == (2, 1)
    assert cli("resume", session, "--fresh").code == 0
    assert "Quite sure." in last_request(coding)


@pytest.mark.parametrize("adapter", ["claude", "codex", "gemini"])
def test_what_an_agent_did_is_shown_later(cli, models, adapter):
    repository(cli.work)
    [coding] = models(coder=adapter)
    token = "ghp_" + "a1B2" * 9
    coding.script.append(shell_call(adapter, f"git log --format=%s:{token}"))
    coding.script += commits(adapter, cli.work / "a.txt", "a\n", marked("Done."))
    session = cli("run", one_player(cli), "Go.", "--json").json["sessionId"]
    shown = cli("show", session, "--html", "../page.html").out
    assert "  ± a.txt\n" in shown
    assert "  $ git add -A && git commit -m 'Write a.txt'\n" in shown
    [call] = cli("show", session, "--json").json["calls"]
    assert "100644 a.txt" in [it for it in call["actions"] if it["kind"] == "command"][-1]["detail"]
    page = (cli.work.parent / "page.html").read_text()
    assert "100644 a.txt" in page
    assert token not in shown + page + json.dumps(call)


def test_in_a_pipe_claude_code_tests_and_commits_or_doctor_says_why_not(cli, models, tmp_path):
    (cli.work / ".gitignore").write_text("__pycache__/\n")
    (cli.work / "test_it.py").write_text("def test(): pass\n")
    playbook = one_player(cli, changes="commit")
    repository(cli.work)
    [coding] = models(coder="claude")
    line = "python3 -m pytest -q > log && git add -A && git commit -m Tested; touch ../beside"
    coding.script += [shell_call("claude", line), Text(marked("Done."))]
    done = cli("run", playbook, "Go.")
    assert (done.code, "denied" in done.err) == (0, False)
    assert "1 passed" in git(cli.work, "show", "HEAD:log")
    assert not (cli.work.parent / "beside").exists()

    assert "✓ Claude Code's sandbox" in cli("doctor").out
    (tmp_path / "coder/bin/bwrap").unlink()
    assert "sudo apt install bubblewrap`" in cli("doctor").out
