"""What a model costs: an operator's own rates, else the list prices. Nothing is fetched."""

import datetime
import functools
import re
import time
from collections.abc import Mapping
from typing import TypeAlias

import attrs
from attrs.validators import ge, optional

from playcall.agents.spec import AgentSpec

# Nobody can run these on a machine of their own, so they cost their price under any address.
_HOSTED_ONLY = re.compile(r"(claude|gemini|grok|gpt-\d|gpt-chat|o\d)[^:]*")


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


def rate_for(
    model: str | None, rates: Rates | None = None, endpoint: str | None = None, size: int = 0
) -> Rate | None:
    """Look a model up in ``rates``, then among the list prices for a request of ``size``."""
    if not (wanted := (model or "").strip().lower()):
        return None
    half_hour = int(time.time() // 1800)  # Some prices go by the time of day.
    return own_rate(wanted, rates) or _listed_rate(wanted, endpoint, size, half_hour)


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


@functools.lru_cache(maxsize=1024)
def _listed_rate(model: str, endpoint: str | None, size: int, _half_hour: int) -> Rate | None:
    """Return the price for a request of ``size`` input tokens, if it is known who charges it.

    A model with open weights costs what its host asks, or nothing at all. So it has a price only
    at a provider's own ``endpoint`` or, where the address is unknown, as ``provider/model``.
    """
    import genai_prices

    provider, slash, rest = model.partition("/")
    name = model.rpartition("/")[2]
    lookups = []
    if endpoint:
        lookups.append((model, {"provider_api_url": endpoint}))
    elif slash:
        lookups.append((rest, {"provider_id": provider}))
    if _HOSTED_ONLY.fullmatch(name):
        lookups.append((name, {}))
    for reference, where in lookups:
        try:
            prices = genai_prices.calc_price(genai_prices.Usage(), reference, **where).model_price  # type: ignore[call-overload]
        except LookupError:
            continue
        return _rate(prices, size, f"genai-prices {genai_prices.__version__}")
    return None


def _rate(prices: object, size: int, source: str) -> Rate | None:
    def per_token(key: str) -> float | None:
        if (price := getattr(prices, key)) is None:
            return None
        passed = [tier.price for tier in getattr(price, "tiers", ()) if size > tier.start]
        return float((passed[-1] if passed else getattr(price, "base", price)) / 1_000_000)

    input_price, output_price = per_token("input_mtok"), per_token("output_mtok")
    if input_price is None or output_price is None:
        return None
    return Rate(
        input_usd_per_token=input_price,
        output_usd_per_token=output_price,
        cached_input_usd_per_token=per_token("cache_read_mtok"),
        cache_write_usd_per_token=per_token("cache_write_mtok"),
        as_of=datetime.date.today().isoformat(),
        source=source,
    )
