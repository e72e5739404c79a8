"""How long to wait before failed work is tried again."""

import random

MAX_BACKOFF = 3600.0


def backoff_delay(backoff: float, attempt: int) -> float:
    """Seconds to wait before ``attempt``: about ``backoff`` for the second, then doubling.

    The jitter keeps sessions that failed together from coming back together.
    """
    return min(backoff * 2.0 ** min(attempt - 2, 64), MAX_BACKOFF) * random.uniform(0.75, 1.25)
