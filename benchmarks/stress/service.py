"""Sessions on one Postgres and three workers, which are killed, stopped and cut off."""

import contextlib
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import trio

from benchmarks.stress.counters import Counts, Pairs, count_leaks
from benchmarks.stress.service_worker import STATES, plan
from playcall import host
from playcall.snapshot.store import SessionStore
from tests.support.machines import Machine, machine
from tests.support.network import enter_namespace
from tests.support.postgres import Postgres

WORKER = ["-m", "benchmarks.stress.service_worker"]
LEASE = 5
PATIENCE = 120
_FAULTS = ("kills", "stops", "partitions", "restarts of Postgres", "one-way partitions")
_SESSIONS_PER_FAULT = 50
_LONGEST_TAKEOVER = {"kills": 5, "stops": LEASE + 3, "partitions": LEASE + 3}
"""Seconds. A short run, which is a test on a busy machine, is not held to them."""


class Effect(NamedTuple):
    state: str
    pid: int
    time: float


@dataclass
class Worker:
    machine: Machine
    url: str
    process: subprocess.Popen[bytes] = field(init=False)

    def start(self) -> None:
        command = [*self.machine.prefix, sys.executable, *WORKER, self.url]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        with self.process.stdout:
            self.process.stdout.readline()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass
class Service:
    server: Postgres
    workers: list[Worker]
    store: SessionStore
    counts: Counts = field(default_factory=Counts)
    heard: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    _effects: dict[str, list[Effect]] = field(default_factory=lambda: defaultdict(list))
    _read: int = 0

    @property
    def effects(self) -> dict[str, list[Effect]]:
        with Path("effects").open("rb") as file:
            file.seek(self._read)
            for line in file:
                self._read += len(line)
                session_id, state, pid, when = line.decode().split()
                self._effects[session_id].append(Effect(state, int(pid), float(when)))
        return self._effects

    async def follow(self, session_id: str) -> None:
        self.heard[session_id] = []
        async with contextlib.aclosing(host.subscribe(self.store, session_id)) as updates:
            async for update in updates:
                self.heard[session_id] += update.events
                if any(event["type"] == "session.disposed" for event in update.events):
                    return

    def at_work(self, worker: Worker) -> list[str]:
        """The sessions that it has, and cannot finish before a fault reaches it."""
        latest = {name: effects[-1] for name, effects in self.effects.items()}
        early, pid = STATES[:-3], worker.process.pid
        return [name for name, it in latest.items() if it.pid == pid and it.state in early]

    async def inject(self, fault: str) -> None:
        """Strike the busiest worker, and heal it only once the others have its sessions."""
        worker = max(self.workers, key=lambda it: len(self.at_work(it)))
        if not self.at_work(worker):
            return
        self.counts.faults[fault] += 1
        if fault == "restarts of Postgres":
            crash = bool(self.counts.faults[fault] % 2)
            await trio.to_thread.run_sync(lambda: self.server.restart(crash=crash))
            return
        with _struck(worker, fault):
            began, pid, held = time.time(), worker.process.pid, self.at_work(worker)
            while any(self.effects[name][-1].pid == pid for name in held):  # noqa: ASYNC110
                await trio.sleep(0.05)
        moved = [
            next(it.time for it in self.effects[name] if it.pid != pid and it.time > began)
            for name in held
        ]
        figure = f"most seconds to move on after {fault.removeprefix('one-way ')}"
        slowest = max(moved, default=began) - began
        self.counts.figures[figure] = max(self.counts.figures.get(figure, 0), slowest)

    async def count(self, session_id: str) -> None:
        counts, trace = self.counts, await self.store.trace(session_id)
        if self.heard[session_id] != trace:
            counts.problems["a subscriber's events differ from the stored trace"] += 1
        pairs, interrupted, last = Pairs(counts), Counter[str](), 0
        for event in trace:
            pairs.add(event)
            counts.problems["writes by a stale owner"] += event["sequence"] <= last
            last = max(last, event["sequence"])
            if event["type"] == "fsm.transition" and event["payload"]["event"]["type"] == "stop":
                interrupted[event["payload"]["from"]] += 1
        pairs.close()
        began = Counter(effect.state for effect in self.effects[session_id])
        counts.steps += len(began)
        counts.lost += len(STATES) - len(began)
        counts.repeated += sum(max(0, began[it] - 1 - interrupted[it]) for it in STATES)
        listing = await host.find_session(self.store, session_id)
        counts.check(listing.status == "succeeded", f"a run is left {listing.status}")


@contextlib.contextmanager
def _struck(worker: Worker, fault: str) -> Iterator[None]:
    with contextlib.ExitStack() as heal:
        if fault == "kills":
            worker.kill()
            heal.callback(worker.start)
        elif fault == "stops":
            worker.process.send_signal(signal.SIGSTOP)
            heal.callback(worker.process.send_signal, signal.SIGCONT)
        else:
            one_way = fault.startswith("one-way")
            worker.machine.cut_off(cut=True, one_way=one_way)
            heal.callback(worker.machine.cut_off, cut=False, one_way=one_way)
        yield


async def _drive(server: Postgres, workers: list[Worker], size: int, seed: int) -> Counts:
    chance, chain = random.Random(seed), plan()
    rounds = max(size // _SESSIONS_PER_FAULT, 4)
    async with host.open_store(server.url(host="127.0.0.1")) as store:
        service = Service(server, workers, store)
        with trio.CancelScope() as patience:
            async with trio.open_nursery() as subscribers:
                for number in range(rounds):
                    patience.deadline = trio.current_time() + PATIENCE
                    batch = [await host.submit(store, chain) for _ in range(number, size, rounds)]
                    for session_id in batch:
                        subscribers.start_soon(service.follow, session_id)
                    while batch[-1] not in service.effects:  # noqa: ASYNC110
                        await trio.sleep(0.02)
                    await trio.sleep(chance.uniform(0, 0.2))
                    running = await host.list_sessions(store, status="running", limit=None)
                    service.counts.held = max(service.counts.held, len(running))
                    await service.inject(_FAULTS[number % len(_FAULTS)])
        service.counts.check(not patience.cancelled_caught, "the service got stuck")
        await trio.sleep(1)  # A worker that was healed last may still try to write.
        for session_id in service.heard:
            await service.count(session_id)
    return service.counts


def service(size: int, seed: int, folder: Path) -> Counts:
    enter_namespace()
    (folder / "effects").touch()
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Postgres("0.0.0.0", parent=folder))
        workers = []
        for number in range(3):
            on = stack.enter_context(machine(number))
            workers.append(worker := Worker(on, server.url(host=on.gateway, lease=LEASE)))
            worker.start()
            stack.callback(worker.kill)
        counts = trio.run(_drive, server, workers, size, seed)
        counts.check(all(it.process.poll() is None for it in workers), "a worker died by itself")
    counts.leaked = count_leaks(folder, patience=15)
    for fault, limit in _LONGEST_TAKEOVER.items() if size >= 4 * _SESSIONS_PER_FAULT else ():
        seconds = counts.figures.get(f"most seconds to move on after {fault}", 0)
        counts.check(seconds <= limit, f"runs took over {limit} s to move on after {fault}")
    counts.problems = +counts.problems
    return counts
