import os
import signal

import psutil
import pytest
import trio

from playcall.supervision.process import end_leftovers
from tests.supervision.hosts import AWAIT_PIDS, DAEMON, STUBBORN, run_host, start_host
from tests.support.processes import (
    is_running,
    running_in,
    wait_for_pids,
    wait_until,
    wait_until_gone,
)

TREE = f'{DAEMON}; (env -i PATH="$PATH" {STUBBORN} &); echo $$ >> pids; sleep 300'


def watchdog_of(host):
    (watchdog,) = [
        child
        for child in psutil.Process(host.pid).children()
        if any(word.endswith("watchdog_main.py") for word in child.cmdline())
    ]
    return watchdog


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_hosts_processes_end_by_themselves(tmp_path, kill):
    with start_host("await sh(sys.argv[1])", tmp_path, TREE) as host:
        wait_for_pids(tmp_path / "pids", 3)
        watchdog = watchdog_of(host)
        kill(host.pid, signal.SIGKILL)
    wait_until_gone(watchdog.pid)
    assert not running_in(tmp_path)


def test_a_script_that_kills_its_host_at_once_is_still_ended(tmp_path):
    with start_host("await sh('kill -9 $PPID; sleep 300')", tmp_path) as host:
        assert host.wait() == -signal.SIGKILL
    wait_until(lambda: not running_in(tmp_path))


def test_the_watchdog_finds_a_playcall_that_an_import_hook_supplied(tmp_path):
    program = """
        sys.path[:] = [it for it in sys.path if not os.path.isdir(f"{it}/playcall")]
        await sh("kill -9 $PPID; sleep 60")
    """
    with start_host(program, tmp_path) as host:
        assert host.wait() == -signal.SIGKILL
    wait_until(lambda: not running_in(tmp_path))


def test_the_daemon_of_a_finished_script_survives_the_kill(tmp_path):
    program = "await sh(sys.argv[1]); await sh('echo $$ > second; sleep 300')"
    first = f"{DAEMON}; {AWAIT_PIDS}"
    with start_host(program, tmp_path, first) as host:
        wait_for_pids(tmp_path / "second")
        watchdog = watchdog_of(host)
        host.kill()
    wait_until_gone(watchdog.pid)
    assert [each.pid for each in running_in(tmp_path)] == wait_for_pids(tmp_path / "pids")


def test_the_watchdog_starts_late_holds_no_output_open_and_goes_with_its_host(tmp_path):
    program = """
        import psutil
        assert not psutil.Process().children()
        await sh("true")
        await sh("true")
        print(*[child.pid for child in psutil.Process().children()])
    """
    assert not psutil.pid_exists(int(run_host(program, tmp_path)))

    with start_host("await sh('echo $$ >> pids; sleep 300')", tmp_path) as host:
        wait_for_pids(tmp_path / "pids")
        watchdog = watchdog_of(host)
        watchdog.suspend()
        try:
            host.kill()
            assert host.communicate(timeout=30) == ("", "")
        finally:
            watchdog.resume()


def test_a_fork_of_the_host_does_not_hide_its_death(tmp_path):
    program = """
        import time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        await sh("true")
        if not os.fork():
            time.sleep(300)
        await sh("echo $$ >> pids; sleep 300")
    """
    with start_host(program, tmp_path) as host:
        (script,) = wait_for_pids(tmp_path / "pids")
        host.kill()
    wait_until_gone(script)


def test_a_killed_watchdog_is_replaced_and_told_of_what_runs(tmp_path):
    program = """
        async with open_process(["sh", "-c", sys.argv[1]], cwd=".", env=os.environ):
            while not os.path.exists("go"):
                await trio.sleep(0.01)
            await sh(sys.argv[1])
    """
    with start_host(program, tmp_path, "echo $$ >> pids; sleep 300") as host:
        wait_for_pids(tmp_path / "pids")
        (watchdog := watchdog_of(host)).kill()
        wait_until_gone(watchdog.pid)
        (tmp_path / "go").touch()
        scripts = wait_for_pids(tmp_path / "pids", 2)
        host.kill()
    wait_until_gone(*scripts)


def test_the_next_owner_ends_what_is_left_when_the_watchdog_died_too(tmp_path):
    program = "with owned_by(os.getcwd()): await sh(sys.argv[1])"
    ours, theirs = tmp_path.resolve() / "ours", tmp_path.resolve() / "theirs"
    for folder in (ours, theirs):
        folder.mkdir()
        with start_host(program, folder, TREE) as host:
            wait_for_pids(folder / "pids", 3)
            watchdog_of(host).kill()
            host.kill()
    assert running_in(ours)
    trio.run(lambda: end_leftovers(str(ours), grace=1))
    assert not running_in(ours)
    assert all(map(is_running, wait_for_pids(theirs / "pids", 3)))
