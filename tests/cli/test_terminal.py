"""What a person sees and types, in a real pseudo-terminal."""

import json
import signal

import pytest

from tests.cli.plays import marked, one_player, program, scripted
from tests.support.fake_model import Text
from tests.support.processes import is_running, wait_for_pids
from tests.support.real_agents import agent_block, shell_call

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"
UNTIL_GO = "until test -e go; do sleep 0.02; done"


def respond(text):
    return json.dumps({"action": "respond", "text": text})


def test_the_live_view_shows_parallel_work_and_leaves_only_the_record(cli):
    cli.configure(players={"coder": program(f"{UNTIL_GO}; echo '{marked('[red]Built[/]')}'")})
    branches = {"build": {"role": "coder", "prompt": "Go."}, "watch": {"run": UNTIL_GO}}
    states = {"both": {"parallel": branches, "next": "done"}}
    playbook = cli.playbook("pair", states, roles=["coder"], adjudicate="marker")
    with cli.terminal("run", playbook) as terminal:
        live = terminal.wait_for("s  working", "s  until test", "pair.both · ").splitlines()[-3:]
        assert sorted(line.split()[1] for line in live[:2]) == ["build", "watch"]
        (cli.work / "go").touch()
        assert terminal.exit_code() == 0
        assert "build │ [red]Built[/]" in terminal.text
        assert "working" not in terminal.text
        assert terminal.text.endswith("✓ All done.")
        assert not terminal.screen.cursor.hidden


def test_the_task_is_asked_for_and_ctrl_c_says_how_to_resume(cli):
    cli.configure(players={"coder": program("cat >prompt; echo $$ >>pids; exec sleep 300")})
    with cli.terminal("run", one_player(cli)) as terminal:
        terminal.wait_for("task>")
        terminal.enter("typed\x1b[200~ and\rpasted\x1b[201~")
        [agent] = wait_for_pids(cli.work / "pids")
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 130
        assert "playcall resume " in terminal.text
        assert not terminal.screen.cursor.hidden
    assert (cli.lines("prompt")[:2], is_running(agent)) == (["typed and", "pasted"], False)


def test_permission_requests_are_answered_live(cli, fake, tmp_path):
    block = agent_block("claude", fake, tmp_path, permissions={"shellExecute": "ask"})
    cli.configure(players={"coder": block})
    names = "allowed", "refused", "unanswered"
    fake.script += [shell_call("claude", f'python3 -c \'open("{it}", "w")\'') for it in names]
    with cli.terminal("run", one_player(cli), "Go.") as terminal:
        for name, keys in zip(names, ["y\ry\r", "\r", CTRL_C], strict=True):
            terminal.wait_for(f'open("{name}", "w")\'\n  Allow it? [y/N')
            terminal.type(keys)
        assert terminal.exit_code() == 130
        assert "(the Boss declined it)" in terminal.text
        assert " tokens" in terminal.text
    assert [name for name in names if (cli.work / name).exists()] == ["allowed"]


def test_always_holds_for_that_command_and_that_session(cli, fake, tmp_path):
    block = agent_block("claude", fake, tmp_path, permissions={"shellExecute": "ask"})
    cli.configure(players={"coder": block})
    count, other = shell_call("claude", "echo x >> runs"), shell_call("claude", "touch other")
    fake.script += [count, count, Text(marked("Hm.", "needsBossReply", question="More?"))]
    with cli.terminal("run", one_player(cli), "Go.") as terminal:
        terminal.wait_for("a: always for this session]")
        terminal.type("a\r")
        assert terminal.exit_code() == 3
    [session] = cli("sessions", "--json").json["sessions"]
    fake.script += [count, other, Text(marked("Done.")), count, Text(marked("Done."))]
    assert cli("reply", session["sessionId"], "Yes.").code == 0
    assert "denied bash: echo x" in cli("run", one_player(cli), "Go.").err
    assert (cli.work / "runs").read_text() == "x\n" * 3
    assert not (cli.work / "other").exists()


def test_always_stores_no_secret(cli, fake, tmp_path):
    token = "ghp_" + "a1B2" * 9
    block = agent_block("claude", fake, tmp_path, permissions={"shellExecute": "ask"})
    cli.configure(players={"coder": block})
    fake.script += [*[shell_call("claude", f"echo {token} >> runs")] * 2, Text(marked("Done."))]
    with cli.terminal("run", one_player(cli), "Go.") as terminal:
        terminal.wait_for("a: always for this session]")
        terminal.type("a\r")
        assert terminal.exit_code() == 0
    assert (cli.work / "runs").read_text().count(token) == 2
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("sessions.db*"))
    assert b">> runs" in stored
    assert token.encode() not in stored


def test_the_live_view_counts_tokens_and_cost_during_a_call(cli, fake, tmp_path):
    block = agent_block("claude", fake, tmp_path, permissions={"shellExecute": "allow"})
    cli.configure(players={"coder": block})
    fake.script += [shell_call("claude", UNTIL_GO), Text(marked("Done."))]
    with cli.terminal("run", one_player(cli), "Go.") as terminal:
        terminal.wait_for(f"s  {UNTIL_GO}", "120 tokens")
        (cli.work / "go").touch()
        assert terminal.exit_code() == 0
        assert "240 tokens, $" in terminal.text


def test_notifications_are_the_terminals_own_codes(cli):
    notices = {"player_finished": "desktop", "turn_finished": "bell"}
    cli.configure(players={"coder": scripted(marked("Done."))}, notifications=notices)
    with cli.terminal("run", one_player(cli), "Go.") as terminal:
        assert terminal.exit_code() == 0
        assert "\x1b]9;playcall: coder (scripted) has finished\a" in terminal.raw
        assert terminal.raw.count("\a") == 2
    assert "\a" not in cli("run", one_player(cli), "Go.").err


def at_prompt(terminal):
    terminal.wait_for_last_line("boss>")


def test_chat_edits_lines_and_remembers_them(cli):
    cli.configure(captain=program(f"cat >>heard; echo '{respond('Aye.')}'"))
    with cli.terminal("chat") as terminal:
        at_prompt(terminal)
        terminal.type(f"never mind{CTRL_C}")
        terminal.wait_for("never mind\nboss>")
        terminal.enter(f"helo{LEFT}l")
        terminal.wait_for("boss> hello", "Aye.")
        at_prompt(terminal)
        terminal.type(CTRL_D)
        assert terminal.exit_code() == 0
    assert "hello" in "".join(cli.lines("heard"))
    assert "never mind" not in "".join(cli.lines("heard"))

    with cli.terminal("chat", "--continue") as terminal:
        at_prompt(terminal)
        terminal.type("/qu\t")
        terminal.wait_for("boss> /quit")
        terminal.type(UP)
        terminal.wait_for("boss> hello")
        terminal.child.kill(signal.SIGTERM)
        assert terminal.exit_code() == 143
    assert cli.database.with_name("history").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def slow(cli):
    """A chat with /slow, which works for a long time once, and then asks."""
    states = {
        "act": {"run": "test -e pids && exit; echo $$ >>pids; exec sleep 300", "next": "gate"},
        "gate": {"ask": "Ship it?", "outcomes": {"ship": {"next": "done"}}},
    }
    playbook = cli.work / cli.playbook("slow", states)
    cli.configure(captain=scripted("Noted."), playbooks={"slow": {"from": str(playbook)}})


def test_ctrl_c_aborts_a_turn_and_not_the_chat(cli, slow):
    with cli.terminal("chat") as terminal:
        at_prompt(terminal)
        terminal.enter("/slow go")
        [script] = wait_for_pids(cli.work / "pids")
        terminal.type(CTRL_C)
        terminal.wait_for("SIGINT")
        at_prompt(terminal)
        assert not is_running(script)
        terminal.enter("/resume")
        terminal.wait_for("│ Ship it?")
        at_prompt(terminal)
        terminal.enter("/slow ship")
        terminal.wait_for("◇ /slow finished")
        at_prompt(terminal)
        terminal.enter("/quit")
        assert terminal.exit_code() == 0


def test_chat_takes_one_turn_when_given_text(cli, slow):
    (cli.work / "pids").touch()
    asked = cli("chat", "/slow go", "--json")
    assert (asked.code, asked.json["reply"], asked.json["action"]) == (3, "Noted.", "start")
    answered = cli("chat", "--session", asked.json["sessionId"][:8], stdin="/slow ship\n")
    assert (answered.code, answered.out) == (0, "Noted.\n")

    (cli.work / "elsewhere").mkdir()
    far = cli("chat", "--continue", "--cwd", "elsewhere", "/stop")
    assert (far.code, f"the last one works in {cli.work}:\n" in far.err) == (1, True)
    assert cli.only_session()["kind"] == "chat"


def test_reply_shows_the_question_before_it_asks_for_the_answer(cli):
    playbook = cli.playbook("gate", {"gate": {"ask": "Ship it?", "next": "done"}})
    asked = cli("run", playbook, "text for nobody", "--json")
    assert "warning: gate has no `input`" in asked.err
    with cli.terminal("reply", asked.json["sessionId"]) as terminal:
        terminal.wait_for("│ Ship it?\nanswer>")
        terminal.enter("yes")
        assert terminal.exit_code() == 0
    with cli.terminal("reply", asked.json["sessionId"]) as terminal:
        assert terminal.exit_code() == 1
        assert "asks nothing" in terminal.text
