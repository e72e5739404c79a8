"""Cancellation against ports that are queued, starting or finishing, in forced orders."""

import contextlib
import itertools
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from playcall import _bridge, sync
from playcall.testing import check_trace
from tests.bridges.books import ONE, PAIR
from tests.bridges.test_sync import Team, sleep_until_cancelled
from tests.support.docs import ROOT

BRIDGE = str(Path(_bridge.__file__).parent)


@contextlib.contextmanager
def at_bridge_line(act):
    """Call ``act(frame)`` before each line of the bridge, on every thread."""

    def on_line(frame, event, arg):
        if event == "line":
            act(frame)
        return on_line

    def on_call(frame, event, arg):
        return on_line if frame.f_code.co_filename.startswith(BRIDGE) else None

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(on_call)
    threading.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])


def lines_of(scenario):
    lines = set()
    with at_bridge_line(lambda frame: lines.add((frame.f_code.co_filename, frame.f_lineno))):
        scenario()
    return sorted(lines)


def abort_in_a_branch():
    abort = sync.Abort()
    team = Team(lambda: (abort.abort(), sleep_until_cancelled()))
    with sync.open_session(PAIR, team) as session:
        assert session.handle_boss_input("go", abort=abort).outcome == "aborted"
    check_trace(team.trace)


def ctrl_c_as_a_branch_starts():
    class Interrupting(Team):
        def emit_telemetry(self, topic, payload):
            super().emit_telemetry(topic, payload)
            if payload.get("callId") == "player-2" and "status" not in payload["payload"]:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    team = Interrupting(sleep_until_cancelled)
    with sync.open_session(PAIR, team) as session, pytest.raises(KeyboardInterrupt):
        session.handle_boss_input("go")
    check_trace(team.trace)
    assert not any(event["payload"].get("status") == "error" for event in team.trace)


@pytest.fixture
def default_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("scenario", [abort_in_a_branch, ctrl_c_as_a_branch_starts])
def test_a_thread_can_be_held_up_at_any_line(scenario, default_ctrl_c):
    for line in lines_of(scenario):

        def hold_up(frame, line=line):
            if (frame.f_code.co_filename, frame.f_lineno) == line:
                time.sleep(0.001)

        with at_bridge_line(hold_up):
            scenario()


def test_ctrl_c_is_seen_when_another_thread_gets_the_signal(default_ctrl_c):
    both = threading.Barrier(2, timeout=60)

    def work():
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            sync.sleep(0.05)
            signal.raise_signal(signal.SIGINT)
        sleep_until_cancelled()

    with sync.open_session(PAIR, Team(work)) as session, pytest.raises(KeyboardInterrupt):
        session.handle_boss_input("go")


def test_a_hosts_own_signal_handler_can_raise_while_a_port_is_served():
    for at in range(1, 40):
        lines = itertools.count(1)

        def exit_there(frame, at=at, lines=lines):
            callers = [frame.f_code.co_name]
            while frame := frame.f_back:
                callers.append(frame.f_code.co_name)
            if "_serve" in callers and next(lines) == at:
                signal.raise_signal(signal.SIGUSR1)

        before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
        try:
            with (
                sync.open_session(ONE, Team()) as session,
                pytest.raises(SystemExit),
                at_bridge_line(exit_there),
            ):
                session.handle_boss_input("go")
        finally:
            signal.signal(signal.SIGUSR1, before)


def test_a_thread_that_outlives_the_main_one_can_run_branches():
    code = """
import threading
from playcall import sync
from tests.bridges.books import DONE, OK, PAIR

class Team(sync.Ports):
    def call_player(self, role, prompt, *, resume, both=threading.Barrier(2, timeout=30)):
        both.wait()
        return OK

    def call_judge(self, prompt):
        return DONE

def work():
    with sync.open_session(PAIR, Team()) as session:
        opened.set()
        threading.main_thread().join()
        print(session.handle_boss_input("go").success)

opened = threading.Event()
threading.Thread(target=work).start()
opened.wait()
"""
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("True\n", "")
