"""What clients of OpenAI-style APIs share."""

import contextlib
import email.utils
import functools
import math
import ssl

import httpx

from playcall.agents.retries import seconds_until


@functools.cache
def tls() -> ssl.SSLContext:
    """One context for every client, since loading the certificates is slow."""
    return httpx.create_ssl_context()


def is_transient(status: int, body: bytes) -> bool:
    """Whether the same request may succeed later. A spent quota comes as a 429 too."""
    return (status in (408, 409, 429) or status >= 500) and b"insufficient_quota" not in body


def retry_after(headers: httpx.Headers) -> float | None:
    """``Retry-After`` holds seconds or a date."""
    stated = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return seconds if 0 <= (seconds := float(stated)) < math.inf else None
    with contextlib.suppress(ValueError):
        return seconds_until(email.utils.parsedate_to_datetime(stated).timestamp())
    return None
