"""Means of scores and named rewards, and their paired differences. The case is the unit."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from playcall._wording import counted
from playcall.harness.evidence.trace import Record
from playcall.harness.report import wording
from playcall.harness.report.estimates import CONFIDENCE, MIN_DIFFERING, Estimate, estimate
from playcall.harness.report.tally import SCORE, ArmTally

Direction: TypeAlias = Literal["higher", "lower", "unclear"]

_DIGITS = 4
"""An interval takes time for each distinct figure, so they are rounded to this on their scale."""


class Scale(NamedTuple):
    """The range of a figure: from 0 to 1, and wider as far as any participant went."""

    least: float
    most: float
    outside: frozenset[int] = frozenset()
    """The cases that do not give it: they have a pass, and nobody has the figure."""

    @property
    def is_reward(self) -> bool:
        """Whether a participant that never got a figure has earned the lowest."""
        return (self.least, self.most) == (0, 1)


class MeanComparison(Record, kw_only=True):
    """An actor's mean of the score, or of a named reward, against the baseline's."""

    name: str
    conclusion: Direction
    sentence: str
    confidence: float
    difference: Estimate


def scales(arms: Sequence[ArmTally]) -> dict[str, Scale]:
    """The figures that any of these has, but a reward that only repeats the score."""
    found: dict[str, Scale] = {}
    passed = {case for arm in arms if arm.figures for case, it in enumerate(arm.passes) if it}
    for name in dict.fromkeys(name for arm in arms for name in arm.figures):
        if name == SCORE or any(arm.figures.get(name) != arm.figures.get(SCORE) for arm in arms):
            all_of = [arm.figures[name] for arm in arms if name in arm.figures]
            outside = frozenset(it for it in passed if not any(each.of(it)[0] for each in all_of))
            least, most = min(it.least for it in all_of), max(it.most for it in all_of)
            found[name] = Scale(least, most, outside)
    return found


def mean_of(arm: ArmTally, name: str, scale: Scale) -> Estimate | None:
    values = [it for it in by_case(arm, name, scale) if it is not None]
    return _estimate(values, scale.least, scale.most, CONFIDENCE)


def by_case(
    arm: ArmTally, name: str, scale: Scale, supposed: float | None = None
) -> Iterator[float | None]:
    """Each case's mean. With ``supposed``, that stands in for every figure that is unknown."""
    figures = arm.figures.get(name)
    for case, (tries, excluded) in enumerate(zip(arm.tries, arm.excluded, strict=True)):
        count, total = figures.of(case) if figures else (0, 0.0)
        count = tries if scale.is_reward else count
        if supposed is not None:
            count, total = tries + excluded, total + supposed * (tries + excluded - count)
        yield total / count if count and case not in scale.outside else None


def compare_means(
    actor: ArmTally, baseline: ArmTally, name: str, scale: Scale, confidence: float
) -> MeanComparison | None:
    def differ(ours: float | None, theirs: float | None) -> tuple[Estimate | None, Direction]:
        both = by_case(actor, name, scale, ours), by_case(baseline, name, scale, theirs)
        gaps = [a - b for a, b in zip(*both, strict=False) if a is not None and b is not None]
        found = _estimate(gaps, -width, width, confidence)
        if found is None or sum(abs(gap) > width * 1e-9 for gap in gaps) < MIN_DIFFERING:
            return found, "unclear"
        return found, "higher" if found.low > 0 else "lower" if found.high < 0 else "unclear"

    width = scale.most - scale.least
    difference, conclusion = differ(None, None)
    if difference is None:
        return None
    doubt = ""
    if conclusion != "unclear":
        ends = scale.least, scale.most
        at_worst = ends if conclusion == "higher" else ends[::-1]
        if differ(*at_worst)[1] != conclusion:
            conclusion, doubt = "unclear", ", but participants with no figure could change that"
    figures = (
        f"{wording.figure(difference.value, signed=True)} over "
        f"{counted(difference.cases, 'shared case')} ({wording.percent(confidence)} interval "
        f"{wording.figure_range(difference, signed=True)}){doubt}."
    )
    what = name if name == SCORE else f"reward {name!r}"
    how = "not shown to differ from" if conclusion == "unclear" else f"{conclusion} than"
    return MeanComparison(
        name=name,
        conclusion=conclusion,
        sentence=f"The mean {what} of {actor.name} is {how} that of {baseline.name}: {figures}",
        confidence=confidence,
        difference=difference,
    )


def _estimate(
    values: Iterable[float], least: float, most: float, confidence: float
) -> Estimate | None:
    values, width = list(values), most - least
    shares = Counter(round((it - least) / width, _DIGITS) for it in values)
    if (found := estimate(shares, confidence=confidence)) is None:
        return None
    mean = math.fsum(it / len(values) for it in values)
    low, high = (least + it * width for it in (found.low, found.high))
    return Estimate(mean, min(low, mean), max(high, mean), found.cases)
