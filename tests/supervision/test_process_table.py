import contextlib
import subprocess

import psutil
import trio

from playcall.supervision.process.table import read_process_table


async def test_on_macos_processes_with_no_environment_cost_no_wait(monkeypatch, autojump_clock):
    """There psutil calls every process running. Only that much of macOS is simulated."""
    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil.Process, "status", lambda process: psutil.STATUS_RUNNING)
    with contextlib.ExitStack() as stack:
        bare = subprocess.Popen(["/bin/sleep", "300"], env={}, start_new_session=True)  # noqa: ASYNC220
        stack.enter_context(bare)
        stack.callback(bare.kill)
        assert (await read_process_table()).by_session[bare.pid]
    assert trio.current_time() == 0
