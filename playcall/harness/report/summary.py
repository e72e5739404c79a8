"""The figures of a run. They come from its rows, so they hold after a crash too."""

import math
import os
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from playcall._wording import counted
from playcall.harness.evidence.migration import (
    BEGUN_IN_FIRST_SCHEMA_NOTE,
    FIRST_SCHEMA,
    FIRST_SCHEMA_NOTE,
)
from playcall.harness.evidence.reading import read_rows, read_run
from playcall.harness.evidence.rows import Cost, Totals
from playcall.harness.evidence.rundir import Run, RunDirectory
from playcall.harness.evidence.trace import Record
from playcall.harness.report import wording
from playcall.harness.report.comparison import Comparison, compare_all
from playcall.harness.report.estimates import Estimate, estimate, pass_at
from playcall.harness.report.means import Scale, mean_of, scales
from playcall.harness.report.tally import MAX_ARMS, ArmTally, Finding, Outcome, Tally
from playcall.ports.errors import PlaycallError

_KS = (1, 2, 3, 5, 10, 100)


class Spread(Record):
    """How a figure is spread over ``count`` participants."""

    count: int
    mean: float
    median: float
    p95: float
    max: float


class ActorSummary(Record, kw_only=True):
    """One actor on one lane. A figure is ``None`` when there is nothing to take it from."""

    name: str
    passed: int
    finished: int
    """The participants with a result: all but the excluded."""
    excluded: int
    """Those that say nothing about the actor. Only ``totals`` and ``outcomes`` have them."""
    pass_rate: Estimate | None
    """The mean over cases of the share of a case's repeats that passed."""
    pass_rate_bounds: tuple[float, float] | None
    """If any are excluded, the pass rate had all of those failed, and had all of them passed."""
    pass_at: dict[int, Estimate]
    """By k, over the cases that have at least k finished repeats."""
    outcomes: list[Outcome]
    duration_ms: Spread | None
    known_cost_usd: Spread | None
    """Charged plus estimated, of the participants with no call of unknown cost."""
    finished_cost: Cost
    """What the ``finished`` participants cost together."""
    score: Spread | None
    means: dict[str, Estimate]
    """Over cases, of the ``score`` and of each named reward."""
    totals: Totals


class Summary(Record, kw_only=True, tag_field="schema", tag="playcall.report.v2"):
    """The figures of one run of a lab."""

    run: Run
    """With its totals and verdict taken afresh from the rows."""
    warning: str | None
    """Why these are not the results of a whole live run, if they are not."""
    notes: list[str]
    actors: list[ActorSummary]
    comparisons: list[Comparison]
    feedback: list[Finding]
    """The commonest first. Identical candidates are one entry, and there are at most 200."""
    feedback_count: int

    def endings(self) -> list[tuple[Outcome, list[int]]]:
        """Each way of ending, passes first: an example, and a count for each actor."""
        table: dict[object, tuple[Outcome, list[int]]] = {}
        for place, actor in enumerate(self.actors):
            for it in actor.outcomes:
                key = it.completion_reason, it.stop_cause, it.verdict, it.exclusion
                table.setdefault(key, (it, [0] * len(self.actors)))[1][place] = it.count
        return sorted(table.values(), key=lambda line: (line[0].verdict != "pass", -sum(line[1])))


def summarize(path: str | os.PathLike[str], *, baseline: str | None = None) -> Summary:
    """Work out the figures of a run directory, even one that is under way. Nothing is written.

    Args:
        baseline: The actor that the others are compared with. The default is the lab's first.

    Raises:
        PlaycallError: The directory is missing or damaged, or has no such actor.
    """
    return survey(RunDirectory(path), baseline)[0]


def survey(
    directory: RunDirectory, baseline: str | None, cases: dict[str, int] | None = None
) -> tuple[Summary, Tally]:
    run = read_run(directory)
    tally = Tally(run, read_rows(directory, run), cases)
    run.totals = tally.totals
    run.verdict = run.judge()
    names = [arm.name for arm in tally.arms]
    if baseline is not None and baseline not in names:
        raise PlaycallError(f"this run has no actor {baseline!r}; it has {', '.join(names)}")
    base = tally.arms[0 if baseline is None else names.index(baseline)]
    others = [arm for arm in tally.arms if arm is not base and run.totals.participants]
    most = max(max(arm.tries, default=0) for arm in tally.arms)
    ks = sorted({k for k in (*_KS, min(most, _KS[-1])) if 0 < k <= most})
    ranges = scales(tally.arms)
    actors = [_actor(arm, ks, ranges) for arm in tally.arms]
    summary = Summary(
        run=run,
        warning=" ".join(_warnings(run)) or None,
        notes=[*_notes(run, tally, actors), *_missing_figures(tally.arms, ranges)],
        actors=actors,
        comparisons=compare_all([(arm, base) for arm in others]),
        feedback=sorted(tally.findings.values(), key=lambda finding: -finding.count),
        feedback_count=tally.feedback_count,
    )
    return summary, tally


def _actor(arm: ArmTally, ks: list[int], ranges: dict[str, Scale]) -> ActorSummary:
    means = {name: mean_of(arm, name, it) for name, it in ranges.items() if name in arm.figures}
    results, excluded = Counter(arm.results()), sum(arm.excluded)
    chances = {k: chance for k in ks if (chance := _pass_at(k, results))}
    return ActorSummary(
        name=arm.name,
        passed=sum(arm.passes),
        finished=len(arm.durations),
        excluded=excluded,
        pass_rate=chances.get(1),
        pass_rate_bounds=(_rate_if(arm, passed=False), _rate_if(arm, passed=True))
        if excluded
        else None,
        pass_at=chances,
        outcomes=sorted(arm.outcomes.values(), key=lambda outcome: -outcome.count),
        duration_ms=_spread(arm.durations),
        known_cost_usd=_spread(arm.costs),
        finished_cost=arm.counted.cost,
        score=_spread(arm.scores),
        means={name: mean for name, mean in means.items() if mean},
        totals=arm.totals,
    )


def _missing_figures(arms: list[ArmTally], ranges: dict[str, Scale]) -> Iterator[str]:
    for arm in arms:
        for name, scale in ranges.items():
            due = sum(it for case, it in enumerate(arm.tries) if case not in scale.outside)
            if name in arm.figures and (lacking := due - arm.figures[name].count):
                how = "counted as 0" if scale.is_reward else "in no mean"
                who = f"{counted(lacking, 'participant')} of {arm.name}"
                yield f"With no {name}, and so {how}: {who}."


def _pass_at(k: int, results: Counter[tuple[int, int]]) -> Estimate | None:
    scores = Counter[float]()
    for (tries, passes), cases in results.items():
        if tries >= k:
            scores[pass_at(k, tries, passes)] += cases
    return estimate(scores)


def _rate_if(arm: ArmTally, *, passed: bool) -> float:
    return statistics.fmean(won / tries for tries, won in arm.supposing(passed=passed) if tries)


def _spread(figures: Sequence[float]) -> Spread | None:
    if not (count := len(ordered := sorted(figures))):
        return None
    mean = math.fsum(figure / count for figure in ordered)
    p95 = ordered[math.ceil(count * 0.95) - 1]
    return Spread(count, mean, statistics.median(ordered), p95, ordered[-1])


def _warnings(run: Run) -> Iterator[str]:
    planned, causes = counted(run.planned, "planned participant"), dict(run.totals.excluded)
    ran = run.totals.participants - causes.pop("stopped", 0)
    if run.mode != "live":
        yield f"Dry run: the lab was checked, and none of its {planned} ran."
    elif ran < run.planned:
        why = {
            "running": "It is still going, or it crashed.",
            "stopped": "It was stopped, or only some of its cases were chosen.",
            "finished": "Rows are missing.",
        }
        yield f"Unfinished run: results for {ran:,} of {planned}. {why[run.state]}"
        yield "Quick cases finish first, so these figures may not hold for the rest."
    if causes:
        share = f"{sum(causes.values()):,} of {counted(ran, 'participant')}"
        yield f"Excluded from every rate and comparison: {share} ({wording.causes(causes)})."
        if causes.keys() - {"scorer", "check"}:
            yield "Running the lab again repeats them."
        if causes.keys() & {"scorer", "check"}:
            yield "Mend the check or the scorer, and `playcall rescore` judges the kept work again."
    if retried := sum(it.get("actor_error", 0) for it in (run.repeated or {}).values()):
        attempts = counted(retried, "attempt")
        yield f"Run again by --retry-errors, which raises rates: {attempts} whose agent crashed."
    if run.sandbox == "none" and run.mode == "live":
        yield "Unconfined: its programs had no sandbox, so they could read the answers."


def _only_finished(outcome: Outcome) -> bool:
    return (outcome.completion_reason, outcome.verdict) == ("turn_completed", "pass")


def _notes(run: Run, tally: Tally, actors: list[ActorSummary]) -> Iterator[str]:
    if cut := run.totals.excluded.get("stopped"):
        yield f"Cut short by the stop, and in no rate: {counted(cut, 'participant')}."
    if aside := run.set_aside:
        names = "; ".join(f"{name} ({why})" for name, why in list(aside.items())[:3])
        yield f"Set aside, and in no rate: {counted(len(aside), 'task')}, such as {names}."
    for it in actors:
        if it.pass_rate and it.pass_rate_bounds:
            least, most = map(wording.percent, it.pass_rate_bounds)
            missing = counted(it.excluded, "excluded participant")
            yield f"A result for its {missing} would put {it.name} between {least} and {most}."
    for arm in tally.arms:
        for what, refusals in (
            ("Requests were declined", arm.declined),
            ("Hosts outside `policies.network` were refused", arm.refused_hosts),
        ):
            if count := refusals.participants:
                among = f"{counted(count, 'participant')} of {arm.name}"
                yield f"{what} to {among}, such as: {'; '.join(refusals.examples)}"
        if count := arm.withheld.participants:
            among, names = counted(count, "participant"), "; ".join(arm.withheld.examples)
            yield (
                f"Changes by {among} of {arm.name} were withheld from review "
                f"(`scenario.submit` can let them through), such as: {names}"
            )
        if count := arm.unfinished_passes:
            among = f"{counted(count, 'participant')} of {arm.name}"
            yield f"The work of {among} passed the check, but its ending makes it no pass."
    unscored = (way for it in actors if not it.score for way in it.outcomes)
    if unchecked := sum(it.count for it in unscored if _only_finished(it)):
        who = counted(unchecked, "participant")
        yield f"Passed only by finishing, with no check, success text or score: {who}."
    if any(len(set(arm.tries) - {0}) > 1 for arm in tally.arms):
        yield "Cases have unequal numbers of results. Each case weighs the same in a rate."
    if len(tally.case_digests) == 1:
        yield "There is one case. Repeats say little of other cases, so the intervals are wide."
        for it in actors:
            if it.finished > 1 and (rate := estimate({1: it.passed, 0: it.finished - it.passed})):
                interval = wording.rate_range(rate)
                yield f"On this case alone, the interval of {it.name} is {interval}."
    if tally.pooled:
        yield f"With over {MAX_ARMS} lanes, those of an actor are pooled, and count as repeats."
    for actor, causes in (run.repeated or {}).items():
        if count := sum(causes.values()) - causes.get("actor_error", 0):
            attempts = counted(count, "earlier attempt")
            yield f"Excluded and run again: {attempts} of {actor} ({wording.causes(causes)})."
    if run.rescored_at:
        yield f"Rescored from the kept patches on {run.rescored_at[:10]}."
    if run.discarded:
        yield f"Also spent, on attempts that were run or graded again: {run.discarded.spend}."
    if run.schema == FIRST_SCHEMA and run.totals.participants:
        yield FIRST_SCHEMA_NOTE
    if run.begun_as == FIRST_SCHEMA:
        yield BEGUN_IN_FIRST_SCHEMA_NOTE
