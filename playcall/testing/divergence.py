"""Where a playbook parts from a recorded run."""

import difflib
from collections.abc import Sequence
from typing import Literal, TypeAlias

from playcall.ports.wire import JsonObject

Aspect: TypeAlias = Literal["prompt", "route", "call", "script", "output"]

_CONTEXT_LINES = 3
_MAX_LINES = 200
_MAX_WIDTH = 400


class Divergence(AssertionError):
    """The first difference between a playbook and a trace. It prints with its diff.

    Attributes:
        step: The number of the step in the trace, counted over all its playbooks.
        line: The line of the trace, or the number of the event.
        aspect: What differs. ``call`` is who is called, or whether anyone is.
        recorded, replayed: The two sides, as text.
    """

    playbook_id = ""
    step = line = 0

    def __init__(self, state_id: str, aspect: Aspect, what: str, recorded: str, replayed: str):
        super().__init__(state_id, aspect, what, recorded, replayed)
        self.state_id, self.aspect, self.what = state_id, aspect, what
        self.recorded, self.replayed = recorded, replayed

    @property
    def diff(self) -> str:
        """A unified diff from the recorded text to the replayed one, cut short if it is long."""
        old, new = self.recorded.split("\n"), self.replayed.split("\n")
        # The matcher is quadratic, so it sees only the lines around the first difference.
        alike = _alike(old, new)
        start = max(0, alike - _CONTEXT_LINES)
        column = _alike("".join(old[alike : alike + 1]), "".join(new[alike : alike + 1]))
        window = slice(start, start + _MAX_LINES)
        diff = list(difflib.unified_diff(old[window], new[window], n=_CONTEXT_LINES))[3:]
        lines = ["…" if line.startswith("@@") else _clip(line, column) for line in diff]
        more = ["…"] * (max(len(old), len(new)) > window.stop)
        return "\n".join(["--- recorded", "+++ replayed", *["…"] * (start > 0), *lines, *more])

    def to_json(self) -> JsonObject:
        place = {"step": self.step, "line": self.line, "playbookId": self.playbook_id}
        return place | {"stateId": self.state_id, "aspect": self.aspect, "diff": self.diff}

    def __str__(self) -> str:
        place = f"{self.playbook_id}.{self.state_id}, line {self.line:,} of the trace"
        return f"Step {self.step:,} ({place}): {self.what} differs.\n{self.diff}"


def _alike(old: Sequence[str], new: Sequence[str]) -> int:
    """How many items the two begin with in common."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _clip(line: str, column: int) -> str:
    """Keep the sign of a long line, and the part of it around ``column``."""
    if len(line) <= _MAX_WIDTH:
        return line
    start = max(1, min(column, len(line)) - _MAX_WIDTH // 2)
    end = start + _MAX_WIDTH
    return f"{line[0]}{'…' * (start > 1)}{line[start:end]}{'…' * (end < len(line))}"
