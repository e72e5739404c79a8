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
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import (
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
from playcall.harness.evidence.staging import finish_move, receipts
from playcall.harness.evidence.trace import encode, now
from playcall.supervision import clock

_OWN_FILES = (LOCK_FILE, ".gitignore", f"{RUN_FILE}.new", RESULTS_FILE, PARTICIPANTS, ".DS_Store")
_WORKERS_SECONDS = 60


class RunWriter:
    """Appends a run's rows, and keeps ``run.json``. Use it inside `locked_run`."""

    def __init__(self, path: Path, run: Run, progress: Callable[[Run], object]) -> None:
        self.path = path
        self.run = run
        self.unfinished = bytearray(b"\1") * run.planned
        """For each participant, by its number, whether it has no row."""
        self.first_folder = 0
        """What a participant's number is raised by in its folder's name, once a run has grown."""
        self._progress = progress
        self._cut_short = False
        self._results = str(path / RESULTS_FILE)

    @property
    def spent_usd(self) -> float:
        return self.run.spent_usd

    def add(self, row: Row) -> None:
        """Record a participant whose evidence is all there."""
        write_file(self._results, encode(row) + b"\n", os.O_APPEND)
        self._count(row)
        self._cut_short |= row.exclusion == "stopped"
        self._progress(self.run)

    def sweep(self, wanted: bytes | bytearray) -> None:
        """Clear away what these participants left, but not the record of what they spent."""
        self._clear(lambda number: _has(wanted, number - self.first_folder))

    def save(self) -> None:
        write_run(self.path / RUN_FILE, self.run)

    def _clear(self, is_stale: Callable[[int], bool]) -> None:
        with os.scandir(self.path / PARTICIPANTS) as entries:
            numbered = ((_folder_number(entry.name), entry.path) for entry in entries)
            stale = [Path(path) for number, path in numbered if number >= 0 and is_stale(number)]
        for folder in stale:
            for receipt in receipts(folder).values():
                self.run.discard(receipt)
        if stale:
            self.save()
        for folder in stale:
            remove(folder)

    def _count(self, row: Row) -> None:
        self.unfinished[row.index] = 0
        self.run.totals.add(row)

    def _resume(self, earlier: Run, keeps: Callable[[Row], bool]) -> set[int]:
        """Return the numbers of the folders that stay."""
        run, folders, has_moved = self.run, set[int](), False
        if run.mode != "live":
            raise RunDirectoryError(f"{self.path} holds a live run, which a dry run cannot replace")
        run.run_id, run.started_at = earlier.run_id, earlier.started_at
        run.discarded, run.rescored_at = earlier.discarded, earlier.rescored_at
        directory, repeated = RunDirectory(self.path), earlier.repeated or {}
        with rewriting(self.path / RESULTS_FILE) as write:
            for row, line in directory.lines():
                if _is_lost(self.path / row.trace_path, crashed=earlier.state == "running"):
                    continue
                was = row.index, row.digests
                if earlier.schema == FIRST_SCHEMA and row.score is not None and not row.digests:
                    judge_again(row, directory.trace(row))
                if keeps(row):
                    if not _has(self.unfinished, row.index):
                        raise RunDirectoryError(f"{self._results} has a stray row for {row.id}")
                    write(line if was == (row.index, row.digests) else encode(row) + b"\n")
                    self._count(row)
                    self._cut_short |= row.exclusion == "stopped"
                    folders.add(folder := _folder_number(row.trace_path.split("/", 1)[-1]))
                    has_moved |= folder != row.index
                elif (cause := row.exclusion or row.completion_reason) != "stopped":
                    counts = repeated.setdefault(row.actor, {})
                    counts[cause] = counts.get(cause, 0) + 1
        run.repeated = repeated or None
        if folders:
            carry_origin(earlier, run)
        self.first_folder = max(folders) + 1 if has_moved else 0
        return folders

    def begin(self, keeps: Callable[[Row], bool]) -> None:
        """Start the run in a new or empty directory, or go on with the one that is there.

        Args:
            keeps: Says whether an earlier row stays, and gives it its index in this run.
        """
        path, kept = self.path, set[int]()
        earlier = RunDirectory(path).run() if (path / RUN_FILE).exists() else None
        if earlier and earlier.mode == "live":
            kept = self._resume(earlier, keeps)
        else:
            write_file(path / ".gitignore", b"*\n")
            write_file(self._results, b"", os.O_APPEND)
            if Path(self._results).stat().st_size:
                raise RunDirectoryError(f"{path} has results, but no live run's {RUN_FILE}")
        (path / PARTICIPANTS).mkdir(exist_ok=True)
        (path / REPORT_FILE).unlink(missing_ok=True)
        self._clear(lambda number: number not in kept)
        self.save()
        self._progress(self.run)

    def close(self) -> None:
        left = self._cut_short or (self.run.mode == "live" and 1 in self.unfinished)
        self.run.state = "stopped" if left else "finished"
        self.save()


@contextlib.asynccontextmanager
async def locked_run(path: Path) -> AsyncIterator[None]:
    """Be the one process that may change a run directory, which is made if there is none."""
    _claim(path)
    with _locked(path / LOCK_FILE, fcntl.LOCK_EX | fcntl.LOCK_NB, os.O_CREAT) as held:
        if not held:
            raise RunDirectoryError(f"{path} is in use by another `playcall eval` or `rescore`")
        await _wait_for_workers(path)
        finish_move(path)
        yield


def write_run(path: Path, run: Run) -> None:
    run.verdict, run.updated_at = run.judge(), now()
    with rewriting(path) as write:
        write(msgspec.json.format(encode(run)) + b"\n")


def carry_origin(earlier: Run, run: Run) -> None:
    """Keep what must be known of how the earlier rows came about."""
    if FIRST_SCHEMA in (earlier.schema, earlier.begun_as):
        run.begun_as = FIRST_SCHEMA
    had_no_sandbox = earlier.sandbox == "none" or earlier.schema == FIRST_SCHEMA
    run.sandbox = "none" if run.sandbox and had_no_sandbox else run.sandbox or earlier.sandbox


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
def rewriting(path: Path) -> Iterator[Callable[[bytes], object]]:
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


def _folder_number(name: str) -> int:
    number = name.partition("-")[0]
    return int(number) if number.isdecimal() else -1
