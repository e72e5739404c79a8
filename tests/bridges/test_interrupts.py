import asyncio
import contextlib
import json
import signal
import subprocess
import sys

import pytest
import trio

import playcall
from playcall import aio, host, sync
from playcall.testing import check_trace
from tests.bridges.books import CALLER, PAIR, book
from tests.bridges.test_aio import Team
from tests.support.docs import ROOT
from tests.support.processes import is_running, wait_for_pids

HOSTS = {
    "aio": """
async def main():
    async with aio.open_session(SLEEPER, ports, cwd=sys.argv[1]) as session:
        await session.handle_boss_input("go")
run = lambda: asyncio.run(main())
""",
    "sync": """
def run():
    with sync.open_session(SLEEPER, ports, cwd=sys.argv[1]) as session:
        session.handle_boss_input("go")
""",
}
PROGRAM = """
import asyncio, json, pathlib, signal, sys
from playcall import aio, sync
from playcall.testing import Recorder
from tests.bridges.books import book, our_threads
signal.signal(signal.SIGINT, signal.default_int_handler)
SLEEPER = book("run: 'sh stubborn.sh'")
ports = Recorder()
{}
try:
    run()
except KeyboardInterrupt:
    assert not our_threads()
    print(json.dumps(ports.trace))
"""
STUBBORN = "trap 'echo $$ >> pids' TERM; echo $$ >> pids; until [ -e go ]; do sleep 0.05; done"


@pytest.mark.parametrize("caller", HOSTS)
def test_a_second_ctrl_c_does_not_cut_teardown_short(caller, tmp_path):
    (tmp_path / "stubborn.sh").write_text(STUBBORN)
    argv = [sys.executable, "-c", PROGRAM.format(HOSTS[caller]), tmp_path]
    with subprocess.Popen(argv, cwd=ROOT, stdout=subprocess.PIPE) as program:
        for count in 1, 2:
            pids = wait_for_pids(tmp_path / "pids", count)
            program.send_signal(signal.SIGINT)
        (tmp_path / "go").touch()
        trace = json.loads(program.communicate()[0])
    check_trace(trace)
    assert trace[-1]["type"] == "session.disposed"
    assert not is_running(pids[0])


@pytest.mark.parametrize("playbook", [PAIR, CALLER], ids=["parallel", "nested"])
def test_cancelling_at_any_event_pairs_the_trace(playbook):
    class Cancelling(Team):
        async def emit_telemetry(self, topic, payload):
            await super().emit_telemetry(topic, payload)
            if len(self.telemetry) == self.at or (len(self.telemetry) > self.at and self.again):
                self.caller.cancel()

    async def use(team):
        async with aio.open_session(playbook, team) as session:
            await session.handle_boss_input("go")

    async def main():
        for at in range(1, 25):
            team = Cancelling()
            team.at, team.again = at, at % 2
            team.caller = asyncio.create_task(use(team))
            with contextlib.suppress(asyncio.CancelledError):
                await team.caller
            assert team.caller.cancelled() == (len(team.telemetry) >= at)
            check_trace(team.trace)
            assert team.trace[-1]["type"] == "session.disposed"

    asyncio.run(main())


RETRIED = """
schema: 1
id: retried
start: work
states:
  work: {function: work, restart: {attempts: 2, backoff: 0}, next: done}
  done: {final: success}
"""


def retried(work):
    return host.prepare(playcall.loads(RETRIED), functions={"work": work})


def terminate(context):
    signal.raise_signal(signal.SIGTERM)


def terminate_a_child(context):
    with sync.open_run(retried(terminate)) as child:
        child.start("go")


def swallow_the_exit(context):
    with contextlib.suppress(SystemExit):
        terminate(context)


def swallow_a_childs_exit(context):
    with contextlib.suppress(SystemExit, sync.Cancelled):
        terminate_a_child(context)


def fail_on_the_way_out(context):
    try:
        terminate(context)
    finally:
        raise OSError("Nothing to clean up")


@pytest.mark.parametrize(
    ("work", "status"),
    [
        (terminate, "aborted"),
        (terminate_a_child, "aborted"),
        (swallow_the_exit, "aborted"),
        (swallow_a_childs_exit, "aborted"),
        (fail_on_the_way_out, "failed"),
    ],
)
def test_a_handler_that_exits_inside_a_plain_function_stops_the_run(exits_on_sigterm, work, status):
    with sync.open_run(retried(work)) as run:
        with pytest.raises(SystemExit, match="7"):
            run.start("go")
        assert run.report.status == status


@pytest.mark.parametrize("at", range(1, 8))
def test_a_handler_that_exits_inside_a_plain_sink_loses_no_event(exits_on_sigterm, at):
    class Terminated(sync.Ports):
        def emit_telemetry(self, topic, payload):
            if len(trace) == at and topic == "playbook.trace":
                signal.raise_signal(signal.SIGTERM)
            trace.extend([payload] * (topic == "playbook.trace"))

    trace, before = [], signal.getsignal(signal.SIGTERM)
    playbook = book("run: 'true'")
    with pytest.raises(SystemExit, match="7"), sync.open_session(playbook, Terminated()) as session:
        session.handle_boss_input("go")
    check_trace(trace)
    assert (trace[-1]["type"], signal.getsignal(signal.SIGTERM)) == ("session.disposed", before)


@pytest.mark.parametrize("api", [host, aio])
def test_a_handler_that_exits_inside_an_async_function_aborts_the_run(exits_on_sigterm, api):
    async def work(context):
        terminate(context)

    async def main():
        async with api.open_run(retried(work)) as run:
            with pytest.raises(SystemExit, match="7"):
                await run.start("go")
            return run.report.status

    assert (asyncio.run(main()) if api is aio else trio.run(main)) == "aborted"


def test_a_function_that_exits_by_itself_only_fails(exits_on_sigterm):
    with sync.open_run(retried(lambda context: sys.exit(7))) as run:
        assert "work raised SystemExit: 7" in run.start("go").error.message
