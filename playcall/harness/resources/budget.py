"""Spend caps, and the account of one participant's model calls."""

import functools
from collections.abc import Callable
from typing import Self

import attrs

from playcall._wording import dollars
from playcall.agents.contract import Usage
from playcall.agents.cost import Rates, Spend, exact_usd
from playcall.agents.cost.account import UNKNOWN, SpendAccount
from playcall.agents.cost.estimates import Estimate, estimate
from playcall.agents.cost.tokens import add_usage
from playcall.harness.evidence.outcomes import Ending
from playcall.harness.evidence.rows import Receipt
from playcall.harness.evidence.trace import TokenUsage, TurnUsage
from playcall.harness.lab.definition import Lab
from playcall.ports.wire import JsonObject


@attrs.define
class TotalSpend:
    """What a run has spent. Workers have another kind, which adds up over all of them."""

    usd: float = 0.0

    def add(self, usd: float) -> float:
        """Add an amount, and return the new total."""
        self.usd = exact_usd(self.usd + usd)
        return self.usd


@attrs.frozen
class Budget:
    """The spend caps of one participant and of the whole run."""

    max_usd: float | None = None
    max_total_usd: float | None = None
    rates: Rates | None = None
    add_to_total: Callable[[float], float] = attrs.field(factory=lambda: TotalSpend().add)

    @classmethod
    def of(cls, lab: Lab, add_to_total: Callable[[float], float]) -> Self:
        caps = lab.caps
        return cls(caps.max_usd, caps.max_total_usd, lab.rates, add_to_total)

    @property
    def capped(self) -> bool:
        return self.max_usd is not None or self.max_total_usd is not None

    def charge(self, usd: float) -> bool:
        """Add to what the whole run has spent, and say whether that took it over its cap."""
        cap = self.max_total_usd
        return cap is not None and self.add_to_total(usd) > cap and usd > 0

    def exhausted(self) -> bool:
        """Whether the run has spent its cap, so that nothing new may begin.

        A cap of 0 is for models that are free, and stands until something costs money.
        """
        cap = self.max_total_usd
        return cap is not None and 0 < self.add_to_total(0.0) >= cap


class ParticipantAccount:
    """The usage of each call of one participant. A later figure for a call replaces the last."""

    __slots__ = ("_budget", "_calls", "_open", "_total", "turns")

    def __init__(self, budget: Budget) -> None:
        self.turns: list[TurnUsage] = []
        self._budget = budget
        self._total = SpendAccount(budget.max_usd, budget.rates)
        self._calls: dict[int, tuple[Usage, Spend]] = {}
        self._open: set[int] = set()

    @property
    def spend(self) -> Spend:
        return self._total.spend

    @property
    def usd(self) -> float:
        return self._total.spend.usd

    def open(self, call: int, model: str | None) -> None:
        """Note that a call begins, so that one which is cut short does not pass for free."""
        self._calls[call] = Usage(model=model) if model else _NO_USAGE, UNKNOWN
        self._total.update(call, UNKNOWN)
        self._open.add(call)

    def refusal(self) -> Ending | None:
        """The ending that a cap demands in the place of one more call, if one does."""
        if self._total.reached and self.usd:
            return self._at_own_cap("all of")
        return self._at_total_cap() if self._budget.exhausted() else None

    def enter(self, call: int, usage: Usage, *, final: bool) -> Ending | None:
        """Take a call's running total. Return the ending that a cap demands, if one does."""
        _, before = self._calls.get(call, (None, UNKNOWN))
        spend = self._total.price(usage)
        self._calls[call] = _NO_USAGE if spend is UNKNOWN else usage, spend
        self._total.update(call, spend)
        (self._open.discard if final else self._open.add)(call)
        if not self._budget.capped:
            return None
        over_total = self._budget.charge(spend.usd - before.usd)
        if self._total.passed:
            return self._at_own_cap("over")
        if final and spend.unpriced_calls:
            lack = "usage" if spend.uncounted_calls else f"price for the model {usage.model!r}"
            reason = f"A spend cap cannot be held: there is no {lack}."
            return Ending("harness_error", reason, "usage_unreported")
        return self._at_total_cap() if over_total else None

    def _at_own_cap(self, how_much: str) -> Ending:
        spent, cap = (dollars(usd or 0, exact=True) for usd in (self.usd, self._budget.max_usd))
        reason = f"It spent {spent}, {how_much} its cap of {cap}."
        return Ending("budget_reached", reason, "spend_limit")

    def _at_total_cap(self) -> Ending:
        reason = f"The run spent its cap of {dollars(self._budget.max_total_usd or 0, exact=True)}."
        return Ending("budget_reached", reason, "study_spend_limit")

    def receipt(self, call: int) -> Receipt:
        receipt, (_, spend) = Receipt(call=call), self._calls[call]
        receipt.add_spend(spend, spend)
        return receipt

    @property
    def model(self) -> str | None:
        """The model of the calls, if they name just one."""
        models = {usage.model for usage, _ in self._calls.values()} - {None}
        return models.pop() if len(models) == 1 else None

    def incomplete(self) -> bool:
        return bool(self._open or self.spend.uncounted_calls)

    def token_usage(self) -> TokenUsage | None:
        spend = self.spend
        charged = any(usage.cost_usd is not None for usage, _ in self._calls.values())
        cost = spend.charged_usd if charged else None
        if spend.uncounted_calls == spend.calls:
            return TokenUsage(cost_usd=cost) if charged else None
        tokens = spend.input, spend.output, spend.cached_input or None
        total = spend.input + spend.output
        return TokenUsage(*tokens, spend.cache_write_input or None, total, cost, self.turns or None)

    def estimated_cost(self) -> JsonObject | None:
        """The estimate for the calls that came with no charge, if there are any."""
        usages = [usage for usage, _ in self._calls.values() if usage.cost_usd is None]
        if not usages:
            return None
        parts = [estimate(usage, self._budget.rates) for usage in usages]
        if unknown := next((part for part in parts if part.reason), None):
            return unknown.to_json()
        if len({usage.model for usage in usages}) == 1:
            return estimate(functools.reduce(add_usage, usages), self._budget.rates).to_json()
        return Estimate(
            estimated_cost_usd=round(self.spend.estimated_usd, 6),
            rates_as_of=min(str(part.rates_as_of) for part in parts),
            source=", ".join(sorted({str(part.source) for part in parts})),
            placeholder=any(part.placeholder for part in parts) or None,
        ).to_json()


_NO_USAGE = Usage()
