"""Tells a provider's failure from the agent's own, and waits for a limit to reset.

The cause comes from the adapter, which reads the provider's status. Nothing that a model says or
that its commands print can set it, so an actor cannot excuse itself.
"""

import time
from collections.abc import Mapping

from playcall._wording import duration
from playcall.agents.contract import FailureCause, Reply
from playcall.agents.limits import LimitWaits
from playcall.harness.actors.recorder import Recorder
from playcall.harness.alerts import alert
from playcall.harness.evidence.outcomes import Ending, Exclusion, HarnessError, excluded
from playcall.supervision.clock import sleep_on_wall_clock
from playcall.supervision.timeouts import timeout_paused

_EXCLUSIONS: Mapping[FailureCause | None, Exclusion] = {
    "rate_limit": "usage_limit",
    "outage": "outage",
    "login": "login",
    "agent_missing": "launch",
}
_LONG_WAIT = 60.0


class ProviderError(HarnessError):
    """A request to a model failed through no fault of the participant."""

    def __init__(self, message: str, cause: FailureCause, retry_after: float | None = None) -> None:
        super().__init__(message, _EXCLUSIONS.get(cause, "harness"))
        self.reply = Reply("error", error=message, cause=cause, retry_after=retry_after)


def is_provider_failure(reply: Reply) -> bool:
    """Whether a call failed for a cause that says nothing about the agent."""
    return reply.cause in _EXCLUSIONS


def ending_of(reply: Reply) -> Ending:
    """The ending of a participant whose last call failed."""
    reason = reply.error or "The agent failed."
    if reply.cause == "rate_limit" and reply.retry_after:
        reason += f" (It resets in {duration(reply.retry_after)}.)"
    exclusion = _EXCLUSIONS.get(reply.cause)
    return excluded(exclusion, reason) if exclusion else Ending("actor_error", reason)


async def wait_for_reset(recorder: Recorder, waits: LimitWaits, reply: Reply) -> bool:
    """Wait out the limit that ``reply`` states, off the participant's clock, if it is worth it."""
    if (seconds := waits.after(reply)) is None:
        return False
    note_wait(recorder, seconds)
    with timeout_paused():
        await sleep_on_wall_clock(seconds)
    if ending := recorder.account.refusal():  # The others may have spent the cap meanwhile.
        recorder.end(ending)
    return True


def note_wait(recorder: Recorder, seconds: float) -> None:
    """Put a wait in the trace, and tell the user of a long one, which would look like a hang."""
    message = f"A rate or usage limit was hit; waiting {duration(seconds)} for it to reset."
    recorder.add("notice", "Limit", message, "waiting")
    if seconds >= _LONG_WAIT:
        alert(message, ("limit", round((time.time() + seconds) / 600)))
