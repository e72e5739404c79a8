"""A signal ends all that the run started, and nothing else."""

import contextlib
import os
import signal

import psutil
import pytest

from playcall.testing import check_trace
from tests.cli.plays import one_player, payloads, suggested
from tests.support.processes import is_running, running_in, wait_for_pids, wait_until
from tests.support.real_agents import agent_block, repository, shell_call

DEAF = "test -e pids && exit; trap '' TERM INT HUP; sleep 300 & echo $$ $! >>pids; wait"


@pytest.fixture
def bystander(cli):
    """It has the same command line and directory as what the run starts."""
    return cli.start(program=("sleep", "300"))


def assert_clean_abort(cli, host, number, bystander):
    os.killpg(host.pid, number)  # As a terminal sends it: to the whole foreground group.
    done = cli.finish(host)
    assert done.code == 128 + number
    assert [it.pid for it in running_in(cli.work)] == [bystander.pid]
    check_trace(cli.trace())
    assert done.json["status"] == cli.only_session()["status"] == "aborted"
    return done


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_script_that_ignores_it(cli, bystander, number):
    playbook = cli.playbook("deaf", {"act": {"run": DEAF, "next": "done"}})
    host = cli.start("run", playbook, "--trace", "trace.jsonl", "--json")
    wait_for_pids(cli.work / "pids")
    done = assert_clean_abort(cli, host, number, bystander)
    assert cli.shell(*suggested(done.err)).code == 0
    check_trace(cli.trace())


@pytest.mark.parametrize(
    ("adapter", "number"), [("claude", signal.SIGTERM), ("codex", signal.SIGINT)]
)
def test_a_signal_ends_a_real_agents_command(cli, bystander, fake, tmp_path, adapter, number):
    repository(cli.work)
    block = agent_block(adapter, fake, tmp_path, permissions={"shellExecute": "allow"})
    cli.configure(players={"coder": block})
    fake.script.append(shell_call(adapter, "touch begun && sleep 300"))
    host = cli.start("run", one_player(cli), "Wait.", "--trace", "trace.jsonl", "--json")

    def sleepers():
        return [it for it in running_in(cli.work) if command_of(it) == ["sleep", "300"]]

    wait_until(lambda: len(sleepers()) == 2, "the agent's sleep")
    assert_clean_abort(cli, host, number, bystander)
    assert [it["status"] for it in payloads(cli.trace(), "player.call.finished")] == ["aborted"]


def command_of(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()


def test_a_run_under_nohup_outlives_a_hang_up(cli):
    script = "echo $$ >>pids; until test -e go; do sleep 0.02; done"
    playbook = cli.playbook("long", {"act": {"run": script, "next": "done"}})
    host = cli.start("run", playbook, program=("nohup", "playcall"))
    wait_for_pids(cli.work / "pids")
    host.send_signal(signal.SIGHUP)
    (cli.work / "go").touch()
    assert cli.finish(host).code == 0


def test_closing_the_terminal_aborts_the_run(cli):
    states = {"act": {"run": "echo $$ >>pids; exec sleep 300", "next": "done"}}
    with cli.terminal("run", cli.playbook("slow", states), "--trace", "trace.jsonl") as terminal:
        [script] = wait_for_pids(cli.work / "pids")
        terminal.hang_up()
        assert terminal.child.wait() == 129
    assert not is_running(script)
    assert cli.only_session()["status"] == "aborted"
    check_trace(cli.trace())
