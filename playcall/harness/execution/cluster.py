"""Shards on a Ray cluster. Ray places the workers and carries their evidence to the driver."""

import contextlib
import functools
import itertools
import logging
import os
import platform
import queue
import signal as signals
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import ray
import trio
from trio_util import run_and_cancelling

from playcall.agents.programs.scratch import remove
from playcall.harness.alerts import alert
from playcall.harness.evidence.outcomes import HarnessError, plain_errors
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import (
    EVENTS_FILE,
    PARTICIPANTS,
    PATCH_FILE,
    decode_row,
    write_file,
)
from playcall.harness.evidence.trace import encode
from playcall.harness.evidence.writer import RunWriter
from playcall.harness.execution.participant import OVERTIME
from playcall.harness.execution.shard import Shard, run_shard, run_with_relaunch, scratch_prefix
from playcall.harness.resources.budget import TotalSpend
from playcall.ports.errors import PlaycallError
from playcall.supervision import clock
from playcall.supervision.abort import Abort, until_aborted

_Finished: TypeAlias = tuple[bytes, dict[str, bytes]]
"""A row, and its participant's files by their path in the run directory."""
_Events: TypeAlias = tuple[str, int, bytes]
"""What a participant at work has added to its events: the file, the offset and the bytes."""

_EVENTS_SECONDS = 1.0
_LONG_WAIT_SECONDS = 30
_POLL_SECONDS = 0.05
_START_SECONDS = 2.0
_CONNECT_SECONDS = 10.0
_BACKLOG = 1000


class ShardWorker:
    """A Ray actor. Its shard runs in a thread, so that it can be asked for results meanwhile."""

    def __init__(self, shard: Shard, total: Any) -> None:
        self._finished = queue.Queue[_Finished](_BACKLOG)
        self._stopping = False
        self._root: Path | None = None
        self._sent: dict[Path, int] = {}
        self._sent_at = 0.0
        self._work = ThreadPoolExecutor(1).submit(self._run, shard, total)

    def collect(self, stop: bool) -> tuple[list[_Events], list[_Finished], bool, str | None]:
        """Return new events, what is finished, whether that is the last of it, and any error."""
        self._stopping = stop
        done = self._work.done()
        finished = [self._finished.get() for _ in range(self._finished.qsize())]
        return self._new_events(), finished, done, self._work.result() if done else None

    def _new_events(self) -> list[_Events]:
        """They record what has been spent, which must not be lost with the node."""
        if not (root := self._root) or time.monotonic() < self._sent_at + _EVENTS_SECONDS:
            return []
        news, before, self._sent, self._sent_at = [], self._sent, {}, time.monotonic()
        with contextlib.suppress(FileNotFoundError):
            for folder in (root / PARTICIPANTS).iterdir():
                path = folder / EVENTS_FILE
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    offset = file.seek(before.get(path, 0))
                    if data := file.read():
                        news.append((str(path.relative_to(root)), offset, data))
                    self._sent[path] = file.tell()
        return news

    def _run(self, shard: Shard, total: Any) -> str | None:
        try:
            prefix = scratch_prefix(shard.run_root)
            with plain_errors(), tempfile.TemporaryDirectory(prefix=prefix) as root:
                trio.run(self._main, shard, total, Path(root))
        except PlaycallError as error:
            return f"on the Ray node {platform.node()}: {error}"
        return None

    async def _main(self, shard: Shard, total: Any, root: Path) -> None:
        signal, self._root = Abort(), root

        def add_to_total(usd: float) -> float:
            return float(ray.get(total.add.remote(usd)))

        async def abort_when_told() -> None:
            while not self._stopping:  # noqa: ASYNC110 (another thread sets it)
                await trio.sleep(_POLL_SECONDS)
            signal.abort()

        async with run_and_cancelling(abort_when_told):
            deliver = functools.partial(self._pack, root)
            await run_shard(shard, shard.plan(), signal, add_to_total, deliver, evidence_root=root)

    def _pack(self, root: Path, row: Row) -> None:
        folder = (root / row.trace_path).parent
        paths = filter(Path.is_file, folder.rglob("*"))
        files = {str(path.relative_to(root)): path.read_bytes() for path in paths}
        self._finished.put((encode(row), files))
        remove(folder)


async def run_on_ray(
    whole: Shard, workers: int | None, writer: RunWriter, signal: Abort, address: str
) -> None:
    await until_aborted(signal, functools.partial(_check_address, address))
    if signal.aborted:
        return
    with _connected(address):
        total: Any = None
        if whole.lab.caps.max_total_usd is not None:
            # Beside the driver, since the total must outlive any other node.
            here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                ray.get_runtime_context().get_node_id(), soft=True
            )
            total = ray.remote(TotalSpend).options(num_cpus=0, scheduling_strategy=here)
            total = total.remote(writer.spent_usd)
        workers = workers or max(1, int(ray.cluster_resources().get("CPU", 1)))
        launch = functools.partial(_launch, writer, signal, total)
        async with trio.open_nursery() as nursery:
            for shard in _split(whole, workers, len(writer.run.arms)):
                nursery.start_soon(run_with_relaunch, shard, writer, signal, launch)


def _split(whole: Shard, workers: int, seats: int) -> Iterator[Shard]:
    shares = whole.shares(workers)
    masks = [bytearray(len(whole.members)) for _ in shares]
    # Shared out seat by seat, so that no worker is left with all of the slowest actor.
    in_turn = itertools.cycle(masks)
    for seat in range(seats):
        for number in range(seat, len(whole.members), seats):
            if whole.members[number]:
                next(in_turn)[number] = 1
    for mask, share in zip(masks, shares, strict=True):
        yield attrs.evolve(whole, members=bytes(mask), concurrency=share)


async def _launch(writer: RunWriter, signal: Abort, total: Any, shard: Shard) -> str | None:
    kind = ray.remote(ShardWorker).options(num_cpus=1, scheduling_strategy="SPREAD")
    worker: Any = kind.remote(shard, total)
    asked, started, done, stop = None, False, False, False
    asked_at = trio.current_time()

    async def relay() -> None:
        nonlocal asked, started, done
        while not done:
            asked = asked or worker.collect.remote(stop).future()
            await trio.sleep(_POLL_SECONDS)
            if asked.done():
                answer, asked = asked, None
                events, finished, done, error = answer.result()
                started = True
                for name, offset, data in events:
                    _write_at(writer.path / name, offset, data)
                for participant in finished:
                    _unpack(participant, writer)
                if error:
                    raise HarnessError(error)
            elif not started and trio.current_time() > asked_at + _LONG_WAIT_SECONDS:
                alert("a worker is waiting for a free CPU in the Ray cluster")

    try:
        try:
            await until_aborted(signal, relay)
        finally:
            # One that still waits for a free CPU has nothing to wind up.
            with clock.move_on_after(OVERTIME if started else _START_SECONDS, shield=True):
                stop = True
                await relay()
    except ray.exceptions.RayError as error:
        alert("a worker was lost with its process or its Ray node; what it left will run again")
        return str(error)
    finally:
        ray.kill(worker)
    return None


def _write_at(path: Path, offset: int, data: bytes) -> None:
    """The same bytes may come again, or have come already with the finished participant."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def _unpack(participant: _Finished, writer: RunWriter) -> None:
    line, files = participant
    for name, data in files.items():
        (path := writer.path / name).parent.mkdir(parents=True, exist_ok=True)
        if path.name == PATCH_FILE:
            path.touch(0o600)
        write_file(path, data)
    writer.add(decode_row(line))


async def _check_address(address: str) -> None:
    """Ray would try a wrong address for many minutes, and ignore Ctrl-C."""
    host, _, port = address.rpartition(":")
    if port.isdecimal() and "/" not in host:
        try:
            with clock.fail_after(_CONNECT_SECONDS):
                await (await trio.open_tcp_stream(host.strip("[]"), int(port))).aclose()
        except (OSError, OverflowError, trio.TooSlowError):
            raise HarnessError(f"nothing answers at {address}; is Ray running there?") from None


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    node: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    on_terminate = signals.getsignal(signals.SIGTERM)
    try:
        # Not in a thread: on Linux, the processes of a local node die with the thread.
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **node)
    except (OSError, ValueError, RuntimeError) as error:
        raise HarnessError(f"cannot use Ray at {address}: {error}") from error
    if signals.getsignal(signals.SIGTERM) is not on_terminate:
        signals.signal(signals.SIGTERM, on_terminate)  # Ray's would exit with no teardown.
    try:
        yield
    finally:
        ray.shutdown()
