"""When an agent's own retries are not worth the wait, and what to tell the user then."""

import re
import time

import attrs

from playcall.agents.base import BadRequest, Failure, Progress

_SHORT_WAIT = 5.0
_LONG_WAIT = 60.0
# No status sets this apart from other bad requests, so these are the vendors' own words.
_TOO_LONG = re.compile(
    r"prompt is too long|context.?(length|window|size)|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_IMPLIED_STATUS = {
    429: re.compile(r"\b429\b|rate.?limit|usage.limit|quota|too many requests", re.IGNORECASE),
    401: re.compile(r"\b40[13]\b|api.?key|unauthori[sz]ed|authenticat", re.IGNORECASE),
    500: re.compile(r"\b5\d\d\b|overloaded|server.error|unavailable|bad gateway", re.IGNORECASE),
    400: re.compile(r"\b400\b|invalid.request|bad.?request|content.filter", re.IGNORECASE),
}
_NO_CONNECTION = re.compile(
    r"fetch failed|error sending request|connection (failed|refused)|(cannot|unable to) connect",
    re.IGNORECASE,
)


@attrs.define
class Retries:
    """Counts an agent's own retries, and makes a `Failure` of its provider's errors.

    Left alone, agents retry a bad key or a dead address for minutes. Once the model has answered,
    both are known to be good and there is work to lose, so the agent may ride out an outage.
    """

    progress: Progress
    name: str
    key_fix: str
    address_fix: str
    patience: int = 3
    answered: bool = False
    _attempts: int = 0

    def succeeded(self) -> None:
        self.answered, self._attempts = True, 0

    async def retrying(self, status: int | None, message: str, delay: float = 0.0) -> None:
        """Note a retry, or raise if it is one too many. No ``status`` means no HTTP response."""
        self._attempts += 1
        hopeless = not self.answered and self._attempts >= self.patience
        # So early, a backoff is still short: a long delay is the one that the vendor stated.
        stated = delay >= (_LONG_WAIT if self.answered else _SHORT_WAIT)
        if status == 429 and (hopeless or stated):
            raise self.failure(status, message, delay if stated else None)
        if status is None and hopeless:
            raise self.unreachable(message)
        if status in (401, 403) and self._attempts > 1:  # The first may only renew a login.
            raise self.failure(status, message)
        await self.announce(message)

    async def announce(self, message: str) -> None:
        await self.progress.note("notice", f"Retrying: {message}", status="retrying")

    async def retrying_after(self, message: str, delay: float = 0.0) -> None:
        """Note a retry of which the agent gives only the error's words."""
        status = None if _NO_CONNECTION.search(message) else implied_status(message) or 500
        await self.retrying(status, message, stated_wait(message) or delay)

    def failure(self, status: int | None, message: str, wait: float | None = None) -> Failure:
        if status is None and _NO_CONNECTION.search(message):
            return self.unreachable(message)
        if status == 429:
            text = f"{self.name} hit a rate or usage limit: {message}"
            return Failure(text, "rate_limit", retry_after=wait)
        if status in (401, 403):
            text = f"{self.name} was refused access: {message.rstrip('.')}; {self.key_fix}"
            return Failure(text, "login")
        text = f"{self.name} failed: {message}"
        if status == 413 or _TOO_LONG.search(message):
            return Failure(text, "context_too_long")
        if status and (status == 408 or status >= 500):
            return Failure(text, "outage", retry_after=wait)
        return BadRequest(text) if status in (400, 422) else Failure(text)

    def unreachable(self, message: str) -> Failure:
        text = f"{self.name} cannot reach its model: {message}; {self.address_fix}"
        return Failure(text, "outage")

    def conversation_lost(self, message: str = "") -> Failure:
        text = f"{self.name} could not resume the conversation {self.progress.turn.resume}"
        return Failure(f"{text}: {message}" if message else text, "conversation_lost")


def implied_status(message: str) -> int | None:
    """The HTTP status that the words of a provider's error stand for."""
    return next((status for status, sign in _IMPLIED_STATUS.items() if sign.search(message)), None)


def stated_wait(message: str) -> float | None:
    """The seconds in words such as "Please try again in 1m2.5s"."""
    if stated := re.search(r"(?:try again|retry) in ((?:\d+(?:\.\d+)? ?(?:ms|[hms]))+)", message):
        units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
        parts = re.findall(r"([\d.]+) ?(ms|[hms])", stated[1])
        return sum(float(amount) * units[unit] for amount, unit in parts)
    return None


def seconds_until(timestamp: float) -> float:
    return max(0.0, timestamp - time.time())
