import errno
import os
import shlex
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
import trio

from playcall.ports.errors import SpawnError, TeardownError
from playcall.supervision.process import open_process
from playcall.supervision.script import run_script
from tests.supervision.hosts import (
    AWAIT_PIDS,
    DAEMON,
    OWN_GROUP,
    OWN_SESSION,
    STUBBORN,
    host_argv,
    request,
    run_host,
)
from tests.support.docs import blocks
from tests.support.processes import is_running, pids_in, running_in, written_pids


def shell(command, cwd, **options):
    return open_process(["sh", "-c", command], cwd=cwd, env=os.environ, **options)


async def test_pipes_and_environment_are_as_given(tmp_path, monkeypatch):
    monkeypatch.setenv("OF_HOST", "leaked")
    argv = ["/bin/sh", "-c", 'read line; echo "$line $GIVEN$OF_HOST"; echo oops >&2']
    async with open_process(argv, cwd=tmp_path, env={"GIVEN": "b"}, stdin=True) as process:
        assert os.getsid(process.pid) == os.getpgid(process.pid) == process.pid
        await process.stdin.send_all(b"a\n")
        assert await process.stdout.receive_some() == b"a b\n"
        assert await process.stderr.receive_some() == b"oops\n"


async def test_an_error_in_the_block_comes_out_bare_after_the_teardown(tmp_path):
    with pytest.raises(KeyError):
        async with shell("exec sleep 300", tmp_path) as process:
            raise KeyError
    assert process.returncode == -signal.SIGTERM


async def test_sigterm_comes_first_and_a_long_goodbye_is_not_blocked(tmp_path):
    goodbye = "head -c 1000000 /dev/zero && exit 7"
    command = f"trap '{goodbye}' TERM; echo $$ > pids; while :; do sleep 0.01; done"
    async with shell(command, tmp_path, grace=30) as process:
        await pids_in(tmp_path / "pids")
    assert process.returncode == 7


async def test_sigkill_follows_the_grace(tmp_path):
    async with shell(f"exec {STUBBORN}", tmp_path, grace=0.5) as process:
        await pids_in(tmp_path / "pids")
        began = trio.current_time()
    assert trio.current_time() - began >= 0.5
    assert process.returncode == -signal.SIGKILL


ESCAPES = [
    f"{OWN_SESSION} &",
    DAEMON,
    f'env -i PATH="$PATH" {OWN_SESSION} &',
    f'(env -i PATH="$PATH" {OWN_GROUP} &)',
    f'(trap "" TERM; env -i PATH="$PATH" {OWN_SESSION}) &',
]


@pytest.mark.parametrize("cancel", [False, True])
async def test_the_whole_tree_ends_and_bystanders_live(tmp_path, cancel):
    command = "\n".join([*ESCAPES, "wait"])
    stranger = await trio.lowlevel.open_process(
        ["sleep", "300"], cwd=tmp_path, start_new_session=True
    )
    try:
        async with shell("exec sleep 300", tmp_path) as sibling:
            with trio.CancelScope() as scope:
                async with shell(command, tmp_path, whole_tree=not cancel, grace=3):
                    await pids_in(tmp_path / "pids", len(ESCAPES))
                    if cancel:
                        scope.cancel()
            assert {each.pid for each in running_in(tmp_path)} == {stranger.pid, sibling.pid}
    finally:
        stranger.kill()
        await stranger.wait()


async def test_a_daemon_is_found_while_it_is_still_detaching(tmp_path):
    for _ in range(40):
        async with shell("set -m; (env env sleep 300 &) &", tmp_path, whole_tree=True) as process:
            await process.wait()
        assert not running_in(tmp_path)


async def test_what_a_program_starts_as_it_dies_is_ended_too(tmp_path):
    (tmp_path / "dying").write_text(f"{DAEMON}; exit")
    command = "trap '. ./dying' TERM; echo $$ > ready; while :; do sleep 0.01; done"
    async with shell(command, tmp_path, whole_tree=True):
        await pids_in(tmp_path / "ready")
    assert not running_in(tmp_path)


async def test_marks_reach_through_a_playcall_inside_playcall(tmp_path):
    inner = host_argv("await sh(sys.argv[1], inherit_env=False)", f"{DAEMON}; {AWAIT_PIDS}")
    async with shell(shlex.join(inner), tmp_path, whole_tree=True) as process:
        assert await process.wait() == 0
        (daemon,) = await pids_in(tmp_path / "pids")
        assert is_running(daemon)
    assert not is_running(daemon)


async def test_cancelling_at_any_moment_of_the_spawn_leaks_nothing(tmp_path):
    async def run(delay):
        with trio.move_on_after(delay):
            await run_script(request("exec sleep 300", tmp_path))

    await run(0.1)
    descriptors = psutil.Process().num_fds()
    for step in range(60):
        await run(step * 0.00005)
    assert not running_in(tmp_path)
    assert psutil.Process().num_fds() <= descriptors


async def test_many_teardowns_share_their_scans(tmp_path, monkeypatch):
    listings = []
    list_pids = psutil.pids
    monkeypatch.setattr(psutil, "pids", lambda: listings.append(1) or list_pids())
    script = request("echo $$ >> pids; exec sleep 300", tmp_path)
    async with trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(partial(run_script, script))
        await pids_in(tmp_path / "pids", 100)
        nursery.cancel_scope.cancel()
    assert not any(map(psutil.pid_exists, written_pids(tmp_path / "pids")))
    assert 0 < len(listings) < 100


async def test_an_end_that_cannot_be_confirmed_is_raised_in_place_of_cancelled(
    tmp_path, monkeypatch
):
    def refuse(group, signum):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "killpg", refuse)
    with trio.CancelScope() as scope, pytest.raises(TeardownError) as raised:  # noqa: PT012
        async with shell("exec sleep 300", tmp_path, grace=0.1) as process:
            scope.cancel()
            await trio.sleep_forever()
    process.kill()
    await process.wait()
    raised.match(f"process {process.pid} may have survived.*not permitted")


@pytest.mark.parametrize(
    ("program", "folder", "cause"),
    [
        ("no-such-agent", ".", "cannot start no-such-agent: .*not found on PATH"),
        ("./plain", ".", "cannot start ./plain: Permission denied"),
        ("sh", "missing", "working directory .*missing .No such file"),
        ("sh", "plain", "working directory .*plain .Not a directory"),
    ],
)
async def test_a_failed_spawn_names_its_cause(tmp_path, program, folder, cause):
    (tmp_path / "plain").touch()
    with pytest.raises(SpawnError, match=cause):
        async with open_process([program], cwd=tmp_path / folder, env=os.environ):
            pass


def test_a_low_limit_on_open_files_fails_some_spawns_and_leaks_nothing(tmp_path):
    program = """
        import psutil, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        await sh("true")
        before, errors = psutil.Process().num_fds(), []

        async def run():
            try:
                await sh("trap '' TERM; sleep 300 & echo $! >> pids; wait", grace=3)
            except SpawnError as error:
                errors.append(str(error))

        async with trio.open_nursery() as nursery:
            while len(errors) < 20 or not os.path.exists("pids"):
                nursery.start_soon(run)
                await trio.sleep(0.002)
            nursery.cancel_scope.cancel()
        print(psutil.Process().num_fds() - before, *set(errors))
    """
    assert run_host(program, tmp_path).startswith("0 cannot start /bin/sh: too many open files")
    assert not running_in(tmp_path)


def test_zombies_are_gone_after_an_exit_but_not_after_an_abort(tmp_path):
    # A parent that has left the group and its marks, and never reaps, stands in for a lazy init.
    (tmp_path / "lazy.py").write_text(
        "import os\n"
        "if not (child := os.fork()): os._exit(0)\n"
        "os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT) if hasattr(os, 'waitid') else None\n"
        "os.setsid(); open('pids', 'w').write('%d\\n' % os.getpid())\n"
        "os.execvp('sleep', ['sleep', '300'])"
    )
    program = """
        start = f'(env -i PATH="$PATH" {sys.executable} lazy.py &); until [ -s pids ]; do :; done'
        print((await sh(start + "; rm pids", grace=20)).exit_status)
        try:
            with trio.CancelScope() as scope:
                argv = ["sh", "-c", start]
                async with open_process(argv, cwd=".", env=os.environ, grace=0.3) as process:
                    await process.wait()
                    scope.cancel()
        except TeardownError as error:
            print(error)
    """
    status, error = run_host(program, tmp_path).splitlines()
    assert status == "0"
    assert "init is not reaping" in error


async def test_a_short_grace_does_not_shorten_the_wait_for_a_slow_reaper(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import os, time\n"
        "if not os.fork(): os._exit(0)\n"
        "os.setsid(); open('pids', 'w').write('%d\\n' % os.getpid())\n"
        "time.sleep(1); os.wait()"
    )
    command = f"(env -i {sys.executable} slow.py &); until [ -s pids ]; do :; done"
    with trio.CancelScope() as scope:
        async with shell(command, tmp_path, grace=0.05) as process:
            await process.wait()
            scope.cancel()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


async def test_a_signal_that_fails_for_want_of_a_descriptor_is_sent_again(tmp_path, monkeypatch):
    send, shortages = psutil.Process.send_signal, {signal.SIGTERM: 1000, signal.SIGKILL: 3}

    def starved(process, signum):
        shortages[signum] -= 1
        if shortages[signum] >= 0:
            raise OSError(errno.EMFILE, "Too many open files")
        send(process, signum)

    monkeypatch.setattr(psutil.Process, "send_signal", starved)
    async with shell(f"{OWN_SESSION} & wait", tmp_path, whole_tree=True, grace=0.1):
        [escaped] = await pids_in(tmp_path / "pids")
    assert not is_running(escaped)


def test_the_manuals_example_leaves_nothing(tmp_path):
    (example,) = blocks("docs/processes.md", "python")
    argv = [*host_argv("")[:-1], example]
    ran = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (ran.stdout, ran.stderr) == ("b'ready\\n'\n", "")
    assert not running_in(tmp_path)


def test_ctrl_c_does_not_cut_a_teardown_short(tmp_path):
    program = """
        killpg = os.killpg

        def interrupted_killpg(group, signum):
            if signum:
                signal.raise_signal(signal.SIGINT)
            killpg(group, signum)

        os.killpg = interrupted_killpg
        try:
            async with open_process(["sleep", "300"], cwd=".", env=os.environ) as process:
                pass
        except KeyboardInterrupt:
            print(process.returncode)
    """
    assert int(run_host(program, tmp_path)) == -signal.SIGTERM
