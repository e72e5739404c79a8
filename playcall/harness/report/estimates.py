"""Means over cases, with intervals.

The case is the unit of sampling: its repeats are folded into one score, such as the share that
passed, so running it again never counts as having tried another task.

The usual standard error over cases is zero when every case passes, and too small when nearly
all do, which is where agents often are. So the interval inverts a score test: a mean is ruled
out when Pearson's statistic rejects the likeliest distribution that has that mean, and that
distribution may put weight on an extreme score which no case had. With scores of 0 and 1 this
is Wilson's interval; with differences of -1, 0 and 1 it is Tango's.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist

from playcall.harness.evidence.trace import Record

CONFIDENCE = 0.95
MIN_DIFFERING = 6
"""Five tosses of a coin all fall one way once in 16, so fewer cases never show a difference."""

_HALVINGS = 40


class Estimate(Record):
    """A mean over ``cases`` cases, and its confidence interval."""

    value: float
    low: float
    high: float
    cases: int


def estimate(
    scores: Mapping[float, int], *, least: float = 0.0, confidence: float = CONFIDENCE
) -> Estimate | None:
    """Estimate a mean from how many cases had each score, on a scale from ``least`` to 1."""
    if not (cases := sum(scores.values())):
        return None
    mean = math.fsum(score * count for score, count in scores.items()) / cases
    limit = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / cases
    low, high = (_bound(scores, mean, extreme, limit) for extreme in (least, 1.0))
    return Estimate(mean, low, high, cases)


def _bound(scores: Mapping[float, int], mean: float, extreme: float, limit: float) -> float:
    """The mean nearest to ``extreme`` that the scores do not rule out."""

    def ruled_out(guess: float) -> bool:
        # The likeliest distribution weighs a score by 1 / (1 + t * (score - guess)), for the t
        # that gives it the right mean, and the statistic comes to cases * t * (mean - guess).
        # So there is no need to find t, only to see whether it lies beyond the critical one.
        tilt = limit / (mean - guess)
        if 1 + tilt * (extreme - guess) <= 1e-12:
            return False
        pull = sum(n * (it - guess) / (1 + tilt * (it - guess)) for it, n in scores.items())
        return pull * tilt > 0

    kept, rejected = mean, extreme
    for _ in range(_HALVINGS):
        if (guess := (kept + rejected) / 2) == mean:
            break
        kept, rejected = (kept, guess) if ruled_out(guess) else (guess, rejected)
    return rejected


def pass_at(k: int, tries: int, passes: int) -> float:
    """The chance that ``k`` of a case's tries, drawn without replacement, include a pass."""
    return 1 - math.comb(tries - passes, k) / math.comb(tries, k)
