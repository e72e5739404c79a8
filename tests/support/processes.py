"""Watching real processes from a test. Every wait is for a condition, with a generous bound."""

import time
from pathlib import Path

import psutil
import trio

PATIENCE = 90


def is_running(pid):
    """Whether the process exists and is no zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, what="the condition"):
    """Block until ``condition()`` is true, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


async def eventually(condition, what="the condition"):
    """``wait_until`` for a Trio test."""
    return await trio.to_thread.run_sync(wait_until, condition, what)


def wait_until_gone(*pids):
    wait_until(lambda: not any(map(is_running, pids)), f"the end of {pids}")


def written_pids(path, count=1):
    """The pids in a file that scripts append to (``echo $$ >> pids``), once ``count`` are there."""
    text = Path(path).read_text() if Path(path).exists() else ""
    return [int(pid) for pid in text.split()] if text.count("\n") >= count else []


def wait_for_pids(path, count=1):
    return wait_until(lambda: written_pids(path, count), f"{count} pids in {path}")


async def pids_in(path, count=1):
    """``wait_for_pids`` for a Trio test."""
    return await trio.to_thread.run_sync(wait_for_pids, path, count)


def running_in(folder):
    """The live processes that work in ``folder`` or below: what a run there has left behind."""
    folder = Path(folder).resolve()
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"]
        and Path(process.info["cwd"]).is_relative_to(folder)
        and process != psutil.Process()
        and is_running(process.pid)
    ]
