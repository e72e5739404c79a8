"""Asks an app for its first page, with no browser."""

import contextlib
from collections.abc import Mapping
from typing import Any


async def first_status(url: str, proxy: str | None) -> int | None:
    """The HTTP status, or ``None`` if there is no answer. No redirect is followed."""
    import httpx

    async def close_later(event: str, details: Mapping[str, Any]) -> None:
        if event == "socks.connect_tcp.complete":  # httpx leaves this open if the proxy refuses.
            stack.push_async_callback(details["return_value"].aclose)

    async with contextlib.AsyncExitStack() as stack:
        client = httpx.AsyncClient(trust_env=False, verify=False, timeout=None, proxy=proxy)
        with contextlib.suppress(httpx.HTTPError):
            async with client, client.stream("GET", url, extensions={"trace": close_later}) as it:
                return it.status_code
    return None
