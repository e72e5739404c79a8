"""The running total of some agent calls, held against a cap. Hosts and the harness share it."""

import math
from collections.abc import Hashable
from typing import Self

import attrs

from playcall._wording import counted, dollars
from playcall.agents.contract import Usage
from playcall.agents.cost.estimates import estimate
from playcall.agents.cost.prices import Rates, is_free


@attrs.frozen
class Spend:
    """A total over calls; add two with ``+``. Each call is charged, estimated or unpriced."""

    calls: int = 0
    input: int = 0
    output: int = 0
    cached_input: int = 0
    cache_write_input: int = 0
    charged_usd: float = 0.0
    estimated_usd: float = 0.0
    uncounted_calls: int = 0
    """Calls whose tokens are unknown. With any, the token figures are lower bounds."""
    unpriced_calls: int = 0
    """Calls whose cost is unknown. With any, ``usd`` is a lower bound."""

    @classmethod
    def of(cls, usage: Usage, rates: Rates | None = None) -> Self:
        """Account for one call, estimating its cost only if the vendor reported none."""
        guess = estimate(usage, rates).estimated_cost_usd if usage.cost_usd is None else None
        return cls(
            1,
            usage.input or 0,
            usage.output or 0,
            usage.cached_input or 0,
            usage.cache_write_input or 0,
            exact_usd(usage.cost_usd or 0.0),
            exact_usd(guess or 0.0),
            int(usage.input is None or usage.output is None),
            int(usage.cost_usd is None and guess is None),
        )

    @property
    def usd(self) -> float:
        """All that is known to be spent: the figure to hold against a cap."""
        return exact_usd(self.charged_usd + self.estimated_usd)

    def __add__(self, other: Self) -> Self:
        return self._swap(NOTHING, other)

    def __sub__(self, other: Self) -> Self:
        return self._swap(other, NOTHING)

    def _swap(self, old: "Spend", new: "Spend") -> Self:
        return type(self)(
            self.calls - old.calls + new.calls,
            self.input - old.input + new.input,
            self.output - old.output + new.output,
            self.cached_input - old.cached_input + new.cached_input,
            self.cache_write_input - old.cache_write_input + new.cache_write_input,
            exact_usd(self.charged_usd - old.charged_usd + new.charged_usd),
            exact_usd(self.estimated_usd - old.estimated_usd + new.estimated_usd),
            self.uncounted_calls - old.uncounted_calls + new.uncounted_calls,
            self.unpriced_calls - old.unpriced_calls + new.unpriced_calls,
        )

    def __str__(self) -> str:
        amounts = [
            f"{dollars(amount)} {kind}"
            for amount, kind in ((self.charged_usd, "charged"), (self.estimated_usd, "estimated"))
            if amount
        ]
        if unpriced := self.unpriced_calls:
            amounts.append(f"{counted(unpriced, 'call')} of unknown cost")
        tokens = f"{self.input + self.output:,} tokens"
        if self.uncounted_calls:
            tokens = f"over {tokens}" if self.input + self.output else "tokens unknown"
        return f"{tokens}, {' + '.join(amounts) or '$0'}"


def exact_usd(amount: float) -> float:
    """Round to a billionth of a dollar. Do so after each addition, and a sum is exact.

    As plain floats, ten times $0.10 is less than $1.00 and three times is more than $0.30.
    """
    return amount and round(amount, 9)  # Rounding is slow, and one of two amounts is mostly 0.


UNKNOWN = Spend.of(Usage())
"""One call whose tokens and cost are not known."""

NOTHING = Spend()


class SpendAccount:
    """What some calls have spent, those in flight included.

    Sums are exact to a billionth of a dollar. An update takes the same time however many calls
    there are, and a call that has been closed takes no memory.

    Attributes:
        cap: Dollars, or ``None`` for no cap.
        spend: The total, which starts at ``earlier``.
    """

    __slots__ = ("_calls", "_priced", "_rates", "cap", "spend")

    def __init__(self, cap: float | None, rates: Rates | None, earlier: Spend = NOTHING) -> None:
        self.cap = cap
        self.spend = earlier
        self._rates = rates
        self._calls: dict[Hashable, Spend] = {}
        self._priced: tuple[Usage, Spend] | None = None

    @property
    def reached(self) -> bool:
        """Whether nothing is left of the cap, so that no new call may begin."""
        return self.cap is not None and self.spend.usd >= self.cap

    @property
    def passed(self) -> bool:
        """Whether more than the cap is spent, so that a call in flight must stop."""
        return self.cap is not None and self.spend.usd > self.cap

    def price(self, usage: Usage, model: str | None = None) -> Spend:
        """Return what a call cost. One that is negative or not finite is `UNKNOWN`.

        Args:
            model: The model that was asked for, if not ``usage.model``. If the rates make it
                free, the call needs no tokens to have a price.
        """
        if self._priced is None or usage is not self._priced[0]:  # A reply repeats its last report.
            self._priced = usage, Spend.of(usage, self._rates)
        spend = self._priced[1]
        if not 0 <= spend.usd < math.inf:
            return UNKNOWN
        if spend.unpriced_calls and is_free(model or usage.model, self._rates):
            return attrs.evolve(spend, unpriced_calls=0)
        return spend

    def update(self, call: Hashable, spend: Spend) -> None:
        """Take a call's running total, in the place of the one before."""
        before, self._calls[call] = self._calls.get(call, NOTHING), spend
        if before is not spend:
            self.spend = self.spend._swap(before, spend)

    def close(self, call: Hashable) -> None:
        """Keep a call's latest figure for good, and forget the call."""
        del self._calls[call]
