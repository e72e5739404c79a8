"""Runs a lab."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import trio

from playcall._extras import missing_extra
from playcall.agents.programs.scratch import temporary_folder
from playcall.harness.actors.registry import registered_actors
from playcall.harness.evidence.outcomes import HarnessError, plain_errors
from playcall.harness.evidence.reading import read_run
from playcall.harness.evidence.rows import Row, Totals
from playcall.harness.evidence.rundir import RUN_SCHEMA, Run, RunDirectory
from playcall.harness.evidence.staging import is_half_moved
from playcall.harness.evidence.trace import now
from playcall.harness.evidence.writer import RunWriter, carry_origin, locked_run
from playcall.harness.execution.earlier import REVIEW_FAILURES, Carrier, Earlier, default_place
from playcall.harness.execution.rescoring import Rescoring, copy_run, discard_staged
from playcall.harness.execution.shard import Shard, clear_scratch, redaction_for, run_shard
from playcall.harness.lab.definition import Lab, load_lab
from playcall.harness.planning.digests import Digests
from playcall.harness.planning.model_scorer import ModelScorer
from playcall.harness.planning.plan import Plan
from playcall.harness.planning.planner import make_plan
from playcall.harness.planning.scoring import checked_scorer
from playcall.harness.planning.selection import Selection
from playcall.harness.report import write_report
from playcall.harness.resources.budget import TotalSpend
from playcall.harness.workspaces.sandboxes import open_sandboxes
from playcall.supervision.abort import Abort


class Watcher:
    """Override what you want to see of a run. These are called on the event loop."""

    def planned(self, plan: Plan, path: Path) -> None:
        """The lab is sound, and nothing has started. ``plan.warnings`` is worth showing."""

    def progressed(self, run: Run) -> None:
        """Called at the start and after each participant. The totals include earlier parts."""

    def rescored(self, done: int, total: int) -> None:
        """Called when the judging of kept work starts, and after each participant's."""


async def evaluate(
    lab: Lab | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    filter: str | Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    limit: int | None = None,
    retry_errors: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    scorer: object = None,
    supplied: Mapping[str, Any] | None = None,
    abort: Abort | None = None,
    watcher: Watcher | None = None,
) -> RunDirectory:
    """Run the participants that ``out`` has no row for, write the report, and return ``out``.

    Unless the lab says ``mode: live``, this only checks it and writes a run with no rows.
    After an abort or a cancellation nothing is left running, and the same call resumes.

    Args:
        out: The default is the run of this lab under ``.playcall/runs``, or a new one there.
        filter: Only the cases whose ids match one of these patterns, such as ``api-*``.
        sample: Only so many of those, drawn by ``seed``.
        limit: Only the first so many of those.
        retry_errors: Also run again those whose agent crashed, or whose review is still broken.
        workers: How many processes share the lab's ``concurrency``. Without ``ray`` the default
            is this one alone; with it, one for each CPU of the cluster.
        ray: The address of a Ray cluster, or ``local`` to start a node for this run.
        scorer: An object with ``score`` or ``derive_feedback``, in place of the lab's file.
        supplied: Objects for the actors, which find them in ``setup.supplied``.

    Raises:
        PlaycallError: The lab or the directory is refused, or evidence cannot be written.
            How participants end is never an error.
    """
    if workers is not None and workers < 1:
        raise HarnessError("the number of workers must be 1 or more")
    if ray is not None and (problem := missing_extra("ray", "ray")):
        raise HarnessError(problem)
    watcher, abort = watcher or Watcher(), abort or Abort()
    patterns = (filter,) if isinstance(filter, str) else tuple(filter)
    selection = Selection(patterns=patterns, sample=sample, seed=seed, limit=limit)
    with plain_errors():
        whole = _plan(lab, scorer, supplied)
        lab, chosen, digests = whole.lab, selection.of(whole.cases), Digests(whole)
        path = default_place(whole, digests) if out is None else Path(out).resolve()  # noqa: ASYNC240
        await _get_ready(whole, path)
        (earlier := Earlier(path, whole, digests)).require_same_review()
        carrier = Carrier(earlier, chosen, retry_errors=retry_errors)
        plan = carrier.plan
        watcher.planned(plan, path)
        async with locked_run(path):
            if not await _mend_reviews(earlier, carrier, abort, watcher):
                return RunDirectory(path)
            writer = RunWriter(path, _new_run(plan, digests, path, scorer), watcher.progressed)
            writer.begin(carrier.keeps)
            shard = Shard(
                lab=lab,
                scorer=scorer,
                supplied=supplied or {},
                actors=registered_actors(),
                digests=digests,
                cases=carrier.cases,
                first_folder=writer.first_folder,
                run_root=path,
                members=carrier.members(writer.unfinished),
                concurrency=lab.execution.concurrency,
            )
            try:
                if lab.live and 1 in shard.members:
                    await _dispatch(shard, plan, writer, abort, workers, ray)
            finally:
                writer.close()
                clear_scratch(path)
            await trio.to_thread.run_sync(write_report, path)
    return RunDirectory(path)


async def rescore(
    directory: str | os.PathLike[str],
    lab: Lab | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    scorer: object = None,
    supplied: Mapping[str, Any] | None = None,
    abort: Abort | None = None,
    watcher: Watcher | None = None,
) -> RunDirectory:
    """Check and score a run's kept work again, as the lab now says, and return the run.

    No actor runs. The rows change all together, at the end, so after a cancellation or a kill
    the run is as it was, and the same call goes on.

    Args:
        lab: The default is the file that the run came from.
        out: A new directory for the result, so that the run itself keeps its verdicts.
        scorer: As for `evaluate`.

    Raises:
        PlaycallError: The lab has changed in more than its checks and its scorer, a patch is
            missing, or an abort or the total spend cap stopped the rescoring.
    """
    watcher, abort = watcher or Watcher(), abort or Abort()
    with plain_errors():
        path = Path(directory).resolve()  # noqa: ASYNC240
        was_cut_short = await _finish_rescoring(path)
        run = read_run(RunDirectory(path))
        if lab is None and run.lab_file and (path / run.lab_file).is_file():
            lab = os.path.normpath(path / run.lab_file)  # noqa: ASYNC240
        if lab is None:
            raise HarnessError(f"the lab file of {directory} cannot be found; name it with --lab")
        plan = _plan(lab, scorer, supplied)
        if not (plan.lab.live and run.totals.participants + (run.state == "running")):
            raise HarnessError("only a run with results, of a lab with `mode: live`, is rescored")
        if run.given_scorer and plan.scorer is None:
            raise HarnessError("this run's scorer was given from Python; give it to `rescore` too")
        await _get_ready(plan, path)
        digests = Digests(plan)
        if not Earlier(path, plan, digests).outdated and was_cut_short and out is None:
            await trio.to_thread.run_sync(write_report, path)
            return RunDirectory(path)
        if out is not None:
            async with locked_run(source := path):
                path = Path(out).resolve()  # noqa: ASYNC240
                await trio.to_thread.run_sync(copy_run, source, path)
        async with locked_run(path):
            earlier, today = Earlier(path, plan, digests), _new_run(plan, digests, path, scorer)
            assert earlier.run
            carry_origin(earlier.run, today)
            try:
                is_done = await Rescoring(earlier, today).run(abort, watcher.rescored)
            finally:
                clear_scratch(path)
            if not is_done:
                cause = "was stopped" if abort.aborted else "reached `maxTotalUsd`"
                raise HarnessError(
                    f"the rescoring {cause}, and changed nothing; run it again to go on"
                )
            await trio.to_thread.run_sync(write_report, path)
    return RunDirectory(path)


def _plan(
    lab: Lab | str | os.PathLike[str], scorer: object, supplied: Mapping[str, Any] | None
) -> Plan:
    lab = lab if isinstance(lab, Lab) else load_lab(lab)
    if not (scorer is None or isinstance(scorer, ModelScorer)):
        checked_scorer(scorer)
    return make_plan(lab, scorer=scorer, supplied=supplied)


async def _get_ready(plan: Plan, path: Path) -> None:
    if plan.lab.live and plan.is_confined:
        with temporary_folder() as scratch:  # A refusal is to leave no run directory.
            async with open_sandboxes(plan, scratch, path):
                pass
    await _finish_rescoring(path)


async def _finish_rescoring(path: Path) -> bool:
    """Complete one that was killed while it stored its results, and say if there was one."""
    if found := is_half_moved(path):
        async with locked_run(path):
            pass
    return found


async def _mend_reviews(earlier: Earlier, carrier: Carrier, abort: Abort, watcher: Watcher) -> bool:
    """Judge again the work that a broken check or scorer left unjudged. Say if that is done."""

    def wants(row: Row) -> bool:
        return bool(row.digests) and row.exclusion in REVIEW_FAILURES and carrier.is_chosen(row)

    if not earlier.broken_reviews:
        if earlier.plan.lab.live:
            discard_staged(earlier.directory)
        return True
    rescoring = Rescoring(Earlier(earlier.directory.path, earlier.plan, earlier.digests), wants)
    is_done = await rescoring.run(abort, watcher.rescored)
    carrier.reviewed = rescoring.done.keys()
    return is_done


async def _dispatch(
    shard: Shard, plan: Plan, writer: RunWriter, signal: Abort, workers: int | None, ray: str | None
) -> None:
    if ray is not None:
        from playcall.harness.execution.cluster import run_on_ray

        await run_on_ray(shard, workers, writer, signal, ray)
    elif workers and workers > 1:
        from playcall.harness.execution.workers import run_in_processes

        await run_in_processes(shard, plan, workers, writer, signal)
    else:
        await run_shard(shard, plan, signal, TotalSpend(writer.spent_usd).add, writer.add)


def _way_to_lab(lab: Lab, run: Path) -> str | None:
    """A way that leads through the root or ``/home`` would put a user's name in the evidence."""
    if not (file := lab.file):
        return None
    is_near = len(Path(os.path.commonpath([file, run])).parts) > 2
    return os.path.relpath(file, run) if is_near else None


def _new_run(plan: Plan, digests: Digests, path: Path, scorer: object) -> Run:
    lab, lab_digest = plan.lab, digests.lab
    run = Run(
        schema=RUN_SCHEMA,
        run_id=f"{lab.id}-{lab_digest[:8] if lab.live else 'dry-run'}",
        lab_id=lab.id,
        title=lab.title,
        lab_digest=lab_digest,
        given_scorer=scorer is not None,
        mode=lab.scenario.mode,
        sandbox=plan.sandbox,
        state="running",
        verdict="fail",
        started_at=now(),
        updated_at=now(),
        arms=tuple(seat.arm for seat in plan.seats),
        cases=len(plan.cases),
        repeats=lab.execution.repeats,
        planned=len(plan),
        totals=Totals(),
    )
    redact = redaction_for(plan).redact_text
    if (way := _way_to_lab(lab, path)) and redact(way) == way:
        run.lab_file = way
    run.title = run.title and redact(run.title)
    run.set_aside = {redact(name): redact(why) for name, why in plan.set_aside.items()} or None
    for arm in run.arms:
        arm.persona, arm.traits = arm.persona and redact(arm.persona), (*map(redact, arm.traits),)
    return run
