"""What the workloads ask of a side, and what several sides share."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from benchmarks.loops import Loop
from benchmarks.work import EMISSIONS_PER_STEP, POSTGRES_VARIABLE, Agents, Job, WrongResult, expect

DURABLE = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"


class Side:
    """Whatever sessions can share is built once, here and in ``opened``, outside the timing."""

    loop: Loop

    def __init__(self, job: Job, folder: Path) -> None:
        self.job = job
        self.folder = folder
        self.database = folder / "sessions.db"

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        yield

    async def run(self, agents: Agents) -> None:
        """Make a session, run the loop to its approval, and end the session."""
        raise NotImplementedError

    async def shell(self, command: str) -> None:
        """Run a workflow whose one step is a shell command."""
        raise NotImplementedError

    async def check(self, steps: int) -> None:
        """Raise WrongResult unless the trace and the store account for ``steps`` in all."""
        raise NotImplementedError

    @contextlib.contextmanager
    def new_database(self) -> Iterator[str]:
        """Yield the URL of an empty database on the runner's Postgres."""
        server = os.environ[POSTGRES_VARIABLE]
        self._url = f"{server.rpartition('/')[0]}/bench"
        with _connect(server) as db:
            for setting in ("fsync", "synchronous_commit"):
                expect(setting, db.execute(f"SHOW {setting}").fetchone(), ("on",))
            db.execute("CREATE DATABASE bench")
            try:
                yield self._url
            finally:
                db.execute("DROP DATABASE bench WITH (FORCE)")

    def count_stored(self, query: str) -> int:
        if self.job.postgres:
            with _connect(self._url) as server:
                return int(server.execute(query).fetchall()[0][0])
        with contextlib.closing(sqlite3.connect(self.database)) as db:
            expect("journal mode", db.execute("PRAGMA journal_mode").fetchone(), ("wal",))
            count: int = db.execute(query).fetchone()[0]
        return count

    def trace_lines(self) -> Iterator[bytes]:
        for file in self.folder.rglob("*.jsonl"):
            yield from file.read_bytes().splitlines()


def _connect(url: str) -> Any:
    import psycopg  # Only here, so that the other rows' collectors do not have to walk it.

    return psycopg.connect(url, autocommit=True)


class Sink:
    """Listens to every session, and keeps only enough to show that the traces were whole."""

    def __init__(self) -> None:
        self.emissions = 0
        self.calls = dict.fromkeys(
            [
                f"{who}.call.{edge}"
                for who in ("player", "judge")
                for edge in ("started", "finished")
            ],
            0,
        )

    async def emit_status(self, message: str, data: Any) -> None:
        self.emissions += 1

    async def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        self.emissions += 1
        if "callId" in payload:
            self.calls[payload["type"]] += 1

    def check(self, job: Job, steps: int) -> None:
        cut_short = job.count if job.workload == "live" else 0
        expect("calls traced", list(self.calls.values()), [steps + cut_short] * 2 + [steps] * 2)
        if self.emissions < steps * EMISSIONS_PER_STEP:
            raise WrongResult(f"only {self.emissions} emissions in {steps} steps")


async def asyncio_shell(command: str) -> None:
    """Run a command as the asyncio manual does."""
    process = await asyncio.create_subprocess_shell(command, stdout=asyncio.subprocess.DEVNULL)
    await process.communicate()
