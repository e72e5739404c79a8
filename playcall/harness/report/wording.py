"""How figures are spelt, on the page and in the terminal alike."""

from collections.abc import Mapping

from playcall._wording import dollars, duration
from playcall.harness.evidence.outcomes import EXCLUSIONS
from playcall.harness.evidence.rows import Cost
from playcall.harness.report.estimates import Estimate


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def points(difference: float) -> str:
    """A difference of two rates, in percentage points. One that is near zero keeps its sign."""
    if abs(difference) < 1e-9:
        return "0"
    return f"{difference * 100:+.{1 if abs(difference) >= 0.0005 else 3}f}".removesuffix(".0")


def rate_range(rate: Estimate) -> str:
    return f"{percent(rate.low)} to {percent(rate.high)}"


def points_range(difference: Estimate) -> str:
    return f"{points(difference.low)} to {points(difference.high)}"


def figure(value: float, *, signed: bool = False) -> str:
    """A score or a reward, on whatever scale it has."""
    if abs(value) < 1e-9:
        return "0"
    return f"{value:{'+' * signed}{',.0f' if 100 <= abs(value) < 1e15 else '.3g'}}"


def figure_range(mean: Estimate, *, signed: bool = False) -> str:
    return f"{figure(mean.low, signed=signed)} to {figure(mean.high, signed=signed)}"


def causes(counts: Mapping[str, int]) -> str:
    """Counts by exclusion in words, the commonest first."""
    known = sorted((it for it in EXCLUSIONS if it in counts), key=lambda it: -counts[it])
    return "; ".join(f"{EXCLUSIONS[it]}: {counts[it]:,}" for it in known)


def duration_ms(ms: float) -> str:
    return duration(ms / 1000)


def cost_basis(cost: Cost) -> str:
    """What the known part of a cost is made of. No such sum is shown without this label."""
    parts = {"charged": cost.charged_usd, "estimated": cost.estimated_usd}
    return " and ".join(name for name, usd in parts.items() if usd)


def cost_each(cost: Cost, count: int) -> str:
    """A cost shared among ``count``, with its parts named."""
    if not count:
        return "-"
    parts = (cost.charged_usd, "charged"), (cost.estimated_usd, "estimated")
    known = [f"{dollars(usd / count)} {name}" for usd, name in parts if usd]
    return " + ".join([*known, "unknown"] if cost.unpriced_calls else known) or "$0"
