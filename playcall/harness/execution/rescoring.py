"""Checks and scores kept work again. No actor runs: its patch stands in for it."""

import functools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from playcall.agents.programs.scratch import remove
from playcall.harness.evidence import staging
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.evidence.reading import beside, size_of
from playcall.harness.evidence.rows import GRADER_CALL, Row, Totals
from playcall.harness.evidence.rundir import (
    DIFF_FILE,
    PARTICIPANTS,
    PATCH_FILE,
    RESULTS_FILE,
    RUN_FILE,
    Run,
    RunDirectory,
    RunDirectoryError,
    decode_row,
    write_file,
)
from playcall.harness.evidence.trace import encode, now
from playcall.harness.evidence.writer import rewriting, write_run
from playcall.harness.execution.earlier import REVIEW_FAILURES, Earlier
from playcall.harness.execution.kept_work import review_again
from playcall.harness.execution.participant import WorkerContext
from playcall.harness.execution.shard import open_worker
from playcall.harness.resources.budget import TotalSpend
from playcall.supervision.abort import Abort


class Rescoring:
    """One pass over a run, whose lock the caller holds. It changes all its rows, or none."""

    def __init__(self, earlier: Earlier, scope: Run | Callable[[Row], bool]) -> None:
        """``scope`` picks some rows, whose work is passed over if it was not kept. Or it is the
        run that today's lab would begin: then all are rescored, and such work is refused."""
        self._earlier = earlier
        self._today = scope if isinstance(scope, Run) else None
        self._wants = None if isinstance(scope, Run) else scope
        self._path = earlier.directory.path
        self._staging = self._path / staging.STAGING
        self.done: dict[str, bytes] = {}
        """The new rows, by the paths of their traces."""

    async def run(self, signal: Abort, progress: Callable[[int, int], object]) -> bool:
        """Return whether it got to its end. If not, the next one goes on from there."""
        plan, total = self._earlier.plan, self._take_up()
        spent = TotalSpend(self._spent_usd())
        waiting = (it for it in self._wanted() if it[0].trace_path not in self.done)

        async def work(context: WorkerContext) -> None:
            for row, number in waiting:
                if signal.aborted or (plan.grader and context.budget.exhausted()):
                    return
                async with context.disk.watching(self._staging) as disk:
                    new = await review_again(context, plan[number], self._earlier.directory, row)
                if disk.was_full:  # A check that fails for that says nothing about the work.
                    raise HarnessError("the disk is full; make room, and the same command goes on")
                if new.exclusion == "stopped":
                    return
                await trio.to_thread.run_sync(staging.sync, (self._staging / new.trace_path).parent)
                self.done[new.trace_path] = line = encode(new) + b"\n"
                write_file(self._staging / staging.DONE_FILE, b"\n" + line, os.O_APPEND)
                progress(len(self.done), total)

        progress(len(self.done), total)
        count = min(plan.lab.execution.concurrency, total - len(self.done))
        opening = open_worker(
            plan, self._earlier.digests, self._path, count, signal, spent.add, self._staging
        )
        async with opening as context, trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(work, context)
        if len(self.done) == total:
            self._commit()
        return len(self.done) == total

    def _spent_usd(self) -> float:
        """After a crash, the rows know of more than the totals do."""
        run = self._earlier.directory.run()
        run.totals = functools.reduce(Totals.add, self._earlier.directory.rows(), Totals())
        staged = (decode_row(line).grading for line in self.done.values())
        return run.spent_usd + sum(it.spend.usd for it in staged if it)

    def _wanted(self) -> Iterator[tuple[Row, int]]:
        for row in self._earlier.directory.rows():
            has_work = row.exclusion in (None, *REVIEW_FAILURES, "patch")
            if not has_work or (self._wants and not self._wants(row)):
                continue
            if (number := self._earlier.place(row)) is None:
                continue
            if not (lack := self._lack(row, number)):
                yield row, number
            elif not self._wants:
                raise HarnessError(f"{row.id} cannot be rescored, as {lack}; nothing was changed")

    def _lack(self, row: Row, number: int) -> str | None:
        directory = self._earlier.directory
        if (task := self._earlier.plan[number].case.task) and task.harbor:
            return "a Harbor task's tests judge the agent's whole container, which is not kept"
        if row.trace_path.split("/")[:-2] != [PARTICIPANTS]:
            return "its trace is not in a participant's folder"
        try:
            size_of(directory, row.trace_path)
            if (self._path / beside(row, DIFF_FILE)).exists():
                size_of(directory, beside(row, PATCH_FILE))
        except RunDirectoryError as error:
            return str(error)
        return None

    def _take_up(self) -> int:
        """Keep what a rescoring that was stopped has done for this lab. Return how many are due."""
        earlier, total = self._earlier, 0
        staged = {row.trace_path: row for row in staging.staged_rows(self._path)}
        for row, number in self._wanted():
            total, who = total + 1, earlier.plan[number]
            new = staged.get(row.trace_path)
            is_same = new and new.digests == earlier.digests.of(who.seat, who.case)
            if new and is_same and new.index == row.index and not new.exclusion:
                self.done[row.trace_path] = encode(new) + b"\n"
        discard_staged(earlier.directory, keep=self.done)
        (self._staging / PARTICIPANTS).mkdir(parents=True, exist_ok=True)
        return total

    def _commit(self) -> None:
        run = self._earlier.directory.run()
        run.totals = Totals()
        with rewriting(self._staging / RESULTS_FILE) as write:
            for row, line in self._earlier.directory.lines():
                if new := self.done.get(row.trace_path):
                    run.discard(row.grading)
                write(new or line)
                run.totals.add(decode_row(new) if new else row)
        if today := self._today:
            run.schema, run.begun_as, run.sandbox = today.schema, today.begun_as, today.sandbox
            run.lab_digest, run.digests, run.lab_file = today.lab_digest, None, today.lab_file
            run.given_scorer, run.rescored_at = today.given_scorer, now()
        write_run(self._staging / RUN_FILE, run)
        staging.finish_move(self._path)


def discard_staged(directory: RunDirectory, keep: dict[str, bytes] | None = None) -> None:
    """Remove what a stopped rescoring left, but not the record of what its grader spent."""
    path = directory.path
    if not (root := path / staging.STAGING).exists():
        return
    run = directory.run()
    with rewriting(root / staging.DONE_FILE) as write:
        write(b"".join((keep or {}).values()))
    kept = {(root / it).parent for it in keep or ()}
    stale = [it for it in root.glob(f"{PARTICIPANTS}/*") if it not in kept]
    spent = [staging.receipts(folder).get(GRADER_CALL) for folder in stale]
    for receipt in spent:
        run.discard(receipt)
    if any(it and it.usage.calls for it in spent):
        write_run(path / RUN_FILE, run)
    for folder in stale if keep is not None else [root]:
        remove(folder)


def copy_run(source: Path, target: Path) -> None:
    """Copy a run all at once. A target that holds a copy of it already is left as it is."""
    if (target / RUN_FILE).exists():
        first, second = (RunDirectory(it).run() for it in (source, target))
        if (first.started_at, first.planned) == (second.started_at, second.planned):
            return
    if target.is_relative_to(source) or (target.exists() and any(target.iterdir())):
        raise RunDirectoryError(f"{target} must be a new or empty directory, outside the run")
    remove(draft := target.with_name(f".{target.name}.copying"))
    shutil.copytree(source, draft, symlinks=True, ignore=shutil.ignore_patterns(staging.STAGING))
    draft.rename(target)
