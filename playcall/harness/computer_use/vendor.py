"""What the providers that speak HTTP share. Their errors never quote a vendor's body."""

import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import httpx

from playcall.agents import http
from playcall.agents.contract import FailureCause
from playcall.agents.loose_json import text
from playcall.agents.programs.framing import parse_object
from playcall.harness.actors.provider_failures import ProviderError
from playcall.harness.browser.urls import web_address
from playcall.harness.computer_use.ports import Provider
from playcall.harness.evidence.trace import Capabilities
from playcall.ports.wire import JsonObject

_BACKOFF = (0.2, 0.4, 0.8)
_LONGEST_WAIT = 60.0
_CONNECT_SECONDS = 10.0
_CAUSES: dict[int, FailureCause] = {401: "login", 403: "login", 408: "outage", 429: "rate_limit"}


class Vendor(NamedTuple):
    """Key and address come from the environment alone, so a lab file cannot redirect a key."""

    name: str
    default_url: str

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper()}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.name.upper()}_BASE_URL"

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    @property
    def url(self) -> str:
        return (os.environ.get(self.url_variable, "").strip() or self.default_url).rstrip("/")

    def obstacles(self) -> Iterator[str]:
        if not self.key:
            yield f"{self.key_variable} is not set"
        elif not (self.key.isascii() and self.key.isprintable()):
            yield f"{self.key_variable} holds a character that no key has"
        if not web_address(self.url):
            yield f"{self.url_variable} must be an address such as {self.default_url}"
        elif problem := http.proxy_problem(self.url):
            yield problem


class Refusal(ProviderError):
    """An HTTP error. ``complaint`` is the vendor's own words: to be searched, never stored."""

    def __init__(self, vendor: Vendor, response: httpx.Response) -> None:
        body = parse_object(response.content)
        code = text(body, "error", "code") or text(body, "error", "type")
        self.status = response.status_code
        self.code = code if re.fullmatch(r"[a-z_.]{1,64}", code) else "no code"
        self.complaint = f"{text(body, 'error', 'message')} {text(body, 'error', 'param')}".lower()
        fix = f"; check {vendor.key_variable}" if self.status in (401, 403) else ""
        self.may_pass = http.is_transient(self.status, response.content)  # A spent quota does not.
        super().__init__(
            f"{vendor.name} answered HTTP {self.status} ({self.code}){fix}.",
            _CAUSES.get(self.status, "outage" if self.status >= 500 else "other"),
            http.retry_after(response.headers) if self.may_pass else math.inf,
        )


class VendorProvider(Provider):
    """A provider that posts JSON to one address of a vendor's API."""

    capabilities = Capabilities(
        lanes=("computer-use",), produces_screenshots=True, license="proprietary"
    )
    requires_frame = True

    def __init__(self, vendor: Vendor, path: str, headers: dict[str, str]) -> None:
        self._vendor, self._url = vendor, vendor.url + path
        timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)  # The loop times the reply.
        self._client = http.open_client(self._url, headers, timeout)

    async def post(self, body: JsonObject, *, retry: bool = True) -> JsonObject:
        """Return the reply, or raise `Refusal` or another `ProviderError`."""
        return await http.with_retries(
            lambda: self._post(body), _pause if retry else lambda *_: None
        )

    async def _post(self, body: JsonObject) -> JsonObject:
        vendor = self._vendor
        try:
            response = await self._client.post(self._url, json=body)
        except http.NETWORK_ERRORS as error:
            fix = f"check the network and {vendor.url_variable}"
            cause = f"{vendor.name} cannot be reached ({type(error).__name__})"
            raise http.Transient(ProviderError(f"{cause}; {fix}.", "outage")) from None
        if not response.is_success:
            refusal = Refusal(vendor, response)
            raise http.Transient(refusal) if refusal.may_pass else refusal
        if (reply := parse_object(response.content)) is None:
            raise ProviderError(f"{vendor.name}'s reply is not a JSON object.", "outage")
        return reply

    async def close(self) -> None:
        await self._client.aclose()


def _pause(error: ProviderError, attempt: int) -> float | None:
    asked = error.reply.retry_after or 0.0
    # The computer-use loop waits out a long limit, and says so in the trace.
    if attempt > len(_BACKOFF) or (error.reply.cause == "rate_limit" and asked > _LONGEST_WAIT):
        return None
    return max(_BACKOFF[attempt - 1], min(asked, _LONGEST_WAIT))
