"""Adding up tokens, while keeping track of the requests that were long enough to cost more."""

import bisect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from playcall.agents.contract import Usage

REQUEST_SIZES = (
    *(32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288),
    sys.maxsize,
)
"""The input tokens above which some model's request costs more. Sizes are rounded up to these."""

_TOKENS = ("input", "output", "cached_input", "cache_write_input")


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
