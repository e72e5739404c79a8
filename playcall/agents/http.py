"""HTTP to a model's server: the client, its proxy, and the one loop that retries a request."""

import contextlib
import email.utils
import functools
import math
import re
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx
import socksio
import trio

from playcall.agents.retries import seconds_until
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.timeouts import timeout_paused

T = TypeVar("T")

NETWORK_ERRORS = (httpx.HTTPError, socksio.SOCKSError)


class Transient(Exception):
    """Wraps an error after which the same request may succeed."""


class UnusableProxy(ValueError):
    """The environment names a proxy that cannot be used. The message has the fix."""


def open_client(url: str, headers: Mapping[str, str], timeout: httpx.Timeout) -> httpx.AsyncClient:
    """Return a client for requests to ``url``.

    Raises:
        UnusableProxy: The proxy for that address is not HTTP or SOCKS 5.
    """
    # Left to read the environment, httpx sets up every proxy there, needed or not.
    return httpx.AsyncClient(
        headers=headers, timeout=timeout, verify=_tls(), proxy=_proxy_for(url), trust_env=False
    )


def proxy_problem(url: str) -> str | None:
    """Say why `open_client` would fail for this address, or return None."""
    try:
        _proxy_for(url)
    except UnusableProxy as error:
        return str(error)
    return None


def _proxy_for(url: str) -> httpx.Proxy | None:
    """Return the environment's proxy for an address. Loopback never has one."""
    address, proxies = httpx.URL(url), urllib.request.getproxies()
    name = address.scheme if address.scheme in proxies else "all"
    if name not in proxies or Host(address.host).is_loopback:
        return None
    if urllib.request.proxy_bypass(address.netloc.decode()):
        return None
    proxy = proxies[name] if "://" in proxies[name] else f"http://{proxies[name]}"
    try:
        return httpx.Proxy(re.sub("^socks://", "socks5h://", proxy))  # As GNOME spells it.
    except (ValueError, httpx.InvalidURL):
        # The value may hold a password.
        fix = f"correct it, or put {address.host} in NO_PROXY"
        raise UnusableProxy(f"{name.upper()}_PROXY is no HTTP or SOCKS 5 proxy; {fix}") from None


@functools.cache
def _tls() -> ssl.SSLContext:
    """One context for every client, since loading the certificates is slow."""
    return httpx.create_ssl_context()


async def with_retries(
    request: Callable[[], Awaitable[T]],
    pause: Callable[[Any, int], float | None],
    announce: Callable[[str], Awaitable[None]] | None = None,
) -> T:
    """Make a request again whenever it raises `Transient`. The waits count toward no timeout.

    Args:
        pause: Takes the wrapped error and the number of the attempt, from 1. It returns the
            seconds to wait, or ``None`` to have that error raised.
    """
    attempt = 1
    while True:
        try:
            return await request()
        except Transient as transient:
            [error] = transient.args
        if (seconds := pause(error, attempt)) is None:
            raise error
        if announce:
            await announce(str(error))
        with timeout_paused():
            await trio.sleep(seconds)
        attempt += 1


def is_transient(status: int, body: bytes) -> bool:
    """Whether the same request may succeed later. A spent quota comes as a 429 too."""
    return (status in (408, 409, 429) or status >= 500) and b"insufficient_quota" not in body


def retry_after(headers: httpx.Headers) -> float | None:
    """OpenAI's ``retry-after-ms`` comes first. ``Retry-After`` holds seconds or a date."""
    for name, per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        with contextlib.suppress(ValueError):
            if 0 <= (stated := float(headers.get(name, ""))) < math.inf:
                return stated / per_second
    with contextlib.suppress(ValueError):
        date = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
        return seconds_until(date.timestamp())
    return None
