"""``compile``, with command agents and with the real Claude Code."""

import json
import re
import sys

import pytest

import playcall
from playcall.cli.commands.compiling import PLAYBOOK
from tests.support.fake_model import Text
from tests.support.real_agents import agent_block

SOUND = """\
schema: 1
id: flow
roles: [coder]
start: work
states:
  work:
    role: coder
    prompt: |
      Like this:
      ```sh
      make
      ```
    next: test
  test: {run: "touch ran\\n: \\e[8m", env: {A: b}, next: done}
  done: {final: success}
"""
FAULTY = SOUND.replace("next: test", "next: tset")
AUTHOR = """\
import json, pathlib, sys
log = pathlib.Path("prompts.json")
prompts = [*(json.loads(log.read_text()) if log.exists() else []), sys.stdin.read()]
log.write_text(json.dumps(prompts))
print(sys.argv[min(len(prompts), len(sys.argv) - 1)])
"""


def fenced(draft):
    return f'Here:\n```yaml\n{draft}```\nFSM-RESULT: {{"guard": "drafted"}}'


@pytest.fixture
def author(cli):
    """Set the agent's replies. The result gives the prompts that it has had."""
    (cli.work / "flow.md").write_bytes("Code it,\r\nthen test it. {{ x }}".encode("utf-8-sig"))

    def author(*replies):
        command = [sys.executable, "-c", AUTHOR, *replies]
        cli.configure(players={"mine": {"adapter": "command", "command": command}})
        return lambda: json.loads("".join(cli.lines("prompts.json")) or "[]")

    return author


@pytest.mark.parametrize(
    "reply",
    [fenced(SOUND), SOUND, f"```\n{SOUND}```", f"<think>\n```\n{FAULTY}```\n</think>\n{SOUND}"],
)
def test_a_sound_draft_takes_one_call_and_nothing_of_it_runs(cli, author, reply):
    prompts = author(reply)
    done = cli("compile", "flow.md")
    assert (done.code, (cli.work / "flow.yaml").read_text()) == (0, SOUND)
    [prompt] = prompts()
    assert "Code it,\nthen test it. {{ x }}" in prompt
    assert "flowchart TD" in done.out
    assert "│ A=b\n    │ $ touch ran\n    │ : \\x1b[8m\n" in done.out
    assert {path.name for path in cli.work.iterdir()} == {"flow.md", "flow.yaml", "prompts.json"}
    assert not cli.database.exists()


def test_the_draft_is_not_offered_as_a_playbook_to_call(cli, author):
    states = "states:\n  a: {call: zz, next: b}\n  b: {final: success}\n"
    calling = f"schema: 1\nid: flow\nstart: a\n{states}"
    prompts = author(fenced(calling), fenced(SOUND))
    assert cli("compile", "flow.md").code == 0
    assert re.search(r"no playbook .zz.*\(choose from [a-z, ]+\)", prompts()[1])


def test_faults_go_back_to_the_agent(cli, author):
    unknown = SOUND.replace("run: ", "call: nowhere, text: ").replace("env: {A: b}, ", "")
    prompts = author(fenced(FAULTY), fenced(unknown), fenced(SOUND))
    done = cli("compile", "flow.md", "--out", "new/it.yaml", "--json")
    assert [command["stateId"] for command in done.json["commands"]] == ["test"]
    assert re.search(r"\nit.yaml:13: states.work.next: .*did you mean 'test'", prompts()[1])
    assert FAULTY in prompts()[1]
    assert "there is no playbook 'nowhere'" in prompts()[2]
    assert cli("check", "new/it.yaml").code == 0


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (f"```\n{SOUND}```\nOr:\n```\n{SOUND.replace('make', 'ls')}```", "several different"),
        (f"```\n{SOUND}", "cut short"),
        (f"<think>\n```\n{SOUND}```\nNo, since", "reasoning"),
    ],
)
def test_a_reply_that_leaves_the_draft_in_doubt_goes_back(cli, author, reply, why):
    draft = SOUND.replace("Like this:", "Drop <think>x</think> blocks.")
    prompts = author(reply, reply, fenced(draft))
    assert cli("compile", "flow.md").code == 0
    assert why in prompts()[-1].rpartition("Its faults:")[2]
    assert (cli.work / "flow.yaml").read_text() == draft


def test_the_rounds_are_bounded_and_the_last_draft_is_not_lost(cli, author):
    prompts = author(fenced(FAULTY))
    done = cli("compile", "flow.md", "--rounds", "2")
    assert (done.code, len(prompts()), done.out) == (2, 2, FAULTY)
    assert "'tset'" in done.err
    assert not (cli.work / "flow.yaml").exists()


def test_a_question_is_passed_on(cli, author):
    author('FSM-RESULT: {"guard": "needsBossReply", "question": "Test with what?"}')
    done = cli("compile", "flow.md")
    assert done.code == 2
    assert "│ Test with what?" in done.err


def test_a_file_is_replaced_only_when_asked(cli, author):
    prompts = author(SOUND)
    (cli.work / "flow.yaml").write_text("mine")
    assert "--force" in cli("compile", "flow.md").err
    assert cli("compile", "flow.yaml", "--force").code == 1
    assert (prompts(), cli.lines("flow.yaml")) == ([], ["mine"])
    assert cli("compile", "flow.md", "--force").code == 0
    assert (cli.work / "flow.yaml").read_text() == SOUND


def test_a_file_that_appears_meanwhile_is_kept(cli):
    (cli.work / "flow.md").write_text("Test it.")
    command = ["sh", "-c", 'echo mine > flow.yaml; printf %s "$0"', SOUND]
    cli.configure(players={"author": {"adapter": "command", "command": command}})
    done = cli("compile", "flow.md")
    assert (done.code, done.out, cli.lines("flow.yaml")) == (2, SOUND, ["mine"])


def test_without_an_agent_it_says_how_to_get_one(cli, author):
    done = cli("compile", "flow.md")
    assert done.code == 1
    assert "--agent" in done.err


def test_the_example_that_the_agent_learns_from_is_sound():
    example = playcall.load(PLAYBOOK).context["format"].split("```yaml\n")[1].split("```")[0]
    kinds = {type(state) for state in playcall.loads(example).states.values()}
    assert len(kinds) == 7


def test_claude_code_drafts_and_mends_with_no_tools(cli, author, fake, tmp_path):
    cli.configure(captain=agent_block("claude", fake, tmp_path / "claude"))
    fake.script += [Text(fenced(FAULTY)), Text(fenced(SOUND))]
    assert cli("compile", "flow.md").code == 0
    assert (cli.work / "flow.yaml").read_text() == SOUND
    assert [request.body.get("tools", []) for request in fake.model_requests] == [[], []]
