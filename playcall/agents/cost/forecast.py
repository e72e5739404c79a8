"""What the calls in flight are likely to cost beyond what they have reported."""

from collections import defaultdict
from collections.abc import Hashable

import attrs

_FIRST_GUESS = 0.25
"""Dollars: about what a coding agent's first request costs on a large model. With no guess, a wide
fan-out would send that request for every item before any cost was known."""


@attrs.define
class _Kind:
    finished: int = 0
    finished_usd: float = 0.0
    in_flight: dict[Hashable, float] = attrs.Factory(dict)
    in_flight_usd: float = 0.0

    @property
    def still_to_spend(self) -> float:
        mean = self.finished_usd / self.finished if self.finished else _FIRST_GUESS
        return max(0.0, mean * len(self.in_flight) - self.in_flight_usd) if self.in_flight else 0.0


class Forecast:
    """Expects a call to cost the mean of the finished calls of its kind, once there are any."""

    def __init__(self) -> None:
        self._kinds: defaultdict[Hashable, _Kind] = defaultdict(_Kind)

    @property
    def usd(self) -> float:
        """What all calls in flight are still expected to spend."""
        return sum(kind.still_to_spend for kind in self._kinds.values())

    def learn(self, kind: Hashable, usd: float) -> None:
        self._kinds[kind].finished += 1
        self._kinds[kind].finished_usd += usd

    def update(self, kind: Hashable, call: Hashable, usd: float) -> None:
        """Take what a call in flight has spent so far."""
        known = self._kinds[kind]
        known.in_flight_usd += usd - known.in_flight.get(call, 0.0)
        known.in_flight[call] = usd

    def close(self, kind: Hashable, call: Hashable) -> None:
        known = self._kinds[kind]
        known.in_flight_usd -= known.in_flight.pop(call, 0.0)
