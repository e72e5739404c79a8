"""Compares two actors on the cases that both ran, and claims only what those support."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from playcall._wording import counted, dollars
from playcall.harness.evidence.rows import Cost
from playcall.harness.evidence.trace import Record
from playcall.harness.report import wording
from playcall.harness.report.estimates import CONFIDENCE, MIN_DIFFERING, Estimate, estimate
from playcall.harness.report.means import MeanComparison, compare_means, scales
from playcall.harness.report.tally import ArmTally

Conclusion: TypeAlias = Literal["better", "worse", "unclear"]


class Comparison(Record, kw_only=True):
    """``actor`` against ``baseline``. Every figure is over the cases that count for both."""

    actor: str
    baseline: str
    conclusion: Conclusion
    sentence: str
    confidence: float
    """Above 95% when there are several comparisons, so that all hold together at 95%."""
    difference: Estimate | None
    """The actor's pass rate less the baseline's."""
    excluded: int
    """The participants of either that are in no figure here."""
    cases_left_out: int
    """The cases that both ran, but that have no counted result of one of them."""
    better_on: int
    worse_on: int
    same_on: int
    cost_ratio: float | None
    """Of the mean cost of a participant. ``None`` if a part is unknown, or the baseline is free."""
    duration_ratio: float | None
    cost_sentence: str
    means: list[MeanComparison]
    """Of the score and of each named reward that both have."""


def compare_all(pairs: Sequence[tuple[ArmTally, ArmTally]]) -> list[Comparison]:
    """The pass rates hold together with 95% confidence, and so do the means."""
    ranges = [
        {name: it for name, it in scales(pair).items() if all(name in arm.figures for arm in pair)}
        for pair in pairs
    ]
    of_rates, of_means = (
        1 - (1 - CONFIDENCE) / max(count, 1) for count in (len(pairs), sum(map(len, ranges)))
    )
    comparisons = [_compare(*pair, of_rates) for pair in pairs]
    for comparison, pair, named in zip(comparisons, pairs, ranges, strict=True):
        found = (compare_means(*pair, name, scale, of_means) for name, scale in named.items())
        comparison.means += filter(None, found)
    return comparisons


def _compare(actor: ArmTally, baseline: ArmTally, confidence: float) -> Comparison:
    gaps = _gaps(actor.results(), baseline.results())
    difference = estimate(gaps, least=-1, confidence=confidence)
    conclusion, left_out, doubt = _conclude(gaps, difference), 0, ""
    if excluded := sum(actor.excluded) + sum(baseline.excluded):
        # Exclusions need not fall at random: bad work may be just what breaks a scorer.
        leads = conclusion == "better"
        worst = _gaps(actor.supposing(passed=not leads), baseline.supposing(passed=leads))
        left_out = worst.total() - gaps.total()
        at_worst = _conclude(worst, estimate(worst, least=-1, confidence=confidence))
        if conclusion not in ("unclear", at_worst):
            conclusion = "unclear"
            doubt = f"{counted(excluded, 'excluded participant')} could change that"
    sentence = _sentence(actor.name, baseline.name, conclusion, gaps, difference, confidence, doubt)
    if left_out:
        cases = counted(left_out + gaps.total(), "case")
        sentence += f" Exclusions leave out {left_out:,} of the {cases} that both ran."
    usd, ms = zip(_means(actor, baseline), _means(baseline, actor), strict=True)
    unknown = actor.counted.cost.unpriced_calls or baseline.counted.cost.unpriced_calls
    return Comparison(
        actor=actor.name,
        baseline=baseline.name,
        conclusion=conclusion,
        sentence=sentence,
        confidence=confidence,
        difference=difference,
        excluded=excluded,
        cases_left_out=left_out,
        better_on=sum(count for gap, count in gaps.items() if gap > 0),
        worse_on=sum(count for gap, count in gaps.items() if gap < 0),
        same_on=gaps[0],
        cost_ratio=None if unknown else _ratio(*usd),
        duration_ratio=_ratio(*ms),
        cost_sentence=_cost_sentence(actor, baseline, usd, ms) if difference else "",
        means=[],
    )


def _gaps(actor: Iterable[tuple[int, int]], baseline: Iterable[tuple[int, int]]) -> Counter[float]:
    """How many cases have each difference in the share of their tries that passed."""
    pairs = zip(actor, baseline, strict=False)
    return Counter(won / n - other / m for (n, won), (m, other) in pairs if n and m)


def _means(arm: ArmTally, other: ArmTally) -> tuple[float, float]:
    """The cost and duration of one of ``arm``'s participants, on a case that both ran."""
    cases, usd, ms = 0, 0.0, 0.0
    for tries, others, spent, took in zip(arm.tries, other.tries, arm.usd, arm.ms, strict=False):
        if tries and others:
            cases, usd, ms = cases + 1, usd + spent / tries, ms + took / tries
    return (usd / cases, ms / cases) if cases else (0.0, 0.0)


def _ratio(figure: float, base: float) -> float | None:
    return figure / base if base and math.isfinite(figure / base) else None


def _conclude(gaps: Counter[float], difference: Estimate | None) -> Conclusion:
    if difference is None or difference.cases - gaps[0] < MIN_DIFFERING:
        return "unclear"
    return "better" if difference.low > 0 else "worse" if difference.high < 0 else "unclear"


def _sentence(
    actor: str,
    baseline: str,
    conclusion: Conclusion,
    gaps: Counter[float],
    difference: Estimate | None,
    confidence: float,
    doubt: str,
) -> str:
    if difference is None:
        return f"{actor} and {baseline} have no counted case in common."
    if difference.cases == 1:
        return f"One shared case is too few to compare {actor} with {baseline}."
    figures = (
        f"{wording.points(difference.value)} points over "
        f"{counted(difference.cases, 'shared case')} "
        f"({wording.percent(confidence)} interval {wording.points_range(difference)})"
    )
    if conclusion != "unclear":
        how = "more" if conclusion == "better" else "less"
        return f"{actor} passes {how} often than {baseline}: {figures}."
    opening = f"This run does not show whether {actor} passes more or less often than {baseline}"
    if not doubt and (difference.low > 0 or difference.high < 0):
        doubt = f"they differ on only {counted(difference.cases - gaps[0], 'case')}"
    return f"{opening}: {figures}, but {doubt}." if doubt else f"{opening}: {figures}."


def _cost_sentence(
    actor: ArmTally, baseline: ArmTally, usd: tuple[float, ...], ms: tuple[float, ...]
) -> str:
    def against(spelt: Iterable[str], ratio: float | None) -> str:
        return " against ".join(spelt) + (f" ({ratio:.2f}x)" if ratio else "")

    def amount(figure: float, cost: Cost) -> str:
        if not figure:
            return "an unknown amount" if cost.unpriced_calls else "$0"
        floor = "at least " if cost.unpriced_calls else ""
        return f"{floor}{dollars(figure)} {wording.cost_basis(cost)}"

    costs = actor.counted.cost, baseline.counted.cost
    unpriced = sum(cost.unpriced_calls for cost in costs)
    took = against(map(wording.duration_ms, ms), _ratio(*ms))
    opening = f"On average, a participant of {actor.name} took {took}"
    if not any(usd):
        return f"{opening}. {'Cost is unknown' if unpriced else 'No cost was recorded'}."
    spent = against(map(amount, usd, costs), None if unpriced else _ratio(*usd))
    calls = counted(actor.counted.usage.calls + baseline.counted.usage.calls, "call")
    gap = f" The cost of {unpriced:,} of their {calls} is unknown." if unpriced else ""
    return f"{opening}, and cost {spent}.{gap}"
