"""The steps that wait for a rate limit to reset, kept so that a kill does not cut a wait short."""

import time

import attrs

from playcall.host.records import Records


@attrs.frozen
class _Wait:
    until: float
    """Seconds since the epoch."""


class RateLimitWaits:
    """A step is listed from when its call is refused until its next call begins.

    So a listed step has no work in flight, and after a crash it can go on without ``retry``.
    Changes are staged in the records: flush them before acting on them.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._waits = dict(records.under("wait", _Wait))

    def __contains__(self, step: str) -> bool:
        return step in self._waits

    def begin(self, step: str, seconds: float) -> None:
        self._waits[step] = wait = _Wait(time.time() + seconds)
        self._records.put(f"wait/{step}", wait)

    def seconds_left(self, step: str) -> float:
        return max(0.0, wait.until - time.time()) if (wait := self._waits.get(step)) else 0.0

    def end(self, step: str) -> None:
        if self._waits.pop(step, None):
            self._records.delete(f"wait/{step}")

    def cut_short(self) -> None:
        """Let every step call at once: the limit was that of an agent which has been replaced."""
        for step in self._waits:
            self.begin(step, 0)


def step_key(session_id: str, state_id: str | None) -> str:
    return f"{session_id}/{state_id}"
