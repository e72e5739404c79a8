"""The price of a call whose vendor reported only its tokens."""

from typing import Literal

import attrs

from playcall.agents.contract import Usage
from playcall.agents.cost.prices import Rate, Rates, rate_for
from playcall.agents.cost.tokens import long_requests
from playcall.ports.wire import JsonObject, to_json

ESTIMATE_SCHEMA = "humanish.actor-estimated-cost.v1"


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
