"""What calls cost. A vendor's charge, our estimate and the unknown are never mixed up."""

import datetime
import functools
from collections.abc import Mapping
from typing import Literal, Self, TypeAlias

import attrs
from attrs.validators import ge, optional

from playcall.agents.contract import Usage
from playcall.agents.spec import AgentSpec
from playcall.ports.wire import JsonObject, to_json

ESTIMATE_SCHEMA = "humanish.actor-estimated-cost.v1"


@attrs.frozen(kw_only=True)
class Rate:
    """A model's prices. Cached tokens with no price of their own cost as much as other input."""

    input_usd_per_token: float = attrs.field(validator=ge(0))
    output_usd_per_token: float = attrs.field(validator=ge(0))
    cached_input_usd_per_token: float | None = attrs.field(default=None, validator=optional(ge(0)))
    cache_write_usd_per_token: float | None = attrs.field(default=None, validator=optional(ge(0)))
    as_of: str
    source: str
    placeholder: bool | None = None


Rates: TypeAlias = Mapping[str, Rate]
"""An operator's own prices by model id, in any letter case. They override the price library."""


@attrs.frozen
class Breakdown:
    input_usd: float
    output_usd: float
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None


@attrs.frozen(kw_only=True)
class Estimate:
    """An amount with the date and source of its rate, or else the ``reason`` for having none."""

    estimated_cost_usd: float | None = None
    rates_as_of: str | None = None
    reason: Literal["no_token_usage", "no_rate_for_model", "account_billing_unknown"] | None = None
    source: str | None = None
    model_id: str | None = None
    placeholder: bool | None = None
    breakdown: Breakdown | None = None

    def to_json(self) -> JsonObject:
        """The wire form, in which an unknown amount and date are explicit nulls."""
        known: JsonObject = to_json(self)
        return {"schema": ESTIMATE_SCHEMA, "estimatedCostUsd": None, "ratesAsOf": None, **known}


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
        return self._plus(other, 1)

    def __sub__(self, other: Self) -> Self:
        return self._plus(other, -1)

    def _plus(self, other: Self, sign: int) -> Self:
        return type(self)(
            self.calls + sign * other.calls,
            self.input + sign * other.input,
            self.output + sign * other.output,
            self.cached_input + sign * other.cached_input,
            self.cache_write_input + sign * other.cache_write_input,
            exact_usd(self.charged_usd + sign * other.charged_usd),
            exact_usd(self.estimated_usd + sign * other.estimated_usd),
            self.uncounted_calls + sign * other.uncounted_calls,
            self.unpriced_calls + sign * other.unpriced_calls,
        )

    def __str__(self) -> str:
        amounts = [
            f"${amount:,.{2 if amount >= 0.1 else 4}f} {kind}"
            for amount, kind in ((self.charged_usd, "charged"), (self.estimated_usd, "estimated"))
            if amount
        ]
        if unpriced := self.unpriced_calls:
            amounts.append(f"{unpriced} call{'s' * (unpriced > 1)} of unknown cost")
        tokens = f"{self.input + self.output:,} tokens"
        if self.uncounted_calls:
            tokens = f"over {tokens}" if self.input + self.output else "tokens unknown"
        return f"{tokens}, {' + '.join(amounts) or '$0'}"


def exact_usd(amount: float) -> float:
    """Round to a billionth of a dollar. Do so after each addition, and a sum is exact.

    As plain floats, ten times $0.10 is less than $1.00 and three times is more than $0.30.
    """
    return round(amount, 9)


def add_usage(first: Usage, second: Usage) -> Usage:
    """Join the usage of two model requests. A figure is unknown only if it is so in both.

    Use ``Spend`` across calls, since it also keeps count of what is unknown.
    """
    figures = {
        name: (getattr(first, name) or 0) + (getattr(second, name) or 0)
        for name in ("input", "output", "cached_input", "cache_write_input", "cost_usd")
        if getattr(first, name) is not None or getattr(second, name) is not None
    }
    return attrs.evolve(first, model=second.model or first.model, **figures)


def estimate(usage: Usage, rates: Rates | None = None) -> Estimate:
    """Price the tokens of ``usage`` at the rate of its model. Nothing is guessed."""
    if usage.input is None or usage.output is None:
        return Estimate(reason="no_token_usage", model_id=usage.model)
    if (rate := rate_for(usage.model, rates)) is None:
        return Estimate(reason="no_rate_for_model", model_id=usage.model)
    plain, input_usd = usage.input, 0.0
    for tokens, price in (
        (usage.cached_input, rate.cached_input_usd_per_token),
        (usage.cache_write_input, rate.cache_write_usd_per_token),
    ):
        if tokens and price is not None:
            input_usd += min(tokens, plain) * price
            plain -= min(tokens, plain)
    input_usd = round(input_usd + plain * rate.input_usd_per_token, 6)
    output_usd = round(usage.output * rate.output_usd_per_token, 6)
    tokens_used = usage.input, usage.output, usage.cached_input, usage.cache_write_input
    return Estimate(
        estimated_cost_usd=round(input_usd + output_usd, 6),
        rates_as_of=rate.as_of,
        source=rate.source,
        model_id=usage.model,
        placeholder=rate.placeholder,
        breakdown=Breakdown(input_usd, output_usd, *tokens_used),
    )


def rate_for(model: str | None, rates: Rates | None = None) -> Rate | None:
    """Look a model up in ``rates``, then in the data that comes with genai-prices (offline)."""
    if not (wanted := (model or "").strip().lower()):
        return None
    return own_rate(wanted, rates) or _listed_rate(wanted)


def own_rate(model: str | None, rates: Rates | None) -> Rate | None:
    """Look a model up in the operator's ``rates`` alone."""
    wanted = (model or "").strip().lower()
    return next((it for name, it in (rates or {}).items() if name.strip().lower() == wanted), None)


def is_free(model: str | None, rates: Rates | None) -> bool:
    """Whether this model costs nothing by the operator's own rates, whatever it uses."""
    rate = own_rate(model, rates)
    return rate is not None and not rate.input_usd_per_token and not rate.output_usd_per_token


def unpriceable(agent: AgentSpec, rates: Rates) -> str | None:
    """Say why the cost of this agent's calls is sure to be unknown, if it is."""
    if agent.adapter == "command" and not is_free(agent.model, rates):
        return "a `command` agent reports no cost or tokens, so only a price of 0 will do"
    reports_charges = agent.adapter in ("claude", "scripted")
    if not reports_charges and agent.model and not rate_for(agent.model, rates):
        return f"the model {agent.model} has no known price"
    return None


@functools.lru_cache(maxsize=1024)
def _listed_rate(model: str) -> Rate | None:
    import genai_prices

    provider, _, name = model.rpartition("/")
    try:
        listed = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider or None)
    except LookupError:
        return None

    def per_token(key: str) -> float | None:
        # Tiers go by the size of one request, which a turn's total does not reveal.
        price = getattr(listed.model_price, key)
        return None if price is None else float(getattr(price, "base", price) / 1_000_000)

    input_price, output_price = per_token("input_mtok"), per_token("output_mtok")
    if input_price is None or output_price is None:
        return None
    return Rate(
        input_usd_per_token=input_price,
        output_usd_per_token=output_price,
        cached_input_usd_per_token=per_token("cache_read_mtok"),
        cache_write_usd_per_token=per_token("cache_write_mtok"),
        as_of=datetime.date.today().isoformat(),
        source=f"genai-prices {genai_prices.__version__}",
    )
