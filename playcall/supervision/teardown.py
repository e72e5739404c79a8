"""End a set of processes, and confirm that they are gone."""

import contextlib
import os
import signal
from collections.abc import Callable

import attrs
import psutil
import trio

from playcall.ports.errors import TeardownError
from playcall.supervision.census import take_census

_FIRST_POLL = 0.001
_SLOWEST_POLL = 0.1


def exists(send: Callable[[int, int], None], target: int) -> bool:
    """Probe a process (``os.kill``) or a group (``os.killpg``). Only ESRCH says that it is gone."""
    try:
        send(target, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@attrs.define
class Teardown:
    """SIGTERM, then SIGKILL after ``grace``, then a wait of at most ``grace`` for the proof.

    Attributes:
        group: A process group to end.
        mark: If given, end also all that carry it, and all that stem from them or the group.
        await_reaping: Whether a zombie still counts as there.
        leader: Our own child among them, which we must reap.
    """

    name: str
    grace: float
    group: int | None = None
    mark: str | None = None
    await_reaping: bool = False
    leader: trio.Process | None = None
    _members: list[psutil.Process] = attrs.field(init=False, factory=list)
    _obstacle: Exception | None = attrs.field(init=False, default=None)

    async def run(self) -> TeardownError | None:
        """Do it, deaf to cancellation. Return the error to raise if some may be left."""
        with trio.CancelScope(shield=True):
            # Look before signalling: a parent that dies takes the link to its children along.
            if await self._all_gone():
                return None
            for signum in (signal.SIGTERM, signal.SIGKILL):
                deadline = trio.current_time() + self.grace
                while True:
                    self._send(signum)
                    with trio.move_on_at(deadline):
                        await self._wait_for_members()
                    if await self._all_gone():
                        return None
                    if trio.current_time() >= deadline:
                        break
        return TeardownError(f"could not confirm the end of {self.name}: {self._diagnosis()}")

    async def _all_gone(self) -> bool:
        if not self._group_exists() and self.mark is None:
            return True
        try:
            census = await take_census()
            found = census.by_group[self.group] if self.group else []
            if self.mark is not None:
                roots = [*found, *census.by_mark[self.mark], *self._members]
                found = list(census.with_descendants(roots))
            self._members = [process for process in found if self._is_there(process)]
        except OSError as error:
            self._obstacle = error
            return False
        if self._members or (self.leader and self.leader.poll() is None):
            return False
        return not self._group_exists() or (bool(found) and not self.await_reaping)

    def _group_exists(self) -> bool:
        if self.group and self.leader and self.leader.poll() is not None:
            # Where we are init, as in a container, the group's orphans are ours to reap.
            if exists(os.kill, self.group):
                self.group = None  # The reaped leader's pid is a stranger's, so the group is too.
                return False
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-self.group, os.WNOHANG)[0]:
                    pass
        if self.group and not exists(os.killpg, self.group):
            self.group = None
        return self.group is not None

    def _is_there(self, process: psutil.Process) -> bool:
        try:
            return process.is_running() and (self.await_reaping or not _is_zombie(process))
        except psutil.NoSuchProcess:
            return False

    def _send(self, signum: signal.Signals) -> None:
        for process in [None, *self._members]:
            try:
                if process is None:
                    if self._group_exists() and self.group:
                        os.killpg(self.group, signum)
                elif os.getpgid(process.pid) != self.group:
                    process.send_signal(signum)  # psutil first checks the start time.
            except (ProcessLookupError, psutil.NoSuchProcess):
                pass
            except (OSError, psutil.Error) as error:
                self._obstacle = error

    async def _wait_for_members(self) -> None:
        if self.leader:
            await self.leader.wait()
        pause = _FIRST_POLL
        waiting = list(self._members)
        while True:
            await trio.sleep(pause)
            pause = min(pause * 2, _SLOWEST_POLL)
            self._group_exists()
            with contextlib.suppress(OSError):
                while waiting and not self._is_there(waiting[-1]):
                    waiting.pop()
            if not waiting:
                return

    def _diagnosis(self) -> str:
        pids = ", ".join(str(process.pid) for process in self._members[:10])
        with contextlib.suppress(OSError, psutil.Error):
            if self._members and all(map(_is_zombie, self._members)):
                return (
                    f"its processes ({pids}) are dead, but init is not reaping them; "
                    "in a container, use an init such as `docker run --init`"
                )
        left = f"process {pids}" if pids else "its process group"
        return f"{left} may have survived SIGKILL" + (
            f" ({self._obstacle})" if self._obstacle else ""
        )


def _is_zombie(process: psutil.Process) -> bool:
    # Linux also calls a process a zombie when only its main thread has exited.
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.ZombieProcess:
        return True
