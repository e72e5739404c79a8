import signal
import threading
import time

import pytest

import playcall
from playcall import sync
from playcall.testing import check_trace
from tests.bridges.books import CALLER, DONE, OK, ONE, PAIR, book


def sleep_until_cancelled():
    sync.sleep(60)
    raise AssertionError("the port was never woken")


class Team(sync.Ports):
    def __init__(self, work=lambda: None):
        self.work, self.trace = work, []

    def call_player(self, role, prompt, *, resume):
        self.work()
        return OK

    def call_judge(self, prompt):
        return DONE

    def call_playbook(self, request):
        with sync.open_session(ONE, self) as child:
            run = child.handle_boss_input(request.text)
            return playcall.Settled(playcall.PlaybookResult.of(child.identity, run))

    def emit_telemetry(self, topic, payload):
        if topic == "playbook.trace":
            self.trace.append(payload)


def test_ports_run_on_the_calling_thread():
    threads = []
    with sync.open_session(CALLER, Team(lambda: threads.append(threading.get_ident()))) as session:
        assert session.handle_boss_input("go").success
    assert threads == [threading.get_ident()]


def test_parallel_branches_overlap():
    with sync.open_session(PAIR, Team(threading.Barrier(2, timeout=30).wait)) as session:
        assert session.handle_boss_input("go").success


@pytest.mark.parametrize("playbook", [ONE, CALLER], ids=["flat", "nested"])
def test_ctrl_c_interrupts_a_blocked_port(playbook):
    def work():
        signal.raise_signal(signal.SIGINT)
        time.sleep(600)

    team, before = Team(work), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with sync.open_session(playbook, team) as session:
            with pytest.raises(KeyboardInterrupt):
                session.handle_boss_input("go")
            check_trace(team.trace)
            team.work = lambda: None
            assert session.apply("resume:work", "key").run.success
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize("playbook", [PAIR, CALLER], ids=["parallel", "nested"])
def test_an_abort_wakes_ports_that_sleep(playbook):
    abort = sync.Abort()
    team = Team(lambda: (abort.abort(), sleep_until_cancelled()))
    with sync.open_session(playbook, team) as session:
        assert session.handle_boss_input("go", abort=abort).outcome == "aborted"
    check_trace(team.trace)


def test_a_missing_port_is_named():
    with (
        sync.open_session(book("captain: true, prompt: x"), Team()) as session,
        pytest.raises(playcall.PortError, match="Team to implement call_captain"),
    ):
        session.handle_boss_input("go")
