"""A shard in several processes of this machine. Each writes evidence, and the driver the rows."""

import contextlib
import fcntl
import functools
import gc
import multiprocessing
import pickle
import signal as signals
import socket
from collections.abc import Callable
from multiprocessing import resource_tracker

import attrs
import trio
from trio_util import run_and_cancelling

from playcall.agents.cost import exact_usd
from playcall.agents.programs.framing import Lines
from playcall.harness.evidence.outcomes import HarnessError, plain_errors
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import RESULTS_FILE, decode_row
from playcall.harness.evidence.trace import encode
from playcall.harness.evidence.writer import RunWriter, working_in
from playcall.harness.execution.shard import MAX_LOSSES, Shard, run_shard, run_with_relaunch
from playcall.harness.planning.plan import Plan
from playcall.ports.errors import PlaycallError
from playcall.supervision.abort import Abort, until_aborted

# Reading each row as it comes would cost the driver a wake-up for each.
_GATHER_SECONDS = 0.05
_ERROR = b"!"
_SPAWN = multiprocessing.get_context("spawn")


class _SharedMemory:
    """What the processes keep in shared memory. One that dies can leave none of it locked."""

    def __init__(self, workers: int, spent_usd: float) -> None:
        self._spent = _SPAWN.RawArray("d", [*[0.0] * workers, spent_usd])
        self.next = _SPAWN.RawValue("q", 0)

    def add_to_total(self, worker: int, usd: float) -> float:
        self._spent[worker] = exact_usd(self._spent[worker] + usd)
        return exact_usd(sum(self._spent))

    async def work(
        self, worker: int, shard: Shard, plan: Plan, signal: Abort, deliver: Callable[[Row], object]
    ) -> None:
        """Run members that no other process has taken, so that none idles while any wait."""

        def take() -> int:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (number := shard.members.find(1, self.next.value)) >= 0:
                self.next.value = number + 1
            fcntl.flock(lock, fcntl.LOCK_UN)
            return number

        add_to_total = functools.partial(self.add_to_total, worker)
        with (shard.run_root / RESULTS_FILE).open("r+b") as lock:
            await run_shard(shard, plan, signal, add_to_total, deliver, numbers=iter(take, -1))


async def run_in_processes(
    whole: Shard, plan: Plan, workers: int, writer: RunWriter, signal: Abort
) -> None:
    """This process is the first worker, so the others' start-up holds nothing up."""
    try:
        pickle.dumps(whole)
    except Exception as error:
        message = f"workers need a scorer and actors that can be pickled: {error}"
        raise HarnessError(message) from error
    memory = _SharedMemory(workers, writer.spent_usd)

    async def launch(shard: Shard) -> str | None:
        async def keep_running(worker: int) -> None:
            while loss := await _run_worker(worker, parts[worker], memory, writer, signal):
                losses.append(loss)
                if signal.aborted or len(losses) >= MAX_LOSSES * workers:
                    return

        parts = [attrs.evolve(shard, concurrency=share) for share in shard.shares(workers)]
        memory.next.value, losses = 0, list[str]()
        async with trio.open_nursery() as nursery:
            for worker in range(1, len(parts)):
                nursery.start_soon(keep_running, worker)
            await memory.work(0, parts[0], plan, signal, writer.add)
        return losses[0] if losses else None

    await run_with_relaunch(whole, writer, signal, launch)


async def _run_worker(
    worker: int, shard: Shard, memory: _SharedMemory, writer: RunWriter, signal: Abort
) -> str | None:
    ours, theirs = socket.socketpair()
    theirs.setblocking(True)  # The program may have set a default timeout.
    given = worker, shard, memory, theirs, gc.get_threshold()
    process = _SPAWN.Process(target=_worker, args=given)
    lines, errors = Lines(), list[str]()

    async def relay() -> None:
        while chunk := await channel.recv(2**20):
            for line in lines.feed(chunk):
                if line.startswith(_ERROR):
                    errors.append(line[1:].decode())
                else:
                    writer.add(decode_row(line))
            await trio.sleep(_GATHER_SECONDS)

    with ours, trio.socket.from_stdlib_socket(ours) as channel:
        with theirs:
            _start_without_sigint(process)
        try:
            await until_aborted(signal, relay)
        finally:
            with trio.CancelScope(shield=True):
                try:
                    with contextlib.suppress(OSError):
                        channel.shutdown(socket.SHUT_WR)
                    await relay()
                finally:
                    channel.close()
                    await trio.lowlevel.wait_readable(process.sentinel)
                    process.join()
    if errors:
        raise HarnessError("\n".join(errors))
    return f"its exit status was {process.exitcode}" if process.exitcode else None


def _start_without_sigint(process: multiprocessing.process.BaseProcess) -> None:
    """Ctrl-C reaches the workers too, and must not until they are ready for it."""
    resource_tracker.ensure_running()  # It would undo the mask.
    before = signals.pthread_sigmask(signals.SIG_BLOCK, [signals.SIGINT])
    try:
        process.start()
    finally:
        signals.pthread_sigmask(signals.SIG_SETMASK, before)


def _worker(
    worker: int,
    shard: Shard,
    memory: _SharedMemory,
    channel: socket.socket,
    thresholds: tuple[int, ...],
) -> None:
    gc.set_threshold(*thresholds)  # Those that the driver's program chose.
    # The driver decides when to stop. SIG_IGN would be handed down to the agents.
    signals.signal(signals.SIGINT, lambda *_: None)
    signals.pthread_sigmask(signals.SIG_UNBLOCK, [signals.SIGINT])
    signal = Abort()

    def send(line: bytes) -> None:
        try:
            channel.sendall(line + b"\n")
        except OSError:
            signal.abort()

    async def abort_when_told() -> None:
        # The channel ends when the driver says stop, and when it dies.
        await trio.lowlevel.wait_readable(channel)
        signal.abort()

    async def main() -> None:
        async with run_and_cancelling(abort_when_told):
            await memory.work(worker, shard, shard.plan(), signal, lambda row: send(encode(row)))

    with channel:
        try:
            with plain_errors(), working_in(shard.run_root):
                # The driver may have died before the lock was held, and another have taken over.
                if not _has_ended(channel):
                    trio.run(main)
        except PlaycallError as error:
            for line in str(error).splitlines():
                send(_ERROR + line.encode(errors="replace"))


def _has_ended(channel: socket.socket) -> bool:
    try:
        return not channel.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
