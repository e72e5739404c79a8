"""Compares whole runs, case by case: each later one with the first."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from playcall._wording import counted
from playcall.harness.evidence.rundir import RunDirectory
from playcall.harness.evidence.trace import Record
from playcall.harness.report import means
from playcall.harness.report.comparison import Comparison, compare_all
from playcall.harness.report.summary import Summary, survey
from playcall.harness.report.tally import SCORE, ArmTally, Tally
from playcall.ports.errors import PlaycallError


class CaseResult(Record):
    passed: int
    finished: int
    excluded: int
    score: float | None

    @property
    def rate(self) -> float:
        return self.passed / self.finished


class CaseChange(Record):
    case: str
    baseline: CaseResult
    actor: CaseResult

    @property
    def gain(self) -> tuple[float, float]:
        """In the share that passed, and in the score."""
        ours, theirs = self.actor.score, self.baseline.score
        gap = 0.0 if ours is None or theirs is None else ours - theirs
        return self.actor.rate - self.baseline.rate, round(gap, 9)

    @property
    def direction(self) -> str:
        rate, score = self.gain
        if rate:
            return "better" if rate > 0 else "worse"
        return "higher score" if score > 0 else "lower score"


class Pair(Record):
    """An actor of a later run against one of the first."""

    comparison: Comparison
    changes: list[CaseChange]
    """Each shared case whose pass rate or score differs, from the worst loss to the best gain."""


class RunComparison(Record, kw_only=True, tag_field="schema", tag="playcall.comparison.v1"):
    """Several runs side by side."""

    runs: dict[str, Summary]
    """By a name for each, which is its directory's where those differ."""
    warnings: list[str]
    """What makes the runs unlike in more than their actors, or one of them incomplete."""
    pairs: list[Pair]


class _Side(NamedTuple):
    name: str
    summary: Summary
    tally: Tally


def compare_runs(*paths: str | os.PathLike[str], baseline: str | None = None) -> RunComparison:
    """Compare each later run with the first, on the cases that share an id. Nothing is written.

    An actor is paired with the first run's actor of the same name or, if it has none, its first.

    Args:
        baseline: The actor of the first run that all are compared with instead.

    Raises:
        PlaycallError: A directory is missing or damaged, or the first has no such actor.
    """
    if len(paths) < 2:
        raise PlaycallError("a comparison needs two run directories or more")
    cases: dict[str, int] = {}
    first, *later = sides = [
        _Side(name, *survey(RunDirectory(path), None if at else baseline, cases))
        for at, (name, path) in enumerate(zip(_names(paths), paths, strict=True))
    ]
    bases = {arm.name: arm for arm in first.tally.arms}
    paired = [
        (arm, bases.get(baseline or arm.name, first.tally.arms[0]))
        for side in later
        for arm in side.tally.arms
    ]
    for side in sides:
        for arm in side.tally.arms:
            arm.name = f"{side.name}:{arm.name}"
    pairs = [
        Pair(comparison, sorted(_changes(*pair, list(cases)), key=lambda it: it.gain))
        for pair, comparison in zip(paired, compare_all(paired), strict=True)
    ]
    warnings = [f"{it.name}: {it.summary.warning}" for it in sides if it.summary.warning]
    warnings += (warning for side in later for warning in _differences(first, side))
    return RunComparison(runs={it.name: it.summary for it in sides}, warnings=warnings, pairs=pairs)


def _names(paths: tuple[str | os.PathLike[str], ...]) -> list[str]:
    """Whole paths stay off the page, which may be shared."""
    names = [Path(path).resolve().name for path in paths]
    return [f"{it}#{at}" if names.count(it) > 1 else it for at, it in enumerate(names, 1)]


def _changes(actor: ArmTally, baseline: ArmTally, cases: list[str]) -> Iterator[CaseChange]:
    scale = means.scales([actor, baseline]).get(SCORE)

    def results(arm: ArmTally) -> Iterator[CaseResult]:
        scored = scale and SCORE in arm.figures
        scores = means.by_case(arm, SCORE, scale) if scale and scored else [None] * len(arm.tries)
        return map(CaseResult, arm.passes, arm.tries, arm.excluded, scores)

    for change in map(CaseChange, cases, results(baseline), results(actor)):
        if change.baseline.finished and change.actor.finished and any(change.gain):
            yield change


def _differences(first: _Side, other: _Side) -> Iterator[str]:
    ours, theirs = first.tally.case_digests, other.tally.case_digests
    shared = [case for case in ours if case in theirs]
    for side, own in (first, ours), (other, theirs):
        if alone := len(own) - len(shared):
            peer = other.name if side is first else first.name
            yield f"Left out: {counted(alone, 'case')} that {side.name} ran and {peer} did not."
    both = f"{first.name} and {other.name}"
    known = [(case, a, b) for case in shared if (a := ours[case]) and (b := theirs[case])]
    if len(known) < len(shared):
        yield f"An earlier format does not say whether {both} had the same cases and checks."
    for field, words in (
        ("case", "what the actors were asked"),
        ("workspace", "the workspace"),
        ("settings", "the lab's settings"),
        ("check", "the check"),
        ("scorer", "the scorer"),
    ):
        if unlike := [case for case, a, b in known if getattr(a, field) != getattr(b, field)]:
            some = f"{counted(len(unlike), 'shared case')}, such as {unlike[0]}"
            yield f"{both} differ in {words} on {'every case' if unlike == shared else some}."
