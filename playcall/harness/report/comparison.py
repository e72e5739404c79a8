"""Two actors on the cases that both ran, and no more said than the cases support."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Literal, TypeAlias

from playcall._wording import counted
from playcall.harness.report import wording
from playcall.harness.report.estimates import Estimate, estimate
from playcall.harness.report.tally import ArmTally
from playcall.harness.rows import Cost
from playcall.harness.trace import Record

Conclusion: TypeAlias = Literal["better", "worse", "unclear"]

MIN_DIFFERING = 6
"""Five tosses of a coin all fall one way once in 16, so fewer cases never show a difference."""


class Comparison(Record, kw_only=True):
    """``actor`` against ``baseline``. Every figure is over the cases that both ran."""

    actor: str
    baseline: str
    conclusion: Conclusion
    sentence: str
    confidence: float
    """Above 95% when there are several comparisons, so that all hold together at 95%."""
    difference: Estimate | None
    """The actor's pass rate less the baseline's."""
    without_harness_failures: Estimate | None
    """The same, if either had harness failures, with those participants left out."""
    better_on: int
    worse_on: int
    same_on: int
    cost_ratio: float | None
    """Of the mean cost of a participant. ``None`` if a part is unknown, or the baseline is free."""
    duration_ratio: float | None
    cost_sentence: str


def compare(actor: ArmTally, baseline: ArmTally, confidence: float) -> Comparison:
    gaps = _gaps(actor, baseline, with_broken=True)
    difference = estimate(gaps, least=-1, confidence=confidence)
    conclusion, sound = _conclude(gaps, difference), None
    sentence = _sentence(actor.name, baseline.name, conclusion, gaps, difference, confidence)
    if broken := sum(actor.broken) + sum(baseline.broken):
        sound_gaps = _gaps(actor, baseline, with_broken=False)
        sound = estimate(sound_gaps, least=-1, confidence=confidence)
        if difference and _conclude(sound_gaps, sound) != conclusion:
            conclusion, sentence = "unclear", _disagreement(actor.name, broken, difference, sound)
    usd, ms = zip(_means(actor, baseline), _means(baseline, actor), strict=True)
    unknown = actor.totals.cost.unpriced_calls or baseline.totals.cost.unpriced_calls
    return Comparison(
        actor=actor.name,
        baseline=baseline.name,
        conclusion=conclusion,
        sentence=sentence,
        confidence=confidence,
        difference=difference,
        without_harness_failures=sound,
        better_on=sum(count for gap, count in gaps.items() if gap > 0),
        worse_on=sum(count for gap, count in gaps.items() if gap < 0),
        same_on=gaps[0],
        cost_ratio=None if unknown else _ratio(*usd),
        duration_ratio=_ratio(*ms),
        cost_sentence=_cost_sentence(actor, baseline, usd, ms) if difference else "",
    )


def _gaps(actor: ArmTally, baseline: ArmTally, *, with_broken: bool) -> Counter[float]:
    sides = (it.results(with_broken=with_broken) for it in (actor, baseline))
    pairs = zip(*sides, strict=False)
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
) -> str:
    if difference is None:
        return f"{actor} and {baseline} have no finished case in common."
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
    if difference.low > 0 or difference.high < 0:
        differing = counted(difference.cases - gaps[0], "case")
        return f"{opening}: {figures}, but they differ on only {differing}."
    return f"{opening}: {figures}."


def _disagreement(actor: str, broken: int, difference: Estimate, sound: Estimate | None) -> str:
    def figures(it: Estimate) -> str:
        return f"{wording.points(it.value)} points ({wording.points_range(it)})"

    return (
        f"The answer depends on {counted(broken, 'harness failure')}. Counting them as "
        f"not passed, {actor} stands at {figures(difference)}; without them, "
        f"{f'at {figures(sound)}' if sound else 'no shared case is left'}."
    )


def _cost_sentence(
    actor: ArmTally, baseline: ArmTally, usd: tuple[float, ...], ms: tuple[float, ...]
) -> str:
    def against(spelt: Iterable[str], ratio: float | None) -> str:
        return " against ".join(spelt) + (f" ({ratio:.2f}x)" if ratio else "")

    def amount(figure: float, cost: Cost) -> str:
        if not figure:
            return "an unknown amount" if cost.unpriced_calls else "$0"
        floor = "at least " if cost.unpriced_calls else ""
        return f"{floor}{wording.dollars(figure)} {wording.cost_basis(cost)}"

    costs = actor.totals.cost, baseline.totals.cost
    unpriced = sum(cost.unpriced_calls for cost in costs)
    took = against(map(wording.duration, ms), _ratio(*ms))
    opening = f"On average, a participant of {actor.name} took {took}"
    if not any(usd):
        return f"{opening}. {'Cost is unknown' if unpriced else 'No cost was recorded'}."
    spent = against(map(amount, usd, costs), None if unpriced else _ratio(*usd))
    calls = counted(actor.totals.usage.calls + baseline.totals.usage.calls, "call")
    gap = f" The cost of {unpriced:,} of their {calls} is unknown." if unpriced else ""
    return f"{opening}, and cost {spent}.{gap}"
