"""The geometry of the page's plots. Places are percentages, so a plot fits any width."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from playcall.harness.report.comparison import Comparison

_BINS = 40


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    label: str


class Histograms(NamedTuple):
    """One for each actor, on a shared logarithmic axis. Zero, which has no place on it, leads."""

    bars: list[list[Bar]]
    ticks: list[tuple[float, str]]


def histograms(
    samples: Sequence[Sequence[float]], spell: Callable[[float], str], marks: Sequence[float]
) -> Histograms | None:
    """Plot the samples, unless all are zero. ``marks`` are the round values, in rising order."""
    if not (greatest := max(max(sample, default=0) for sample in samples)):
        return None
    least = min(min(filter(None, sample), default=greatest) for sample in samples)
    start = math.log(max((mark for mark in marks if mark <= least), default=least))
    end = math.log(min((mark for mark in marks if mark > greatest), default=greatest * 2))
    lead = 4 if any(0 in sample for sample in samples) else 0
    step, width = (end - start) / _BINS, 100 / (_BINS + lead)

    def place(value: float) -> float:
        return (math.log(value) - start) / step if value else -lead

    def span(slot: int) -> str:
        ends = (spell(math.exp(start + step * edge)) for edge in (slot, slot + 1))
        return " to ".join(ends) if slot >= 0 else spell(0)

    def plot(sample: Sequence[float]) -> list[Bar]:
        counts = Counter(map(int, map(place, sample)))
        tallest = max(counts.values(), default=1)
        return [
            Bar((slot + lead) * width, width, 100 * count / tallest, f"{span(slot)}: {count:,}")
            for slot, count in sorted(counts.items())
        ]

    shown = [mark for mark in marks if start <= math.log(mark) <= end]
    shown = shown[:: math.ceil(len(shown) / 6) or 1]
    shown = [0, *(mark for mark in shown if place(mark) > 1)] if lead else shown
    ticks = [((place(mark) + lead) * width, spell(mark)) for mark in shown]
    return Histograms([plot(sample) for sample in samples], ticks)


def reach(comparisons: Sequence[Comparison]) -> float:
    """How far the axis of differences runs on each side of zero."""
    differences = [it.difference for it in comparisons if it.difference]
    widest = max((max(-it.low, it.high) for it in differences), default=1)
    return next(size for size in (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1) if size >= widest)


USD_MARKS = [digit * 10.0**power for power in range(-4, 4) for digit in (1, 3)]
MS_MARKS = [1, 3, 10, 30, 100, 300, *(1000 * s for s in (1, 3, 10, 30, 60, 180, 600, 1800, 7200))]
