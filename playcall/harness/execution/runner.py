"""Runs a lab."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trio

from playcall._extras import missing_extra
from playcall.agents.programs.scratch import temporary_folder
from playcall.agents.secrets.redaction import digest
from playcall.harness.actors.registry import registered_actors
from playcall.harness.evidence.outcomes import HarnessError, plain_errors
from playcall.harness.evidence.rows import Totals
from playcall.harness.evidence.rundir import RUN_SCHEMA, Run, RunDirectory
from playcall.harness.evidence.trace import now
from playcall.harness.evidence.writer import RunWriter, open_run_writer
from playcall.harness.execution.shard import Shard, clear_scratch, redaction_for, run_shard
from playcall.harness.lab.definition import Lab, load_lab
from playcall.harness.planning.plan import Plan, make_plan
from playcall.harness.planning.scoring import checked_scorer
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


async def evaluate(
    lab: Lab | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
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
        out: The default is ``.playcall/runs/<run id>``, and the id follows from the lab.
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
    watcher = watcher or Watcher()
    with plain_errors():
        lab = lab if isinstance(lab, Lab) else load_lab(lab)
        scorer = None if scorer is None else checked_scorer(scorer)
        plan = make_plan(lab, scorer=scorer, supplied=supplied)
        run = _new_run(plan)
        path = Path(f".playcall/runs/{run.run_id}" if out is None else out).resolve()  # noqa: ASYNC240
        if lab.live and plan.sandbox == "bubblewrap":
            with temporary_folder() as scratch:  # A refusal is to leave no run directory.
                async with open_sandboxes(plan, scratch, path):
                    pass
        watcher.planned(plan, path)
        async with open_run_writer(path, run, watcher.progressed) as writer:
            shard = Shard(
                lab=lab,
                scorer=scorer,
                supplied=supplied or {},
                actors=registered_actors(),
                digests=run.digests or {},
                run_root=path,
                members=bytes(writer.unfinished),
                concurrency=lab.execution.concurrency,
            )
            try:
                if lab.live and 1 in shard.members:
                    await _dispatch(shard, plan, writer, abort or Abort(), workers, ray)
            finally:
                writer.close()
                clear_scratch(path)
            await trio.to_thread.run_sync(write_report, path)
    return RunDirectory(path)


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


def _new_run(plan: Plan) -> Run:
    lab, digests = plan.lab, plan.digests()
    lab_digest = digest(repr(digests), 16)
    run = Run(
        schema=RUN_SCHEMA,
        run_id=f"{lab.id}-{lab_digest[:8] if lab.live else 'dry-run'}",
        lab_id=lab.id,
        title=lab.title,
        lab_digest=lab_digest,
        digests=digests,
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
    run.title = run.title and redact(run.title)
    run.set_aside = {redact(name): redact(why) for name, why in plan.set_aside.items()} or None
    for arm in run.arms:
        arm.persona, arm.traits = arm.persona and redact(arm.persona), (*map(redact, arm.traits),)
    return run
