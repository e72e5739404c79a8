"""A reading of the machine's process table, shared by all teardowns that want one at once."""

import contextlib
import os
import time
from collections import defaultdict

import attrs
import psutil
import trio

from playcall.supervision.process.marks import marks_in

_PROCESSES_PER_TURN = 50
_RELISTINGS = 4
_EXEC_WAIT_MS = 50
_PIDS_HOLD = 0.25
"""Seconds in which no pid can come round again, to the same session and group at that."""

# A psutil.Process is equal to another only if both its pid and its start time are.
Index = defaultdict[int, list[psutil.Process]]


@attrs.frozen
class _Origin:
    parent: psutil.Process | None
    marks: list[str]


@attrs.define
class ProcessTable:
    """The processes outside our own session. Those that we start always lead a new one."""

    begun: float = attrs.Factory(time.monotonic)
    by_ids: dict[tuple[int, int, int], psutil.Process] = attrs.Factory(dict)
    origins: dict[psutil.Process, _Origin] = attrs.Factory(dict)
    by_group: Index = attrs.Factory(lambda: defaultdict(list))
    by_session: Index = attrs.Factory(lambda: defaultdict(list))
    by_mark: defaultdict[str, list[psutil.Process]] = attrs.Factory(lambda: defaultdict(list))
    by_parent: defaultdict[psutil.Process | None, list[psutil.Process]] = attrs.Factory(
        lambda: defaultdict(list)
    )

    def with_descendants(self, roots: list[psutil.Process]) -> set[psutil.Process]:
        """Return those of ``roots`` that still exist, and all that provably stem from them."""
        found = set()
        pending = list(roots)
        while pending:
            if (process := pending.pop()) not in found and process in self.origins:
                found.add(process)
                # The only way into a session is to be born there.
                pending += self.by_parent[process] + self.by_session[process.pid]
        return found

    async def _add(self, pid: int, previous: "ProcessTable") -> None:
        if (session := os.getsid(pid)) in (0, os.getsid(0)):
            return
        ids = pid, session, (group := os.getpgid(pid))
        # Reading a start time is most of the cost, and zombies pile up where init reaps slowly.
        process = (
            previous.by_ids.get(ids) if time.monotonic() < previous.begun + _PIDS_HOLD else None
        )
        self.by_ids[ids] = process = process or psutil.Process(pid)
        origin = previous.origins.get(process) or await _read_origin(process)
        self.by_group[group].append(process)
        self.by_session[session].append(process)
        self.by_parent[origin.parent].append(process)
        for mark in origin.marks:
            self.by_mark[mark].append(process)
        self.origins[process] = origin


async def _read_origin(process: psutil.Process) -> _Origin:
    parent, env = None, {}
    with contextlib.suppress(psutil.Error):
        parent = process.parent()
        # In the middle of an exec, a process on Linux seems to have no environment. On macOS
        # psutil calls every process running, so each one without would cost the whole wait.
        for _ in range(_EXEC_WAIT_MS):
            busy = process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
            if (env := process.environ()) or not busy or not psutil.LINUX:
                break
            await trio.sleep(0.001)
    return _Origin(parent, marks_in(env))


async def _scan(previous: ProcessTable) -> ProcessTable:
    # Not in a thread: it would wait for the GIL after each of thousands of tiny reads.
    table = ProcessTable()
    listed: set[int] = set()
    # A daemon may fork and exit between the listing and our look at it, so list again.
    for _ in range(1 + _RELISTINGS):
        if not (fresh := set(psutil.pids()) - listed):
            break
        listed |= fresh
        for count, pid in enumerate(fresh, 1):
            with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
                await table._add(pid, previous)
            if count % _PROCESSES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
    return table


@attrs.define
class _Readings:
    """The latest table of one Trio run, and how many readings have begun and finished."""

    lock: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)
    latest: ProcessTable = attrs.Factory(ProcessTable)
    begun: int = 0
    finished: int = 0


_readings = trio.lowlevel.RunVar[_Readings | None]("table", default=None)


async def read_process_table() -> ProcessTable:
    """Return a table that began after this call.

    Raises:
        OSError: The process table cannot be read now, as when no file descriptor is free.
    """
    if (readings := _readings.get()) is None:
        _readings.set(readings := _Readings())
    too_old = readings.begun
    async with readings.lock:
        if readings.finished <= too_old:
            await trio.lowlevel.checkpoint()  # Whoever asks in this same turn shares the scan.
            readings.begun += 1
            readings.latest = await _scan(readings.latest)
            readings.finished = readings.begun
        return readings.latest
