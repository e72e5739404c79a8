import json
import subprocess
import sys
from collections import Counter

import psutil
import pytest
import trio

from playcall.host import (
    RetryNeeded,
    explain,
    list_sessions,
    open_run,
    open_store,
    prepare,
    reopen_run,
)
from tests.host.support import write
from tests.support.docs import ROOT
from tests.support.processes import is_running, pids_in

UNBROKEN = ["first", "left", "right", "plain", "asking", "answered", "last"]
STEPS = {"outer.first": "first", "outer.left": "left", "outer.last": "last", "plain.plain": "plain"}


@pytest.mark.parametrize("how", ["before", "after", "full"])
def test_a_break_at_any_write_loses_and_repeats_no_finished_work(tmp_path, how):
    command = [sys.executable, "-m", "tests.host.crashing", tmp_path, how]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    outcomes = [json.loads(line) for line in printed.splitlines()]
    assert len(outcomes) > 30
    assert any(outcome["retried"] for outcome in outcomes)
    for number, outcome in enumerate(outcomes, 1):
        assert (outcome["status"], outcome["output"]) == ("succeeded", "the task"), number
        done = Counter(effect.partition("<")[0] for effect in outcome["effects"])
        assert done.keys() == set(UNBROKEN), number
        # Work runs twice only if it is idempotent, or its result was lost and the Boss agreed.
        agreed = {STEPS.get(step, "asking") for step in outcome["retried"]}
        agreed |= {"answered"} if "asking" in agreed else set()
        twice = {step for step, times in done.items() if times > 1}
        assert twice <= {"right", *agreed}, number
        if how == "after":
            assert twice <= {"left", "right"}, number
        assert {"asking<plain", "answered<asking", "last<answered"} <= {*outcome["effects"]}, number
        assert outcome["usd"] >= 5, number


HOST = """
import sys, trio
from playcall.host import open_run, open_store, prepare

async def main():
    async with open_store("sessions.db") as store:
        async with open_run(prepare("job.yaml"), store=store, session_id="job-1") as run:
            await run.start()

trio.run(main)
"""
STUBBORN = """
    start: work
    states:
      work:
        run: |
          if [ -e pids ]; then ! ps -o stat= -p "$(cat pids)" | grep -v Z
          else echo $$ >> pids; exec sleep 300; fi
        next: done
      done: {final: success}
"""


async def test_what_a_dead_owner_left_is_ended_before_its_step_runs_again(tmp_path):
    write(tmp_path, job=STUBBORN)
    host = await trio.lowlevel.open_process([sys.executable, "-c", HOST], cwd=tmp_path)
    (script,) = await pids_in(tmp_path / "pids")
    # The watchdog dies too, as it would with the rest of a killed terminal's processes.
    for child in psutil.Process(host.pid).children():
        if child.pid != script:
            child.kill()
    host.kill()
    await host.wait()
    assert is_running(script)

    async with open_store(tmp_path / "sessions.db") as store:
        assert (await list_sessions(store))[0].status == "interrupted"
        assert (await explain(store, "job-1")).report.repeats == ("job.work",)
        async with reopen_run(store, "job-1") as run:
            with pytest.raises(RetryNeeded, match=r"job\.work was cut short"):
                await run.resume()
            assert (await run.resume(retry=True)).status == "succeeded"
    assert not is_running(script)


SERVING = """
    start: serve
    states:
      serve:
        run: |
          setsid sh -c 'echo $$ > server; while echo logging; do sleep 0.1; done' &
          until [ -s server ]; do sleep 0.02; done
        next: work
      work:
        run: if [ ! -e pids ]; then echo $$ >> pids; exec sleep 300; fi
        next: done
      done: {final: success}
"""


async def test_a_detached_server_outlives_a_crash_and_the_run_until_its_own_stop(tmp_path):
    playbook = write(tmp_path, job=SERVING)
    host = await trio.lowlevel.open_process([sys.executable, "-c", HOST], cwd=tmp_path)
    await pids_in(tmp_path / "pids")
    (server,) = await pids_in(tmp_path / "server")
    host.kill()
    await host.wait()

    async with (
        open_store(tmp_path / "another.db") as store,
        open_run(prepare(playbook, cwd=tmp_path), store=store, session_id="job-1") as namesake,
    ):
        await namesake.stop()
    async with open_store(tmp_path / "sessions.db") as store, reopen_run(store, "job-1") as run:
        assert (await run.resume(retry=True)).status == "succeeded"
        survived = is_running(server)
        assert (await run.stop()).status == "succeeded"
    assert (survived, is_running(server)) == (True, False)
