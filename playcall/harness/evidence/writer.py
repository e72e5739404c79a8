"""The one writer of a run directory: it takes the lock, resumes, and appends the rows."""

import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import msgspec
import trio

from playcall._atomic_write import replacing
from playcall.agents.programs.scratch import remove
from playcall.harness.evidence.migration import FIRST_SCHEMA, judge_again
from playcall.harness.evidence.rows import Receipt, Row, Spending
from playcall.harness.evidence.rundir import (
    EVENTS_FILE,
    LOCK_FILE,
    PARTICIPANTS,
    REPORT_FILE,
    RESULTS_FILE,
    RUN_FILE,
    Run,
    RunDirectory,
    RunDirectoryError,
    write_file,
)
from playcall.harness.evidence.trace import encode, now
from playcall.supervision import clock

_OWN_FILES = (LOCK_FILE, ".gitignore", f"{RUN_FILE}.new", RESULTS_FILE, PARTICIPANTS, ".DS_Store")
_WORKERS_SECONDS = 60


class RunWriter:
    """Appends a run's rows, and keeps ``run.json``. `open_run_writer` makes one."""

    def __init__(self, path: Path, run: Run, progress: Callable[[Run], object]) -> None:
        self.path = path
        self.run = run
        self.unfinished = bytearray(b"\1") * run.planned
        """For each participant, by its number, whether it has no row."""
        self._progress = progress
        self._cut_short = False
        self._results = str(path / RESULTS_FILE)

    @property
    def spent_usd(self) -> float:
        return sum(it.spend.usd for it in (self.run.totals, self.run.discarded) if it)

    def add(self, row: Row) -> None:
        """Record a participant whose evidence is all there."""
        write_file(self._results, encode(row) + b"\n", os.O_APPEND)
        self._count(row)
        self._cut_short |= row.exclusion == "stopped"
        self._progress(self.run)

    def sweep(self, wanted: bytes | bytearray) -> None:
        """Clear away what these participants left, but not the record of what they spent."""
        spent = Spending()
        with os.scandir(self.path / PARTICIPANTS) as entries:
            numbered = ((entry.name.partition("-")[0], entry.path) for entry in entries)
            stale = [Path(path) for n, path in numbered if n.isdecimal() and _has(wanted, int(n))]
        for folder in stale:
            for receipt in _receipts(folder):
                spent.add_spend(receipt.usage, receipt.cost)
        if spent.usage.calls:
            self.run.discarded = self.run.discarded or Spending()
            self.run.discarded.add_spend(spent.usage, spent.cost)
            self.save()
        for folder in stale:
            remove(folder)

    def save(self) -> None:
        self.run.verdict, self.run.updated_at = self.run.judge(), now()
        with _rewriting(self.path / RUN_FILE) as write:
            write(msgspec.json.format(encode(self.run)) + b"\n")

    def _count(self, row: Row) -> None:
        self.unfinished[row.index] = 0
        self.run.totals.add(row)

    def _resume(self, earlier: Run) -> None:
        run = self.run
        if run.mode != "live":
            raise RunDirectoryError(f"{self.path} holds a live run, which a dry run cannot replace")
        if earlier.lab_digest != run.lab_digest:
            was = earlier.digests or {}
            parts = [part for part, it in (run.digests or {}).items() if was.get(part) != it]
            raise RunDirectoryError(
                f"{self.path} holds a run of another lab, or the lab has changed (in its "
                f"{'; '.join(parts)}); undo the change, or choose another --out"
            )
        run.started_at, run.discarded = earlier.started_at, earlier.discarded
        if FIRST_SCHEMA in (earlier.schema, earlier.begun_as):
            run.begun_as = FIRST_SCHEMA
        if run.sandbox:  # A run that names none was begun before there were sandboxes.
            run.sandbox = earlier.sandbox or "none"
        directory, repeated = RunDirectory(self.path), earlier.repeated or {}
        with _rewriting(self.path / RESULTS_FILE) as write:
            for row, line in directory.lines():
                if not _has(self.unfinished, row.index):
                    raise RunDirectoryError(f"{self._results} has a stray row for {row.id}")
                if _is_lost(self.path / row.trace_path, crashed=earlier.state == "running"):
                    continue
                outdated = earlier.schema == FIRST_SCHEMA and row.score is not None
                if outdated:
                    judge_again(row, directory.trace(row))
                if not row.exclusion:
                    write(encode(row) + b"\n" if outdated else line)
                    self._count(row)
                elif row.exclusion != "stopped":
                    counts = repeated.setdefault(row.actor, {})
                    counts[row.exclusion] = counts.get(row.exclusion, 0) + 1
        run.repeated = repeated or None

    def _begin(self) -> None:
        path = self.path
        earlier = RunDirectory(path).run() if (path / RUN_FILE).exists() else None
        if earlier and earlier.mode == "live":
            self._resume(earlier)
        else:
            write_file(path / ".gitignore", b"*\n")
            write_file(self._results, b"", os.O_APPEND)
            if Path(self._results).stat().st_size:
                raise RunDirectoryError(f"{path} has results, but no live run's {RUN_FILE}")
        (path / PARTICIPANTS).mkdir(exist_ok=True)
        (path / REPORT_FILE).unlink(missing_ok=True)
        self.sweep(self.unfinished)
        self.save()
        self._progress(self.run)

    def close(self) -> None:
        left = self._cut_short or (self.run.mode == "live" and 1 in self.unfinished)
        self.run.state = "stopped" if left else "finished"
        self.save()


@contextlib.asynccontextmanager
async def open_run_writer(
    path: Path, run: Run, progress: Callable[[Run], object]
) -> AsyncIterator[RunWriter]:
    """Start ``run`` in a new or empty directory, or go on with the one that is there."""
    _claim(path)
    with _locked(path / LOCK_FILE, fcntl.LOCK_EX | fcntl.LOCK_NB, os.O_CREAT) as held:
        if not held:
            raise RunDirectoryError(f"{path} is in use by another `playcall eval`")
        await _wait_for_workers(path)
        writer = RunWriter(path, run, progress)
        writer._begin()
        yield writer


def working_in(path: Path) -> contextlib.AbstractContextManager[bool]:
    """Marks a worker as writing here, so that if its driver dies the next one waits for it."""
    return _locked(path, fcntl.LOCK_SH)


def _claim(path: Path) -> None:
    path.mkdir(0o700, parents=True, exist_ok=True)  # It will hold prompts, replies and code.
    names = {entry.name for entry in path.iterdir()}
    ours = RUN_FILE in names or (LOCK_FILE in names and names <= {*_OWN_FILES})
    if not ours and names - {".DS_Store"}:
        raise RunDirectoryError(f"{path} holds other files; choose a new or empty directory")
    if LOCK_FILE not in names and RUN_FILE in names:
        RunDirectory(path).run()


async def _wait_for_workers(path: Path) -> None:
    with clock.move_on_after(_WORKERS_SECONDS):
        while True:
            with _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as held:
                if held:
                    return
            await trio.sleep(0.05)
    raise RunDirectoryError(f"workers of an earlier run are still writing to {path}")


@contextlib.contextmanager
def _locked(path: Path, operation: int, flags: int = 0) -> Iterator[bool]:
    descriptor = os.open(path, flags | (os.O_RDWR if flags else os.O_RDONLY), 0o666)
    try:
        try:
            fcntl.flock(descriptor, operation)
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _rewriting(path: Path) -> Iterator[Callable[[bytes], object]]:
    with replacing(path, sole_writer=True) as draft, draft.open("wb") as file:
        yield file.write
        file.flush()
        os.fsync(file.fileno())


def _is_lost(trace: Path, *, crashed: bool) -> bool:
    """Whether a power cut took a trace, which is not synced. Without a crash, a user removed it."""
    try:
        return not trace.stat().st_size
    except FileNotFoundError:
        return crashed


def _has(mask: bytes | bytearray, index: int) -> bool:
    return 0 <= index < len(mask) and bool(mask[index])


def _receipts(folder: Path) -> list[Receipt]:
    latest = {}
    with contextlib.suppress(OSError), (folder / EVENTS_FILE).open("rb") as events:
        for line in events:
            with contextlib.suppress(ValueError):
                receipt = msgspec.json.decode(line, type=Receipt)
                latest[receipt.call] = receipt
    return list(latest.values())
