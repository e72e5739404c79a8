"""playcall itself is stopped for a while, as by Ctrl-Z, and holds that against nobody."""

import contextlib
import signal
import sys
import time

import pytest
import trio

from playcall.ports.errors import StepTimeout
from playcall.ports.results import ScriptRequest
from playcall.supervision import clock
from playcall.supervision.script import run_script
from playcall.supervision.timeouts import step_timeout

HOST = """
import sys, trio
from playcall.ports.results import ScriptRequest
from playcall.supervision.script import run_script
from playcall.supervision.timeouts import step_timeout

async def main():
    with step_timeout(3):
        result = await run_script(ScriptRequest("work", sys.argv[1], ".", {}), grace=3)
    print(result.exit_status)

trio.run(main)
"""


async def paused_for(seconds, folder, script):
    """Run a script that stops its host with `$STOP`, and let the host go on after ``seconds``."""
    script = script.replace("$STOP", "{ touch stopped; kill -STOP $host; }")
    command = [sys.executable, "-c", HOST, f"host=$PPID; {script}"]

    async def wake(host):
        while not (folder / "stopped").exists():  # noqa: ASYNC110
            await trio.sleep(0.02)
        await trio.sleep(seconds)
        host.send_signal(signal.SIGCONT)

    with (folder / "printed").open("w") as out:
        async with trio.open_nursery() as nursery:
            host = await trio.lowlevel.open_process(command, cwd=folder, stdout=out, stderr=out)
            nursery.start_soon(wake, host)
            await host.wait()
            nursery.cancel_scope.cancel()
    return (folder / "printed").read_text()


@pytest.mark.parametrize("script", ["$STOP; sleep 1", "$STOP; sleep 5"])
async def test_a_pause_is_not_counted_against_a_steps_timeout(tmp_path, script):
    assert await paused_for(4, tmp_path, script) == "0\n"


async def test_a_step_that_hangs_still_times_out_after_a_pause(tmp_path):
    assert "StepTimeout" in await paused_for(4, tmp_path, "$STOP; sleep 300")


async def test_a_pause_is_not_counted_against_the_grace_of_a_teardown(tmp_path):
    slow_to_end = "trap '$STOP; sleep 5; touch tidied; exit' TERM; touch up; sleep 300 & wait"
    script = f"({slow_to_end}) & until [ -e up ]; do sleep 0.02; done"
    assert await paused_for(4, tmp_path, script) == "0\n"
    assert (tmp_path / "tidied").exists()


async def test_a_script_that_has_exited_is_not_timed_out_by_a_slow_teardown(tmp_path):
    script = "(trap '' TERM; touch up; sleep 300) & until [ -e up ]; do sleep 0.02; done"
    with step_timeout(2):
        result = await run_script(ScriptRequest("work", script, str(tmp_path), {}), grace=3)
    assert result.exit_status == 0


async def test_work_that_ends_in_a_pause_is_noticed_before_a_timer_that_was_all_but_due():
    with step_timeout(0.05):
        time.sleep(0.5)  # noqa: ASYNC251 (to the event loop, this is a pause)
        await trio.sleep(0.1)


async def test_a_port_that_keeps_blocking_the_event_loop_still_times_out():
    async def hog():
        while True:
            time.sleep(0.3)  # noqa: ASYNC251
            await trio.lowlevel.checkpoint()

    with trio.fail_after(60), pytest.raises(StepTimeout), step_timeout(0.2):
        await hog()


async def test_a_timer_that_starts_just_after_a_pause_gets_no_share_of_it():
    with clock.move_on_after(1):
        time.sleep(3)  # noqa: ASYNC251
        began = trio.current_time()
        with clock.move_on_after(0.1):
            await trio.sleep_forever()
    assert trio.current_time() - began < 3


async def test_timers_keep_exact_time_on_a_mock_clock(autojump_clock):
    fired = []
    with contextlib.ExitStack() as timers:
        for seconds in [80000, 0.5, 7, 7, 3600]:
            timers.enter_context(clock.Timer(seconds, lambda: fired.append(trio.current_time())))
        for _ in range(1000):
            clock.Timer(1, pytest.fail).stop()
        await trio.sleep(81000)
    assert fired == [0.5, 7, 7, 3600, 80000]


async def test_a_wait_on_the_wall_clock_counts_a_suspend(autojump_clock, monkeypatch):
    monkeypatch.setattr(
        time, "time", lambda: trio.current_time() + 3000 * (trio.current_time() > 9)
    )
    await clock.sleep_on_wall_clock(3600)
    assert trio.current_time() == 600
