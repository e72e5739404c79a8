"""Runs in the background, and the commands that reach them from another process."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest

from playcall.testing import check_trace
from tests.cli.plays import marked, one_player, payloads, program, scripted, suggested
from tests.support.docs import blocks
from tests.support.fake_model import Text
from tests.support.processes import running_in, wait_until
from tests.support.real_agents import agent_block, repository, shell_call, write_call

PAGE = "docs/steering.md"


@pytest.fixture(autouse=True)
def nothing_is_left(cli):
    yield
    try:
        wait_until(lambda: not running_in(cli.work), "the end of the background process")
    finally:
        for process in running_in(cli.work):
            process.kill()


def background_process(cli):
    [owner] = [it for it in running_in(cli.work) if "--in-background" in it.cmdline()]
    return owner


def waits_for(name):
    return f"touch {name}-begun; until test -e {name}; do sleep 0.1; done"


def test_the_manual(cli):
    playbook, config = blocks(PAGE, "yaml")
    (cli.work / "release.yaml").write_text(playbook)
    cli.configure()
    cli.config.write_text(config)
    done = cli.shell(f"set -e\n{blocks(PAGE, 'sh')[0]}")
    assert done.code == 0
    assert re.search(r"Ship it\?.*exit 3.*Shipped\.", done.out, re.DOTALL)
    assert "● build  script  echo 1.2.0" in done.err
    news = Path(cli.env["HOME"], "playcall-news.txt")
    wait_until(lambda: news.read_text().count("\n") == 2)
    assert news.read_text() == "question waiting Ship it?\nended succeeded Shipped.\n"
    assert cli("-c", blocks(PAGE, "python")[0], program=["python"]).out == "succeeded\n"


def test_detaching_checks_first_and_an_abort_reaches_the_run(cli):
    cli.configure(players={"coder": program(f"cat >> prompts; {waits_for('go')}; cat reply")})
    (cli.work / "reply").write_text(marked("Done."))
    assert cli("run", one_player(cli), " ", "--detach").code == 1
    assert cli("sessions", "--json").json["sessions"] == []

    session = cli("run", one_player(cli), "Tidy up", "--detach", "--json").json["sessionId"]
    assert "in use" in cli("resume", session, "--detach").err
    wait_until((cli.work / "go-begun").exists)
    assert cli("steer", session[:8], stdin="Leave `docs` alone.\n").code == 0
    assert cli("abort", session, "--json").json["status"] == "aborted"
    assert "not delivered" in cli("show", session).out

    (cli.work / "go").touch()
    assert cli("resume", session, "--detach").out == f"{session}\n"
    assert cli("watch", session, "--json").json["status"] == "succeeded"
    assert (cli.work / "prompts").read_text().count("Leave `docs` alone.") == 1


def test_a_watcher_on_a_terminal_approves_and_answers(cli, fake, tmp_path):
    permissions = {"shellExecute": "ask"}
    coder = agent_block("claude", fake, tmp_path, permissions=permissions)
    hook = 'echo "$PLAYCALL_EVENT: $PLAYCALL_MESSAGE" >> "$PLAYCALL_CWD/../news"'
    cli.configure(players={"coder": coder}, notifications={"command": hook})
    fake.script += [shell_call("claude", f"touch {name}") for name in ("first", "second")]
    fake.script += [Text(marked("", "needsBossReply", question="Which?")), Text(marked("Done."))]
    session = cli("run", one_player(cli), "Go", "--detach").out.strip()

    with cli.terminal("watch", session) as left:
        left.wait_for("coder in act asks to run", "touch first", "Allow it?")
        left.type("\x03")
        assert left.exit_code() == 130
    with cli.terminal("watch", session) as terminal:
        terminal.wait_for("touch first", "Allow it?")
        [approve] = suggested(cli("approve", session).out)
        assert cli.shell(f"{approve} --deny").code == 0
        terminal.wait_for("denied", "touch second")
        terminal.wait_for_last_line("  Allow it? [y/N, or a: always for this session]")
        terminal.enter("y")
        terminal.wait_for("$ touch second", "Which?")
        terminal.wait_for_last_line("Answer:")
        terminal.enter("The blue one.")
        assert terminal.exit_code() == 0
        assert "All done." in terminal.text
    assert [(cli.work / name).exists() for name in ("first", "second")] == [False, True]
    assert cli.lines("../news")[0] == "approval: coder asks for bash: touch first"
    assert "The blue one." in json.dumps(fake.model_requests[-1].body)


def test_a_branch_is_answered_while_another_works_and_forked_on_postgres(cli, postgres_url):
    cli.env["PLAYCALL_STORE"] = postgres_url
    ask = {"ask": "Which?", "next": "paint"}
    paint = {"run": "echo Blue. >> painted", "next": "done"}
    cli.playbook("child", {"ask": ask, "paint": paint})
    both = {"parallel": {"a": {"call": "child"}, "b": {"run": waits_for("go")}}, "next": "last"}
    job = cli.playbook("job", {"both": both, "last": {"run": "echo >> lasts", "next": "done"}})
    cli.configure(notifications={"command": 'echo "$PLAYCALL_MESSAGE" >> "$PLAYCALL_CWD/news"'})
    session = cli("run", job, "--detach").out.strip()
    wait_until(lambda: cli.lines("news") == ["Which?"])
    assert "--question a/ask" in cli("show", session).out
    assert cli("reply", session, "Blue.").code == 0
    wait_until(lambda: cli.lines("painted") == ["Blue."])
    (cli.work / "go").touch()
    assert cli("watch", session).code == 0

    fork = cli("fork", session, "--at", "last", "--detach").out.strip()
    assert fork != session
    assert cli("watch", fork).code == 0
    assert (len(cli.lines("lasts")), cli.lines("painted")) == (2, ["Blue."])


def test_a_watcher_in_a_pipe_is_given_a_command_for_each_choice(cli):
    outcomes = {"ship": {"next": "done"}, "hold": {"next": "done"}}
    cli.playbook("child", {"gate": {"ask": "Ship it?", "outcomes": outcomes}})
    both = {"parallel": {"a": {"call": "child"}, "b": {"run": waits_for("go")}}, "next": "done"}
    session = cli("run", cli.playbook("job", {"both": both}), "--detach").out.strip()
    commands = [f"playcall reply {session} {it} --question a/gate" for it in outcomes]
    answer = "grep -m1 -o 'playcall reply .* hold .*' said >command && sh command && touch go"
    watched = cli.shell(
        f"playcall watch {session} 2>said & until {answer}; do sleep 0.1; done; wait $!"
    )
    assert watched.code == 0
    assert suggested((cli.work / "said").read_text()) == commands


def test_a_crash_leaves_its_cause_and_the_files_of_a_step_that_had_just_ended(cli, tmp_path):
    (slow_git := tmp_path / "slow/git").parent.mkdir()
    hangs = f"! rm {tmp_path}/hang 2>/dev/null || {{ touch {tmp_path}/hanging; exec sleep 60; }}"
    slow_git.write_text(f'#!/bin/sh\n{hangs}\nexec {shutil.which("git")} "$@"\n')
    slow_git.chmod(0o755)
    cli.env["PATH"] = f"{slow_git.parent}:{cli.env['PATH']}"
    states = {"one": {"run": f"echo 1 > made; touch {tmp_path}/hang", "next": "two"}}
    states["two"] = {"run": "echo 2 >> made", "next": "done"}
    job = cli.playbook("job", states)
    repository(cli.work)
    session = cli("run", job, "--detach").out.strip()
    wait_until((tmp_path / "hanging").exists)
    background_process(cli).send_signal(signal.SIGABRT)
    log = Path(re.search(r"last printed is in (.*)", cli("watch", session).err)[1])
    assert "Fatal Python error: Aborted" in log.read_text()
    assert not log.stat().st_mode & 0o077

    assert "had not begun two:1" in cli("fork", session, "--at", "two").err
    assert [it.read_text() for it in log.parents[1].glob("worktrees/*/*/made")] == ["1\n2\n"]
    assert cli("resume", session, "--retry").code == 0
    steps = cli("show", session, "--steps").out
    assert re.search(r"one:1 +1 file \+1 -0: made\ntwo:1 +1 file \+1 -0: made", steps)
    assert cli("delete", session).code == 0
    assert not log.exists()


def test_a_late_watcher_sees_which_item_is_stuck(cli):
    cli.configure(players={"coder": scripted(marked("Done."))})
    test = {"run": f'test "$N" != 1 || {{ {waits_for("go")}; }}', "env": {"N": "{{ task }}"}}
    states = {"code": {"role": "coder", "prompt": "Code.", "next": "test"}}
    states["test"] = test | {"next": "done"}
    cli.playbook("child", states, roles=["coder"], input="task", adjudicate="marker")
    port = {"each": list(range(30)), "call": "child", "next": "done"}
    session = cli("run", cli.playbook("port", {"port": port}), "--detach").out.strip()
    wait_until(lambda: "29 of 30 succeeded" in cli("show", session).out)
    cli("steer", session, "Too late.", "--item", "port[0]")

    with cli.terminal("watch", session) as terminal:
        terminal.wait_for("earlier steps", "port[1] 1  test  script", "29 of 30")
        (cli.work / "go").touch()
        assert terminal.exit_code() == 0
        assert "No agent heard this guidance: Too late." in terminal.text


@pytest.mark.parametrize("adapter", ["claude", "codex"])
def test_a_real_agent_is_detached_watched_steered_killed_and_forked(adapter, cli, fake, tmp_path):
    def playbook(second_prompt):
        states = {
            "plan": {"role": "coder", "prompt": "Plan: {{ task }}", "next": "build"},
            "build": {"role": "coder", "prompt": second_prompt, "next": "done"},
        }
        return cli.playbook("job", states, roles=["coder"], input="task", adjudicate="marker")

    def heard(text):
        """How often each request so far has the text."""
        return [json.dumps(request.body).count(text) for request in fake.model_requests]

    cli.configure(players={"coder": agent_block(adapter, fake, tmp_path / "coder")})
    job = playbook("Build it in Perl.")
    repository(cli.work)
    fake.script += [
        write_call(adapter, cli.work / "PLAN.md", "A plan.\n"),
        Text(marked("Planned.")),
    ]
    fake.script += [shell_call(adapter, waits_for(name)) for name in ("go", "never")]

    session = cli("run", job, "a parser", "--detach").out.strip()
    with cli.terminal("watch", session) as watching:
        watching.wait_for("Planned.", "● build", "touch go-begun", "tokens")
        wait_until((cli.work / "go-begun").exists)
        assert cli("steer", session, "Use tabs, please.").code == 0
        cli("show", session)  # Time for the message to get to the agent.
        (cli.work / "go").touch()
        watching.wait_for("Use tabs, please.", "touch never-begun")
        wait_until((cli.work / "never-begun").exists)
        assert heard("Use tabs, please.") == [0, 0, 0, 1]

        background_process(cli).kill()
        assert watching.exit_code() == 2
        assert "Interrupted in job.build" in watching.text
    wait_until(lambda: not running_in(cli.work), "the end of the agent")

    playbook("Build it in Rust.")
    fake.script += [Text(marked("Built in Rust."))]
    fork = cli("fork", session, "--at", "build", "--reload", "--json")
    assert (fork.code, len(fake.model_requests)) == (0, 5)
    texts = "Plan: a parser", "Build it in Rust.", "Build it in Perl.", "Use tabs, please."
    assert [heard(text)[-1] for text in texts] == [1, 1, 0, 0]
    folder = Path(cli("show", fork.json["sessionId"], "--json").json["cwd"])
    assert [(folder / name).exists() for name in ("PLAN.md", "go")] == [True, False]

    fake.script += [Text(marked("Built in Perl."))]
    assert cli("resume", session, "--retry", "--trace", "../trace.jsonl").code == 0
    assert [heard(text)[-1] for text in texts] == [1, 0, 2, 1]
    check_trace(trace := cli.trace("../trace.jsonl"))
    [delivered] = payloads(trace, "guidance.delivered")
    assert (delivered["stateId"], delivered["midTurn"]) == ("build", True)


def test_a_full_log_makes_way_for_a_new_one(cli):
    (cli.work / "noisy.py").write_text(
        "import os, time\n"
        "def step(context):\n"
        "    print('x' * 11 * 2**20, flush=True)\n"
        "    while os.fstat(1).st_size > 2**20:\n"
        "        time.sleep(0.05)\n"
        "    print('after', flush=True)\n"
    )
    job = cli.playbook("job", {"one": {"function": "noisy:step", "next": "done"}})
    session = cli("run", job, "--detach").out.strip()
    assert cli("watch", session).code == 0
    new, old = sorted(cli.database.parent.glob("logs/*"))
    assert "after" in new.read_text()
    assert old.stat().st_size > 11 * 2**20 > 2**20 > new.stat().st_size
    wait_until(lambda: cli("delete", session).code == 0)
    assert not any(new.parent.iterdir())
