"""Spend caps, and the account of one participant's model calls."""

import functools
import math
import operator
from collections.abc import Callable

import attrs

from playcall.agents.contract import Usage
from playcall.agents.cost import Estimate, Rates, Spend, add_usage, estimate, is_free
from playcall.harness.outcomes import Ending
from playcall.harness.rows import Receipt
from playcall.harness.trace import TokenUsage, TurnUsage
from playcall.ports.wire import JsonObject


@attrs.define
class Purse:
    """What a run has spent. Workers have another kind, which adds up over all of them."""

    usd: float = 0.0

    def add(self, usd: float) -> float:
        """Add an amount, and return the new total."""
        self.usd += usd
        return self.usd


@attrs.frozen(kw_only=True)
class Budget:
    max_usd: float | None = None
    max_total_usd: float | None = None
    rates: Rates | None = None
    add_to_total: Callable[[float], float] = attrs.field(factory=lambda: Purse().add)

    @property
    def capped(self) -> bool:
        return self.max_usd is not None or self.max_total_usd is not None

    def exhausted(self, more_usd: float = 0.0) -> bool:
        """Add to what the whole run has spent, and say whether that is over its cap."""
        cap = self.max_total_usd
        return cap is not None and _over(self.add_to_total(more_usd), cap)


class Account:
    """The usage of each call of one participant. A later figure for a call replaces the last."""

    __slots__ = ("_budget", "_calls", "_open", "turns", "usd")

    def __init__(self, budget: Budget) -> None:
        self.usd = 0.0
        self.turns: list[TurnUsage] = []
        self._budget = budget
        self._calls: dict[int, tuple[Usage, Spend]] = {}
        self._open: set[int] = set()

    def open(self, call: int, model: str | None) -> None:
        self._calls[call] = Usage(model=model) if model else _UNKNOWN, _UNREPORTED
        self._open.add(call)

    def enter(self, call: int, usage: Usage, *, final: bool) -> Ending | None:
        """Take a call's running total. Return the ending that a cap demands, if one does."""
        budget = self._budget
        known, before = self._calls.get(call, (None, _NOTHING))
        spend = before if usage is known else Spend.of(usage, budget.rates)
        if not 0 <= spend.usd < math.inf:
            usage, spend = _UNKNOWN, _UNREPORTED
        elif spend.unpriced_calls and is_free(usage.model, budget.rates):
            spend = attrs.evolve(spend, unpriced_calls=0)
        self._calls[call] = usage, spend
        (self._open.discard if final else self._open.add)(call)
        more = spend.usd - before.usd
        self.usd += more
        if not budget.capped:
            return None
        if budget.exhausted(more) and more > 0:
            over_total = f"The run spent over its cap of ${budget.max_total_usd:g}."
            ending = Ending("budget_reached", over_total, "study_spend_limit")
        else:
            ending = None
        if budget.max_usd is not None and _over(self.usd, budget.max_usd):
            over_own = f"It spent ${self.usd:.4f}, over its cap of ${budget.max_usd:g}."
            return Ending("budget_reached", over_own, "spend_limit")
        if final and spend.unpriced_calls:
            lack = "usage" if spend.uncounted_calls else f"price for the model {usage.model!r}"
            reason = f"A spend cap cannot be held: there is no {lack}."
            return Ending("harness_error", reason, "usage_unreported")
        return ending

    def receipt(self, call: int) -> Receipt:
        receipt, (_, spend) = Receipt(call=call), self._calls[call]
        receipt.add_spend(spend, spend)
        return receipt

    @property
    def spend(self) -> Spend:
        spends = [spend for _, spend in self._calls.values()]
        return functools.reduce(operator.add, spends) if spends else _NOTHING

    @property
    def model(self) -> str | None:
        """The model of the calls, if they name just one."""
        models = {usage.model for usage, _ in self._calls.values()} - {None}
        return models.pop() if len(models) == 1 else None

    def incomplete(self, spend: Spend) -> bool:
        return bool(self._open or spend.uncounted_calls)

    def token_usage(self, spend: Spend) -> TokenUsage | None:
        charged = any(usage.cost_usd is not None for usage, _ in self._calls.values())
        cost = spend.charged_usd if charged else None
        if spend.uncounted_calls == spend.calls:
            return TokenUsage(cost_usd=cost) if charged else None
        tokens = spend.input, spend.output, spend.cached_input or None
        total = spend.input + spend.output
        return TokenUsage(*tokens, spend.cache_write_input or None, total, cost, self.turns or None)

    def estimated_cost(self, spend: Spend) -> JsonObject | None:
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
            estimated_cost_usd=round(spend.estimated_usd, 6),
            rates_as_of=min(str(part.rates_as_of) for part in parts),
            source=", ".join(sorted({str(part.source) for part in parts})),
            placeholder=any(part.placeholder for part in parts) or None,
        ).to_json()


_NOTHING = Spend()
_UNKNOWN = Usage()
_UNREPORTED = Spend.of(_UNKNOWN)


def _over(usd: float, cap: float) -> bool:
    # Three calls of $0.10 are not over a cap of $0.30, though their sum as floats is.
    return round(usd, 9) > cap
