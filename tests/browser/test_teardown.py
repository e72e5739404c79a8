"""However a run ends, neither the browser nor Playwright's driver outlives it."""

import os
import signal
import subprocess
import threading

import psutil
import pytest
import trio

import playcall
from playcall.harness import RunDirectory, evaluate
from tests.browser.support import (
    PATIENCE_MS,
    SCRIPTED,
    Site,
    browser_processes,
    serving,
    survivors,
    verified,
    write_lab,
)
from tests.support.processes import wait_until
from tests.support.real_agents import PLAYCALL


@pytest.fixture
def site():
    """Its page ``/hold`` sets ``held``, and does not answer until the test is over."""

    def hold(headers):
        server.held.set()
        release.wait()
        return 200, {}, "Free"

    release = threading.Event()
    with serving(Site({"/hold": hold})) as server:
        server.held = threading.Event()
        yield server
        release.set()


def holding_lab(folder, site, **keys):
    steps = [{"action": "goto"}, {"action": "goto", "path": "/hold"}]
    return write_lab(folder, site.url, SCRIPTED, steps=steps, **keys)


async def disturbed(lab, site, disturb, abort=None):
    """Run a lab, call ``disturb`` with its processes once it is held, and check what is left."""
    seen = []

    async def wait_and_disturb():
        assert await trio.to_thread.run_sync(site.held.wait, PATIENCE_MS / 1000)
        seen.extend(browser_processes())
        disturb(*seen)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait_and_disturb)
        run = await evaluate(lab, lab.parent / "out", abort=abort)
    assert len(seen) > 3
    assert survivors(seen) == browser_processes() == []
    assert verified(run.path) == "local_only"
    return [run.trace(row) for row in run.rows()]


async def test_an_abort_leaves_evidence_and_no_process_even_of_a_frozen_browser(site, tmp_path):
    abort = playcall.Abort()

    def freeze_and_abort(driver, browser, *others):
        browser.suspend()
        abort.abort()

    (trace,) = await disturbed(holding_lab(tmp_path, site), site, freeze_and_abort, abort)
    assert (trace.completion_reason, trace.stop_cause) == ("harness_error", "harness_aborted")


@pytest.mark.parametrize("victim", ["driver", "browser"])
async def test_a_crash_is_a_harness_error_and_the_next_gets_a_new_browser(site, tmp_path, victim):
    def crash(driver, browser, *others):
        (driver if victim == "driver" else browser).kill()
        site.pages.clear()

    lab = holding_lab(tmp_path, site, execution={"repeats": 2, "concurrency": 1})
    first, second = await disturbed(lab, site, crash)
    assert (first.completion_reason, first.reason) == ("harness_error", "The browser crashed.")
    assert second.completion_reason == "goal_satisfied"


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_a_signal_to_the_command(site, tmp_path, signum):
    command = [PLAYCALL, "eval", holding_lab(tmp_path, site), "--out", tmp_path / "out"]
    with subprocess.Popen(command, start_new_session=True) as host:
        assert site.held.wait(PATIENCE_MS / 1000)
        seen = browser_processes(psutil.Process(host.pid))
        if signum == signal.SIGKILL:
            seen[1].suspend()  # So that only the watchdog can end it soon.
            host.kill()
        else:
            os.killpg(host.pid, signum)  # As Ctrl-C does.
    assert len(seen) > 3
    wait_until(lambda: not survivors(seen), "the end of the browser")
    if signum == signal.SIGINT:
        run = RunDirectory(tmp_path / "out")
        assert [run.trace(row).stop_cause for row in run.rows()] == ["harness_aborted"]


async def test_a_browser_that_cannot_start_is_a_harness_error(site, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYCALL_CHROMIUM", "false")
    run = await evaluate(holding_lab(tmp_path, site), tmp_path / "out")
    trace = run.trace(next(run.rows()))
    assert trace.completion_reason == "harness_error"
    assert "The browser cannot start" in trace.reason
    assert "PLAYCALL_CHROMIUM" in trace.reason
    assert browser_processes() == []
