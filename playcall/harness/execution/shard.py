"""A share of a run's participants, and how one process works through it."""

import contextlib
import itertools
import os
import resource
import stat
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import trio

from playcall.agents.programs.scratch import remove
from playcall.agents.secrets.redaction import Redaction, digest, secrets_in
from playcall.harness.actors.contract import Actor
from playcall.harness.actors.registry import register_actor
from playcall.harness.evidence.blur import blur
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.writer import RunWriter
from playcall.harness.execution.participant import OVERTIME, WorkerContext, run_participant
from playcall.harness.lab.definition import Lab
from playcall.harness.planning.digests import Digests
from playcall.harness.planning.plan import Plan
from playcall.harness.planning.planner import make_plan
from playcall.harness.resources.budget import Budget
from playcall.harness.resources.disk import DiskMonitor
from playcall.harness.resources.shared import open_shared
from playcall.harness.workspaces.attempts import Workspaces
from playcall.harness.workspaces.sandboxes import open_sandboxes
from playcall.supervision import clock
from playcall.supervision.abort import Abort, until_aborted
from playcall.supervision.sandboxes.proxy import MAX_CONNECTIONS

MAX_LOSSES = 3
"""How often in a row a worker may die without finishing anyone."""

_FILES_EACH, _FILES_SPARE = 32, 200


@attrs.frozen(kw_only=True)
class Shard:
    """All that a worker needs. It can be pickled."""

    lab: Lab
    scorer: object
    supplied: Mapping[str, Any]
    actors: tuple[type[Actor], ...]
    digests: Digests
    cases: Sequence[int]
    """The numbers of the lab's cases that are in the run."""
    first_folder: int
    run_root: Path
    members: bytes
    """For each participant of the run, by its number, whether it is this shard's to run."""
    concurrency: int

    def numbers(self) -> Iterator[int]:
        return itertools.compress(itertools.count(), self.members)

    def shares(self, workers: int) -> list[int]:
        """The concurrency of each worker. There are fewer of them if some would stand idle."""
        count = min(workers, self.concurrency, self.members.count(1))
        return [len(range(number, self.concurrency, count)) for number in range(count)]

    def plan(self) -> Plan:
        """Read the lab's files anew, and make sure that they are those which the driver read."""
        for actor in self.actors:
            register_actor(actor)
        plan = make_plan(self.lab, scorer=self.scorer, supplied=self.supplied)
        if Digests(plan).lab != self.digests.lab:
            raise HarnessError("a worker finds the lab's files changed since the run began")
        return plan.only(self.cases)


async def run_shard(
    shard: Shard,
    plan: Plan,
    signal: Abort,
    add_to_total: Callable[[float], float],
    deliver: Callable[[Row], object],
    *,
    numbers: Iterator[int] | None = None,
    evidence_root: Path | None = None,
) -> None:
    """Run the members here, until all are done, ``signal`` aborts or the total cap is passed.

    Args:
        numbers: Gives out the members, where other processes work on the same shard.
    """
    waiting = numbers or shard.numbers()
    unpriced = False

    async def work(context: WorkerContext) -> None:
        nonlocal unpriced
        budget = context.budget
        for number in waiting:
            await trio.lowlevel.checkpoint()
            if signal.aborted or unpriced or budget.exhausted():
                return
            deliver(row := await run_participant(context, plan[number]))
            # Going on would spend money that the total cap cannot see.
            unpriced |= row.stop_cause == "usage_unreported" and budget.max_total_usd is not None

    count = min(shard.concurrency, shard.members.count(1))
    opening = open_worker(
        plan, shard.digests, shard.run_root, count, signal, add_to_total, evidence_root
    )
    async with opening as context, trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(work, attrs.evolve(context, first_folder=shard.first_folder))


@contextlib.asynccontextmanager
async def open_worker(
    plan: Plan,
    digests: Digests,
    run_root: Path,
    concurrency: int,
    signal: Abort,
    add_to_total: Callable[[float], float],
    evidence_root: Path | None,
) -> AsyncIterator[WorkerContext]:
    """What one process needs to run participants. Evidence goes to the run unless it has a root."""
    # The connections of one sandbox must not use up the descriptors of the rest.
    files_each = _FILES_EACH + 2 * MAX_CONNECTIONS * plan.is_confined
    _allow_open_files(files_each * concurrency + _FILES_SPARE)
    scratch = _new_scratch(plan, run_root)
    try:
        async with (
            open_sandboxes(plan, scratch, run_root) as sandboxes,
            open_shared() as shared,
            trio.open_nursery() as outer,
        ):
            context = WorkerContext(
                plan=plan,
                digests=digests,
                run_root=evidence_root or run_root,
                scratch=scratch,
                redaction=redaction_for(plan),
                budget=Budget.of(plan.lab, add_to_total),
                signal=signal,
                shared=shared,
                disk=DiskMonitor(scratch, evidence_root or run_root),
                workspaces=Workspaces(plan, scratch, sandboxes, outer),
            )
            outer.start_soon(context.disk.poll)
            outer.start_soon(_cancel_after_overtime, signal, outer.cancel_scope)
            yield context
            outer.cancel_scope.cancel()
    finally:
        remove(scratch)


async def run_with_relaunch(
    shard: Shard, writer: RunWriter, signal: Abort, launch: Callable[[Shard], Awaitable[str | None]]
) -> None:
    """Launch a shard, and launch again whatever a lost worker left unfinished.

    ``launch`` gives the rows to ``writer``. If it loses a worker, it returns how.
    """
    losses = 0
    while 1 in shard.members and (loss := await launch(shard)) and not signal.aborted:
        left = bytes(map(min, shard.members, writer.unfinished))
        losses = losses + 1 if left == shard.members else 0
        if losses == MAX_LOSSES:
            raise HarnessError(f"a worker died {losses} times with nothing done: {loss}")
        writer.sweep(left)
        shard = attrs.evolve(shard, members=left)


def redaction_for(plan: Plan, *more: str) -> Redaction:
    provisioned = (secret for seat in plan.all_seats for secret in seat.actor.secrets())
    return Redaction([*secrets_in(os.environ), *provisioned, *plan.secrets, *more], blur)


def clear_scratch(run_root: Path) -> None:
    """Remove the workspaces that a crash left behind."""
    for folder in Path(tempfile.gettempdir()).glob(f"{scratch_prefix(run_root)}*"):
        remove(folder)


async def _cancel_after_overtime(signal: Abort, scope: trio.CancelScope) -> None:
    await until_aborted(signal, trio.sleep_forever)
    with clock.Timer(OVERTIME, scope.cancel):
        await trio.sleep_forever()


def scratch_prefix(run_root: Path) -> str:
    return f"playcall-{digest(str(run_root), 12)}-"


def _new_scratch(plan: Plan, run_root: Path) -> Path:
    base = Path(tempfile.gettempdir()).resolve()
    # Git, run in a workspace with no repository of its own, would find and change this one.
    worked_in = any(seat.actor.uses_workspace for seat in plan.seats)
    for folder in (base, *base.parents) if worked_in else ():
        if (folder / ".git/HEAD").exists() or (folder / ".git").is_file() or folder == run_root:
            raise HarnessError(f"workspaces would lie inside {folder}; set TMPDIR to another place")
    scratch = Path(tempfile.mkdtemp(prefix=scratch_prefix(run_root), dir=base))
    if worked_in:  # Agents look around with `ls ..`, and would find each other's answers.
        scratch.chmod(stat.S_IWUSR | stat.S_IXUSR)
    return scratch


def _allow_open_files(count: int) -> None:
    """The usual limit, 1,024 or less, would fail agents that have done nothing wrong."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
        with contextlib.suppress(ValueError, OSError):  # macOS has a limit below its hard one.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
