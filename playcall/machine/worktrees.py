"""The keys of an `each` state that give its items worktrees, and land their work."""

from collections.abc import Iterator, Mapping

import attrs

from playcall.files import Fault

MAX_MENDS = 20


@attrs.frozen(kw_only=True, slots=False)
class WorktreeSetup:
    """How each new worktree is made ready."""

    setup: str
    """A shell command, such as ``npm ci``."""
    env: Mapping[str, str] = attrs.Factory(dict)
    """Its variables. Their values take placeholders."""


@attrs.frozen(kw_only=True, slots=False)
class Land:
    """Merges each item that succeeds onto the branch, if the result passes a check."""

    check: str
    """A shell command, run on a new checkout of the merged work. Exit 0 passes."""
    env: Mapping[str, str] = attrs.Factory(dict)
    """Its variables. Their values take placeholders."""
    role: str | None = None
    """Who mends a conflict or a failed check. Without one, the item fails."""
    mends: int = 2
    """How often the role is asked to, for one item."""
    timeout: float | None = None
    """Seconds for one check, and for one mend."""

    def faults(self) -> Iterator[Fault]:
        if not 0 <= self.mends <= MAX_MENDS:
            yield Fault(("land", "mends"), f"must be from 0 to {MAX_MENDS}")
        if self.timeout is not None and self.timeout <= 0:
            yield Fault(("land", "timeout"), "must be more than 0 seconds")
