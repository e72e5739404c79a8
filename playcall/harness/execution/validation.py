"""Tests a lab itself, with no model: its checks must pass the solutions, and fail idleness."""

import os
import time
from pathlib import Path
from typing import Any

import attrs

from playcall.harness.actors.reference import NO_SOLUTION, Nop, Oracle
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import RunDirectory
from playcall.harness.evidence.trace import Record
from playcall.harness.execution.runner import evaluate
from playcall.harness.lab.definition import ActorEntry, Lab, Review, load_lab


class Flaw(Record):
    case: str
    problem: str
    reason: str
    """That of the participant's row."""


class Validation(Record, omit_defaults=False):
    """What ``oracle`` and ``nop`` showed of a lab."""

    ok: bool
    """The run finished, and found no flaw."""
    cases: int
    flaws: list[Flaw]
    unsolved: list[str]
    """The cases with no ``solution``. Nothing shows that their checks can be passed."""
    path: str
    """The run directory with the evidence."""


async def validate(
    lab: Lab | str | os.PathLike[str], out: str | os.PathLike[str] | None = None, **options: Any
) -> Validation:
    """Run ``oracle`` and ``nop`` once on each case, and name the cases with a flaw.

    Args:
        out: The default is a new directory under ``.playcall/runs``.
        options: Those of `evaluate`, such as ``limit``.
    """
    lab = for_validation(lab if isinstance(lab, Lab) else load_lab(lab))
    return validation_of(await evaluate(lab, out or new_directory(lab), **options))


def for_validation(lab: Lab) -> Lab:
    """The same lab, live, with one try each by ``oracle`` and ``nop`` in place of its actors.

    A scorer that is an agent is left out.
    """
    scorer = lab.review.scorer
    return attrs.evolve(
        lab,
        actors=(ActorEntry(type=Oracle.id), ActorEntry(type=Nop.id)),
        scenario=attrs.evolve(lab.scenario, mode="live"),
        execution=attrs.evolve(lab.execution, repeats=1),
        review=Review() if scorer and scorer.agent else lab.review,
    )


def new_directory(lab: Lab) -> Path:
    """A check may have failed for the state of the machine, so no earlier result is used."""
    # With a hyphen after the id, a later `eval` of a lab with an oracle would go on in it.
    return Path(f".playcall/runs/{lab.id}.validate-{time.time_ns() // 10**6}")


def validation_of(directory: RunDirectory) -> Validation:
    """Name each case whose check fails its solution, passes no work, or could not be run."""
    run, flaws, unsolved = directory.run(), [], []
    for row in sorted(directory.rows(), key=lambda row: row.index):
        if row.actor == Oracle.id and row.reason == NO_SOLUTION:
            unsolved.append(row.case)
        elif problem := _problem(row):
            flaws.append(Flaw(row.case, problem, row.reason))
    is_whole = run.totals.participants == run.planned and "stopped" not in run.totals.excluded
    return Validation(is_whole and not flaws, run.cases, flaws, unsolved, str(directory.path))


def _problem(row: Row) -> str | None:
    if row.exclusion:
        return None if row.exclusion == "stopped" else f"cannot be run by {row.actor}"
    if row.actor == Oracle.id:
        return None if row.verdict == "pass" else "fails its solution"
    if row.completion_reason == "turn_completed" and row.score is None:
        return "has no check"
    return "passes with no work" if row.verdict == "pass" else None
