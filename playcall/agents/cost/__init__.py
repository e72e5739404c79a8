"""What calls cost. A vendor's charge, our estimate and the unknown are never mixed up."""

import bisect
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import attrs

from playcall._wording import dollars
from playcall.agents.contract import Usage
from playcall.agents.cost.prices import Rate as Rate
from playcall.agents.cost.prices import listed_rate
from playcall.agents.spec import AgentSpec
from playcall.ports.wire import JsonObject, to_json

ESTIMATE_SCHEMA = "humanish.actor-estimated-cost.v1"

REQUEST_SIZES = (
    *(32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288),
    sys.maxsize,
)
"""The input tokens above which some model's request costs more. Sizes are rounded up to these."""

_TOKENS = ("input", "output", "cached_input", "cache_write_input")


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
            f"{dollars(amount)} {kind}"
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
    long = dict(long_requests(first))
    for size, part in long_requests(second).items():
        long[size] = _sum(long[size], part) if size in long else part
    model, endpoint = second.model or first.model, second.endpoint or first.endpoint
    return attrs.evolve(_sum(first, second), model=model, endpoint=endpoint, by_request_size=long)


def _sum(first: Usage, second: Usage) -> Usage:
    figures: dict[str, Any] = {
        name: (getattr(first, name) or 0) + (getattr(second, name) or 0)
        for name in (*_TOKENS, "cost_usd")
        if getattr(first, name) is not None or getattr(second, name) is not None
    }
    return Usage(**figures)


def long_requests(usage: Usage) -> Mapping[int, Usage]:
    """The tokens that may cost more than the base rate, by the size of their requests."""
    if usage.by_request_size is not None:
        return usage.by_request_size
    band = bisect.bisect_left(REQUEST_SIZES, usage.input or 0, hi=len(REQUEST_SIZES) - 1)
    return {REQUEST_SIZES[band]: usage} if band else {}


def in_requests_of(sizes: Sequence[int], usage: Usage) -> Usage:
    """Share tokens out, in proportion, among requests that had these numbers of input tokens."""
    total, whole = Usage(), sum(sizes)
    for size in sizes:
        share: dict[str, Any] = {
            name: (getattr(usage, name) or 0) * size // (whole or 1) for name in _TOKENS
        }
        band = dict.fromkeys(long_requests(Usage(size)), Usage(**share))
        total = add_usage(total, Usage(by_request_size=band))
    return attrs.evolve(usage, by_request_size=long_requests(total))


def estimate(usage: Usage, rates: Rates | None = None) -> Estimate:
    """Price the tokens of ``usage`` at the rate of its model. Nothing is guessed."""
    if usage.input is None or usage.output is None:
        return Estimate(reason="no_token_usage", model_id=usage.model)
    if (rate := rate_for(usage.model, rates, usage.endpoint)) is None:
        return Estimate(reason="no_rate_for_model", model_id=usage.model)
    input_usd, output_usd = _input_usd(usage, rate), usage.output * rate.output_usd_per_token
    for size, part in long_requests(usage).items():
        dearer = rate_for(usage.model, rates, usage.endpoint, size) or rate
        input_usd += _input_usd(part, dearer) - _input_usd(part, rate)
        output_usd += (part.output or 0) * (dearer.output_usd_per_token - rate.output_usd_per_token)
    input_usd, output_usd = round(input_usd, 6), round(output_usd, 6)
    tokens_used = usage.input, usage.output, usage.cached_input, usage.cache_write_input
    return Estimate(
        estimated_cost_usd=round(input_usd + output_usd, 6),
        rates_as_of=rate.as_of,
        source=rate.source,
        model_id=usage.model,
        placeholder=rate.placeholder,
        breakdown=Breakdown(input_usd, output_usd, *tokens_used),
    )


def _input_usd(usage: Usage, rate: Rate) -> float:
    plain, usd = usage.input or 0, 0.0
    for tokens, price in (
        (usage.cached_input, rate.cached_input_usd_per_token),
        (usage.cache_write_input, rate.cache_write_usd_per_token),
    ):
        if tokens and price is not None:
            usd += min(tokens, plain) * price
            plain -= min(tokens, plain)
    return usd + plain * rate.input_usd_per_token


def rate_for(
    model: str | None, rates: Rates | None = None, endpoint: str | None = None, size: int = 0
) -> Rate | None:
    """Look a model up in ``rates``, then among the list prices for a request of ``size``."""
    if not (wanted := (model or "").strip().lower()):
        return None
    return own_rate(wanted, rates) or listed_rate(wanted, endpoint, size)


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
    reports_charges = agent.adapter in ("claude", "opencode", "acp", "scripted")
    endpoint = agent.endpoint if agent.adapter == "openai" else None
    if not reports_charges and agent.model and not rate_for(agent.model, rates, endpoint):
        return f"the model {agent.model} has no known price"
    return None
