"""The running total of some agent calls, held against a cap. Hosts and the harness share it."""

import math
from collections.abc import Hashable

import attrs

from playcall.agents.contract import Usage
from playcall.agents.cost import Rates, Spend, is_free

UNKNOWN = Spend.of(Usage())
"""One call whose tokens and cost are not known."""

_NOTHING = Spend()


class SpendAccount:
    """What some calls have spent, those in flight included.

    Sums are exact to a billionth of a dollar. An update takes the same time however many calls
    there are, and a call that has been closed takes no memory.

    Attributes:
        cap: Dollars, or ``None`` for no cap.
        spend: The total, which starts at ``earlier``.
    """

    __slots__ = ("_calls", "_rates", "cap", "spend")

    def __init__(self, cap: float | None, rates: Rates | None, earlier: Spend = _NOTHING) -> None:
        self.cap = cap
        self.spend = earlier
        self._rates = rates
        self._calls: dict[Hashable, Spend] = {}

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
        spend = Spend.of(usage, self._rates)
        if not 0 <= spend.usd < math.inf:
            return UNKNOWN
        if spend.unpriced_calls and is_free(model or usage.model, self._rates):
            return attrs.evolve(spend, unpriced_calls=0)
        return spend

    def update(self, call: Hashable, spend: Spend) -> None:
        """Take a call's running total, in the place of the one before."""
        before, self._calls[call] = self._calls.get(call), spend
        if before is not spend:
            self.spend = spend + (self.spend if before is None else self.spend - before)

    def close(self, call: Hashable) -> None:
        """Keep a call's latest figure for good, and forget the call."""
        del self._calls[call]
