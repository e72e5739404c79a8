"""What the host refuses, and why it stops a run of its own accord."""

from playcall.ports.errors import Aborted, PlaycallError


class Refused(PlaycallError):
    """The session cannot do what was asked, and nothing ran. The message says what it can do."""


class RetryNeeded(Refused):
    """Going on would repeat a step that a crash interrupted, and that may have had effects."""


class NoHistory(Refused):
    """The session has no stored steps: it is a chat, or an earlier release began it."""


class UnlandedWork(Refused):
    """Deleting the session would lose work. ``work`` says where it is, a line for each place."""

    def __init__(self, session_id: str, work: tuple[str, ...]) -> None:
        lines = "".join(f"\n  {line}" for line in work)
        fix = "merge it first, or drop it with --force"
        super().__init__(f"session {session_id} has work that never landed; {fix}:{lines}")
        self.work = work


class FunctionsMissing(Refused):
    """The session needs Python functions that it was not given. ``names`` lists them."""

    names: tuple[str, ...] = ()


class LimitReached(Aborted):
    """The host stopped a run of its own accord. It can be resumed."""


class SpendCapReached(LimitReached):
    """The session has spent its cap."""


class SpendUnknown(SpendCapReached):
    """The cost of a call is unknown, so the session cannot tell whether it has spent its cap."""


class VisitLimitReached(LimitReached):
    """A state in a loop with no ``max_visits`` has had all the visits that a host allows."""


class RateLimited(LimitReached):
    """An agent hit a rate or usage limit, and its reset is unknown or too far off."""


class HandedOver(LimitReached):
    """A worker that is shutting down left the run between two steps, for another to take."""
