"""What the calls in flight are likely to cost beyond what they have reported."""

from collections.abc import Hashable


class Forecast:
    """Expects a call to cost the mean of the finished calls of its kind, or else nothing.

    Attributes:
        usd: What all calls in flight are still expected to spend.
    """

    def __init__(self) -> None:
        self.usd = 0.0
        self._finished: dict[Hashable, tuple[int, float]] = {}
        self._in_flight: dict[Hashable, tuple[float, float]] = {}

    def learn(self, kind: Hashable, usd: float) -> None:
        count, total = self._finished.get(kind, (0, 0.0))
        self._finished[kind] = count + 1, total + usd

    def update(self, call: Hashable, kind: Hashable, usd: float) -> None:
        """Take what a call in flight has spent so far."""
        count, total = self._finished.get(kind, (1, 0.0))
        expected, before = self._in_flight.get(call, (total / count, 0.0))
        self._in_flight[call] = expected, (rest := max(0.0, expected - usd))
        self.usd += rest - before

    def close(self, call: Hashable) -> None:
        _, rest = self._in_flight.pop(call, (0.0, 0.0))
        self.usd = self.usd - rest if self._in_flight else 0.0
