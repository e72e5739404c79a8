"""Shards in processes of this machine. Workers write the evidence, and the driver the rows."""

import contextlib
import functools
import multiprocessing
import pickle
import signal as signals
import socket
from collections.abc import MutableSequence
from multiprocessing import resource_tracker

import trio

from playcall.agents.framing import Lines
from playcall.harness.ledger import Ledger, working_in
from playcall.harness.outcomes import HarnessError, plain_errors
from playcall.harness.rundir import decode_row
from playcall.harness.shard import Shard, run_shard, spread, until_aborted
from playcall.harness.trace import encode
from playcall.ports.errors import PlaycallError
from playcall.supervision.abort import Abort

# Reading each row as it comes would cost the driver a wake-up for each.
_GATHER_SECONDS = 0.02
_ERROR = b"!"
_SPAWN = multiprocessing.get_context("spawn")


async def run_in_processes(whole: Shard, workers: int, ledger: Ledger, signal: Abort) -> None:
    try:
        pickle.dumps(whole)
    except Exception as error:
        message = f"workers need a scorer and actors that can be pickled: {error}"
        raise HarnessError(message) from error
    # Each worker adds only to its own slot, so none can die holding a lock.
    spent = _SPAWN.RawArray("d", workers + 1)
    spent[workers] = ledger.spent_usd
    await spread(whole, workers, ledger, signal, functools.partial(_launch, ledger, signal, spent))


async def _launch(
    ledger: Ledger, signal: Abort, spent: MutableSequence[float], shard: Shard
) -> str | None:
    ours, theirs = socket.socketpair()
    process = _SPAWN.Process(target=_worker, args=(shard, theirs, spent))
    lines, errors = Lines(), list[str]()

    async def relay() -> None:
        while chunk := await channel.recv(2**20):
            for line in lines.feed(chunk):
                if line.startswith(_ERROR):
                    errors.append(line[1:].decode())
                else:
                    ledger.add(decode_row(line))
            await trio.sleep(_GATHER_SECONDS)

    with ours, trio.socket.from_stdlib_socket(ours) as channel:
        with theirs:
            _start_deaf(process)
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


def _start_deaf(process: multiprocessing.process.BaseProcess) -> None:
    """Ctrl-C reaches the workers too, and must not until they are ready for it."""
    resource_tracker.ensure_running()  # It would undo the mask.
    before = signals.pthread_sigmask(signals.SIG_BLOCK, [signals.SIGINT])
    try:
        process.start()
    finally:
        signals.pthread_sigmask(signals.SIG_SETMASK, before)


def _worker(shard: Shard, channel: socket.socket, spent: MutableSequence[float]) -> None:
    # The driver decides when to stop. SIG_IGN would be handed down to the agents.
    signals.signal(signals.SIGINT, lambda *_: None)
    signals.pthread_sigmask(signals.SIG_UNBLOCK, [signals.SIGINT])
    signal = Abort()

    def add_to_total(usd: float) -> float:
        spent[shard.number] += usd
        return sum(spent)

    def send(line: bytes) -> None:
        try:
            channel.sendall(line + b"\n")
        except OSError:
            signal.abort()

    async def obey() -> None:
        # The channel ends when the driver says stop, and when it dies.
        await trio.lowlevel.wait_readable(channel)
        signal.abort()

    async def main() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(obey)
            await run_shard(shard, shard.plan(), signal, add_to_total, lambda it: send(encode(it)))
            nursery.cancel_scope.cancel()

    with channel:
        try:
            with plain_errors(), working_in(shard.run_root):
                trio.run(main)
        except PlaycallError as error:
            for line in str(error).splitlines():
                send(_ERROR + line.encode(errors="replace"))
