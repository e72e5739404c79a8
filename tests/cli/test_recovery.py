"""SIGKILL, a full disk and a damaged database."""

import collections
import itertools
import shutil
import signal
import sys
from pathlib import Path

import pytest

from playcall.testing import check_trace
from tests.cli.plays import payloads, suggested
from tests.support.processes import running_in, wait_for_pids, wait_until, wait_until_gone

KILLER = sys.executable, Path(__file__).with_name("killer.py")
STEPS = ("first", "left", "right", "inner", "last")


def effect(name, **keys):
    return {"run": f"echo {name} >>effects; printf {name}", "capture": name} | keys


def write_playbooks(cli):
    answer = {"final": "success", "output": "{{ inner }}"}
    cli.playbook("child", {"inner": effect("inner", next="done"), "done": answer})
    states = {
        "first": effect("first", next="both"),
        "both": {"parallel": {"left": effect("left"), "right": effect("right")}, "next": "nest"},
        "nest": {"call": "child", "text": "go", "into": "inner", "next": "last"},
        "last": effect("last", next="done"),
        "done": {"final": "success", "output": [f"{{{{ {name} }}}}" for name in STEPS]},
    }
    return cli.playbook("parent", states)


def test_no_finished_step_runs_twice_whichever_write_the_kill_meets(cli):
    playbook, flags = write_playbooks(cli), ("--trace", "trace.jsonl", "--json")
    retried = set()
    for fatal in itertools.count(1):
        shutil.rmtree(cli.database.parent, ignore_errors=True)
        (cli.work / "effects").write_text("")
        killed = cli(fatal, "run", playbook, *flags, program=KILLER)
        if killed.code == 0:
            break
        assert killed.code == -signal.SIGKILL
        wait_until(lambda: not running_in(cli.work), "the end of the run's processes")
        so_far = cli.lines("effects")
        if not (stored := cli("sessions", "--json").json["sessions"]):
            assert so_far == []
            continue

        done = cli("resume", stored[0]["sessionId"], *flags)
        repeats = [name.partition(".")[2] for name in done.json["repeats"]]
        if repeats:
            assert (done.code, cli.lines("effects")) == (1, so_far)
            done = cli.shell(f"{suggested(done.err)[0]} --json")
        assert (done.code, done.json["output"]) == (0, list(STEPS))
        again = [name for name in repeats if name in so_far]
        assert collections.Counter(cli.lines("effects")) == collections.Counter([*STEPS, *again])
        check_trace(cli.trace())
        finished = [it["event"] for it in payloads(cli.trace(), "fsm.transition")]
        outcomes = [it["stateId"] for it in finished if it["type"] == "outcome"]
        assert sorted(outcomes) == sorted([*STEPS, "nest"])
        retried.update(repeats)
    assert killed.json["output"] == list(STEPS)
    assert retried == set(STEPS)


def test_a_killed_hosts_script_ends_by_itself_and_an_idempotent_step_needs_no_retry(cli):
    script = "test -e pids && exit; trap '' TERM; sleep 300 & echo $$ $! >>pids; wait"
    playbook = cli.playbook("slow", {"act": {"run": script, "idempotent": True, "next": "done"}})
    host = cli.start("run", playbook)
    pids = wait_for_pids(cli.work / "pids")
    host.kill()
    wait_until_gone(*pids)
    session = cli.only_session()
    assert session["status"] == "interrupted"
    assert cli("resume", session["sessionId"]).code == 0


def test_a_full_disk_stops_the_run_resumably(cli):
    script = "echo x >>effects; head -c 3000 /dev/urandom | od; test $(wc -l <effects) -ge 40"
    outcomes = {"enough": {"next": "done"}, "more": {"next": "grow"}}
    cli.install("od", f'exec {shutil.which("od")} "$@"')
    playbook = cli.playbook(
        "big", {"grow": {"run": script, "capture": "log", "outcomes": outcomes}}
    )
    # A limit on the size of files fails a write just as the disk's end does.
    full = cli(f"ulimit -f 1000; playcall run {playbook} --json", program=("bash", "-c"))
    steps = len(cli.lines("effects"))
    assert (full.code, full.json["error"]["name"]) == (2, "StoreError")
    assert str(cli.database) in full.err
    assert 0 < steps < 40

    assert cli("resume", full.json["sessionId"], "--retry", "--trace", "trace.jsonl").code == 0
    check_trace(cli.trace())
    saved = [it for it in payloads(cli.trace(), "fsm.transition") if "guard" in it["event"]]
    assert len(saved) in (39, 40)


@pytest.mark.parametrize("kept", [0, 4096], ids=["its header", "its pages"])
def test_a_damaged_database_is_named_and_left_as_it_is(cli, kept):
    playbook = cli.playbook("one", {"act": {"run": "echo x >>effects", "next": "done"}})
    session = cli("run", playbook, "--json").json["sessionId"]
    whole = cli.database.read_bytes()
    cli.database.write_bytes(damaged := whole[:kept].ljust(len(whole), b"\xa5"))
    for command in (["sessions"], ["resume", session], ["run", playbook]):
        done = cli(*command)
        assert done.code == 1
        assert str(cli.database) in done.err
    assert (cli.database.read_bytes(), cli.lines("effects")) == (damaged, ["x"])
