"""What the host refuses, and why it stops a run of its own accord."""

from playcall.ports.errors import Aborted, PlaycallError


class Refused(PlaycallError):
    """The session cannot do what was asked, and nothing ran. The message says what it can do."""


class RetryNeeded(Refused):
    """Going on would repeat a step that a crash interrupted, and that may have had effects."""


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
