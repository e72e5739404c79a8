"""What the host refuses, and why it stops a run of its own accord."""

from playcall.ports.errors import Aborted, PlaycallError


class Refused(PlaycallError):
    """The session cannot do what was asked, and nothing ran. The message says what it can do."""


class RetryNeeded(Refused):
    """Going on would repeat a step that a crash interrupted, and that may have had effects."""


class LimitReached(Aborted):
    """The host stopped a run between two agent calls. It can be resumed."""


class SpendCapReached(LimitReached):
    """The session has spent its cap, or cannot tell whether it has."""


class RateLimited(LimitReached):
    """An agent hit a rate or usage limit, and its reset is unknown or too far off."""
