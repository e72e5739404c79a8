"""From how a check ended to whether the work passes."""

import attrs

from playcall._wording import shorten


@attrs.frozen
class Grade:
    passed: bool
    reason: str
    rewards: dict[str, float] = attrs.field(factory=dict)
    """The named numbers of a suite that gives more than a pass or a failure."""


def by_exit_status(status: int, last_line: str) -> Grade:
    if status:
        reason = f"The check exited with status {status}. {shorten(last_line, 120)}"
        return Grade(False, reason.strip())
    return Grade(True, "The check passed.")


def unfinished() -> Grade:
    return Grade(False, "The tests did not run to their end.")
