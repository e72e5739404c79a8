"""End a set of processes, and confirm that they are gone."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Sequence

import attrs
import psutil
import trio

from playcall.ports.errors import TeardownError
from playcall.supervision.clock import Timer, move_on_after
from playcall.supervision.process.table import ProcessTable, read_process_table
from playcall.supervision.timeouts import timeout_paused

_PROOF_WAIT = 5.0
_SHORTAGE_WAIT = 30.0
_RECOUNTS = 3
_FIRST_POLL = 0.001
_SLOWEST_POLL = 0.1


def _exists(send: Callable[[int, int], None], target: int) -> bool:
    """Probe a process (``os.kill``) or a group (``os.killpg``). Only ESRCH says that it is gone."""
    try:
        send(target, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@attrs.define
class Teardown:
    """SIGTERM, then SIGKILL after ``grace``, then a few seconds at most for the proof.

    Attributes:
        mark: What those to end carry in their environment.
        group: A process group to end too.
        spared: Marks whose carriers are not ended just for carrying ``mark``.
        leader: Our own child among them, which we must reap.
    """

    name: str
    grace: float
    mark: str
    group: int | None = None
    spared: Sequence[str] = ()
    leader: trio.Process | None = None
    _tree: bool = attrs.field(init=False, default=True)
    _await_reaping: bool = attrs.field(init=False, default=False)
    _members: list[psutil.Process] = attrs.field(init=False, factory=list)
    _dead: set[psutil.Process] = attrs.field(init=False, factory=set)
    _obstacle: Exception | None = attrs.field(init=False, default=None)
    _starved: bool = attrs.field(init=False, default=False)
    """Whether a look or a signal has just failed for want of something, such as a descriptor."""

    @trio.lowlevel.enable_ki_protection
    async def run(self, *, tree: bool = True, await_reaping: bool = False) -> None:
        """End them, shielded from cancellation, and raise TeardownError if some may be left.

        Step timeouts are paused meanwhile, so that a step which has finished cannot time out.

        Args:
            tree: End the group, the marked, and all that stem from them. If not, only the group.
            await_reaping: Whether a zombie still counts as there.
        """
        self._tree, self._await_reaping = tree, await_reaping
        with trio.CancelScope(shield=True), timeout_paused():
            # Look before signalling: a parent that dies takes the link to its children along.
            if await self._all_gone():
                return
            for signum, patience in (signal.SIGTERM, self.grace), (signal.SIGKILL, _PROOF_WAIT):
                if await self._end_with(signum, patience):
                    return
        raise TeardownError(f"could not confirm the end of {self.name}: {self._diagnosis()}")

    async def _end_with(self, signum: signal.Signals, patience: float) -> bool:
        extra = _SHORTAGE_WAIT if signum == signal.SIGKILL else 0
        pauses = _pauses()
        with Timer(patience) as timer, Timer(patience + extra) as longest:
            while True:
                self._send(signum)
                if self._starved:
                    # Some may have missed the signal, so waiting for them is no use: send it again.
                    await trio.sleep(next(pauses))
                    timer.restart(min(patience, longest.left))
                else:
                    with move_on_after(timer.left):
                        await self._wait_for_members(pauses)
                self._starved = False
                # Whatever the members started while dying gets the signal in the next round.
                if await self._all_gone():
                    return True
                if not (longest if self._starved else timer).left:
                    if signum == signal.SIGKILL:
                        self._send(signum)  # For those that only the last look found.
                    return False

    async def _all_gone(self) -> bool:
        if not self._group_exists() and not self._tree:
            return True
        try:
            # One that died only now may have forked since the table was read, so read it again.
            for _ in range(_RECOUNTS):
                found = self._ours(await read_process_table())
                conclusive = found <= self._dead
                self._members = [process for process in found if self._is_there(process)]
                if conclusive or self._members:
                    break
        except OSError as error:
            self._obstacle, self._starved = error, True
            return False
        if self._members or not conclusive or (self.leader and self.leader.poll() is None):
            return False
        return not self._group_exists() or (bool(found) and not self._await_reaping)

    def _ours(self, table: ProcessTable) -> set[psutil.Process]:
        in_group = table.by_group[self.group] if self.group else []
        if not self._tree:
            return set(in_group)
        marked = set(table.by_mark[self.mark])
        marked.difference_update(*(table.by_mark[mark] for mark in self.spared))
        return table.with_descendants([*in_group, *marked, *self._members])

    def _group_exists(self) -> bool:
        if self.group:
            # Once our leader is reaped, a process with its pid is a stranger, and so is its group.
            reaped = self.leader is not None and self.leader.poll() is not None
            if (reaped and _exists(os.kill, self.group)) or not _exists(os.killpg, self.group):
                self.group = None
        return self.group is not None

    def _is_there(self, process: psutil.Process) -> bool:
        if process not in self._dead:
            if process.is_running() and not _is_dead(process):
                return True
            self._dead.add(process)
        # As a container's first process we are init, and orphans are ours to reap.
        if os.getpid() == 1 and self.leader and process.pid != self.leader.pid:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
        return self._await_reaping and _exists(os.kill, process.pid)

    def _send(self, signum: signal.Signals) -> None:
        if self._group_exists() and self.group:
            with self._noting_refusal():
                os.killpg(self.group, signum)
        for process in self._members:
            with self._noting_refusal():
                if os.getpgid(process.pid) != self.group:
                    process.send_signal(signum)  # psutil first checks the start time.

    @contextlib.contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        # Not yet a failure: macOS answers EPERM for a group of zombies, which will soon be gone.
        try:
            yield
        except (ProcessLookupError, psutil.NoSuchProcess):
            pass
        except (PermissionError, psutil.Error) as error:
            self._obstacle = error
        except OSError as error:
            self._obstacle, self._starved = error, True

    async def _wait_for_members(self, pauses: Iterator[float]) -> None:
        if self.leader:
            await self.leader.wait()
        waiting = list(self._members)
        for pause in pauses:
            await trio.sleep(pause)
            with self._noting_refusal():
                while waiting and not self._is_there(waiting[-1]):
                    waiting.pop()
            if not waiting:
                return

    def _diagnosis(self) -> str:
        pids = ", ".join(str(process.pid) for process in self._members[:10])
        if self._members and self._dead.issuperset(self._members):
            return (
                f"its processes ({pids}) are dead, but init is not reaping them; "
                "in a container, use an init such as `docker run --init`"
            )
        left = f"process {pids}" if pids else "its process group"
        return f"{left} may have survived SIGKILL" + (
            f" ({self._obstacle})" if self._obstacle else ""
        )


def _pauses() -> Iterator[float]:
    # Most processes die at once, but a thousand stubborn ones must not keep the event loop busy.
    pause = _FIRST_POLL
    while True:
        yield pause
        pause = min(pause * 2, _SLOWEST_POLL)


def _is_dead(process: psutil.Process) -> bool:
    # Linux also calls a process a zombie when only its main thread has exited.
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
