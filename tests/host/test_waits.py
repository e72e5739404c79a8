"""A kill while a step only waits: nothing was in flight, and the deadline stands."""

import os
import signal
import sys
import time

import pytest
import trio

from playcall.agents.contract import Reply
from playcall.agents.spec import AgentSpec
from playcall.host import Observer, RetryNeeded, Settings, open_run, open_store, reopen_run
from tests.host.support import Actor, Team, marked, write
from tests.support.docs import ROOT

JOB = """
    roles: [coder]
    adjudicate: marker
    start: work
    states:
      work: {role: coder, prompt: work, restart: {attempts: 2, backoff: BACKOFF}, next: done}
      done: {final: success}
"""
FIRST_REPLIES = {
    "limit": lambda seconds: Reply("error", None, "cut", cause="rate_limit", retry_after=seconds),
    "backoff": lambda seconds: Reply("error", error="no luck"),
}
waits = pytest.mark.parametrize("why", FIRST_REPLIES)


class DiesInTheWait(Observer):
    async def status(self, message, data):
        if "waiting" in message or "attempt 2" in message:
            await die()


async def die(turn=None):
    os.kill(os.getpid(), signal.SIGKILL)


async def first_process(why, seconds, when):
    team = Team(coder=Actor(FIRST_REPLIES[why](float(seconds)), die))
    observer = DiesInTheWait() if when == "waiting" else Observer()
    settings = Settings(observer=observer, make_agent=lambda spec: team["coder"])
    async with (
        open_store("sessions.db") as store,
        open_run(team.plan("job.yaml", "."), settings, store=store, session_id="job") as run,
    ):
        await run.start()


async def killed(folder, why, seconds, when="waiting"):
    write(folder, job=JOB.replace("BACKOFF", str(seconds)))
    command = [sys.executable, "-m", __name__, why, str(seconds), when]
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    process = await trio.run_process(command, cwd=folder, env=env, check=False)
    assert process.returncode == -signal.SIGKILL


@waits
async def test_the_rest_of_the_wait_is_served_and_no_retry_is_asked_for(tmp_path, why):
    began = time.time()
    await killed(tmp_path, why, 4)
    team = Team(coder=Actor())
    async with (
        open_store(tmp_path / "sessions.db") as store,
        reopen_run(store, "job", team.settings(), check_agents=False) as run,
    ):
        assert (run.report.status, run.report.repeats) == ("interrupted", ())
        assert (await run.resume()).status == "succeeded"
    assert time.time() - began > 3
    assert team["coder"].tokens == ["cut" if why == "limit" else None]


@waits
@pytest.mark.parametrize(("hours_later", "waits_on"), [(0, True), (2, False)])
async def test_the_deadline_is_a_time_of_day(tmp_path, monkeypatch, why, hours_later, waits_on):
    await killed(tmp_path, why, 3000)
    later = time.time() + hours_later * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    team = Team(coder=Actor())
    async with (
        open_store(tmp_path / "sessions.db") as store,
        reopen_run(store, "job", team.settings(), check_agents=False) as run,
    ):
        with trio.move_on_after(1 if waits_on else 60):
            await run.resume()
    assert len(team["coder"].turns) == (0 if waits_on else 1)


@waits
async def test_a_kill_in_the_call_after_the_wait_does_ask_for_a_retry(tmp_path, why):
    await killed(tmp_path, why, 0.01, when="working")
    async with (
        open_store(tmp_path / "sessions.db") as store,
        reopen_run(store, "job", check_agents=False) as run,
    ):
        with pytest.raises(RetryNeeded):
            await run.resume()


async def test_another_agent_does_not_wait_for_the_limit_of_the_last(tmp_path):
    await killed(tmp_path, "limit", 3000)
    team, players = Team(other=Actor(marked("done"))), {"coder": AgentSpec("codex", "other")}
    async with (
        open_store(tmp_path / "sessions.db") as store,
        reopen_run(store, "job", team.settings(), players=players, check_agents=False) as run,
    ):
        with trio.fail_after(60):
            assert (await run.resume()).status == "succeeded"


if __name__ == "__main__":
    trio.run(first_process, *sys.argv[1:])
