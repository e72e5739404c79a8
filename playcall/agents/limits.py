"""Whether to wait for a rate or usage limit to reset, and for how long."""

import attrs

from playcall.agents.contract import Reply

MAX_WAITS = 20
MAX_WAIT = 6 * 3600.0
"""The most seconds that one call waits in all, by default."""
BACK_OFF = (5.0, 20.0, 60.0)
"""The waits at a limit that states no reset. They outlast one that goes by the minute."""


@attrs.define
class LimitWaits:
    """Counts the waits of one call to an agent, which is made again after each of them."""

    max_wait: float = MAX_WAIT
    _count: int = 0
    _seconds: float = 0.0
    _guesses: int = 0

    def after(self, reply: Reply) -> float | None:
        """The seconds to wait after this reply, or ``None`` if it is to be the last."""
        if reply.cause != "rate_limit":
            return None
        if reply.retry_after is not None:
            wait = max(reply.retry_after, 1.0)
        elif self._guesses < len(BACK_OFF):
            wait = BACK_OFF[self._guesses]
            self._guesses += 1
        else:
            return None
        self._count += 1
        self._seconds += wait
        return wait if self._count <= MAX_WAITS and self._seconds <= self.max_wait else None
