"""SIGSTOP for longer than a limit, while the work finishes."""

import json
import signal
import time

from tests.cli.plays import marked, one_player
from tests.harness.labs import shell, write_lab


def with_a_pause(cli, *arguments):
    """Stop the command for 4 s once its work has made the file `began`."""
    process = cli.start(*arguments)
    while not (cli.work / "began").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    time.sleep(4)
    process.send_signal(signal.SIGCONT)
    return cli.finish(process)


def test_a_script_is_not_timed_out_and_runs_once(cli):
    work = {"run": "echo >> began; sleep 1", "timeout": 3, "restart": {"attempts": 2}}
    done = with_a_pause(cli, "run", cli.playbook("job", {"work": work | {"next": "done"}}))
    assert (done.code, len(cli.lines("began"))) == (0, 1)


def test_a_participant_is_not_timed_out_and_the_pause_is_not_in_its_time(cli):
    actor = shell(f"touch {cli.work}/began; sleep 1; echo Done.")
    lab = write_lab(cli.work / "lab", actor, execution={"timeoutMs": 3000})
    with_a_pause(cli, "eval", lab, "--out", "out")
    row = json.loads((cli.work / "out/results.jsonl").read_text())
    assert (row["verdict"], row["durationMs"] < 3000) == ("pass", True)


def test_an_agent_is_not_taken_for_silent(cli):
    command = ["sh", "-c", 'touch began; sleep 5; echo "$0"', marked("Done.")]
    cli.configure(players={"coder": {"adapter": "command", "command": command, "idleTimeout": 3}})
    assert with_a_pause(cli, "run", one_player(cli), "Go.").code == 0
