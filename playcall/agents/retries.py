"""When an agent's own retries are not worth the wait, and what to tell the user then."""

import re
import time

import attrs

from playcall.agents.base import Failure, Progress

_SHORT_WAIT = 5.0
_LONG_WAIT = 60.0
# No status sets this apart from other bad requests, so these are the vendors' own words.
_TOO_LONG = re.compile(
    r"prompt is too long|context.?(length|window|size)|exceeds the maximum number of tokens",
    re.IGNORECASE,
)


@attrs.define
class Retries:
    """Left alone, agents retry a bad key or a dead address for minutes.

    Once the model has answered, key and address are known to be good and there is work to lose,
    so the agent is left to ride out an outage.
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
        await self.progress.note("notice", f"Retrying: {message}")

    def failure(self, status: int | None, message: str, wait: float | None = None) -> Failure:
        if status == 429:
            text = f"{self.name} hit a rate or usage limit: {message}"
            return Failure(text, "rate_limit", retry_after=wait)
        if status in (401, 403):
            text = f"{self.name} was refused access: {message.rstrip('.')}; {self.key_fix}"
            return Failure(text, "login")
        text = f"{self.name} failed: {message}"
        if status == 413 or _TOO_LONG.search(message):
            return Failure(text, "context_too_long")
        return Failure(text, "outage" if status and (status == 408 or status >= 500) else "other")

    def unreachable(self, message: str) -> Failure:
        text = f"{self.name} cannot reach its model: {message}; {self.address_fix}"
        return Failure(text, "outage")

    def conversation_lost(self, message: str = "") -> Failure:
        text = f"{self.name} could not resume the conversation {self.progress.turn.resume}"
        return Failure(f"{text}: {message}" if message else text, "conversation_lost")


def seconds_until(timestamp: float) -> float:
    return max(0.0, timestamp - time.time())
