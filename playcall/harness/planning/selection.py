"""Which of a lab's cases a command runs."""

import fnmatch
import heapq
from collections.abc import Sequence

import attrs

from playcall.agents.secrets.redaction import digest
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.lab.cases import Cases


@attrs.frozen(kw_only=True)
class Selection:
    """The filter applies first, then the sample, then the limit."""

    patterns: tuple[str, ...] = ()
    sample: int | None = None
    seed: int = 0
    limit: int | None = None

    def __attrs_post_init__(self) -> None:
        for name, count in ("sample", self.sample), ("limit", self.limit):
            if count is not None and count < 1:
                raise HarnessError(f"the {name} must be 1 or more cases, not {count}")
        if self.seed and self.sample is None:
            raise HarnessError("a seed has no effect without a sample")

    def of(self, cases: Cases) -> Sequence[int]:
        """The numbers of the chosen cases, in the lab's order."""
        numbers: Sequence[int] = range(len(cases))
        ids = [cases[number].id for number in numbers] if self.patterns or self.sample else []
        if self.patterns:
            wanted = set[str]().union(*(_matching(ids, it) for it in self.patterns))
            numbers = [number for number in numbers if ids[number] in wanted]
        if self.sample:
            # Ranked by id, a larger sample holds a smaller one, whatever the order of the file.
            ranked = ((digest(f"{self.seed}:{ids[it]}", 16), it) for it in numbers)
            numbers = sorted(number for _, number in heapq.nsmallest(self.sample, ranked))
        return numbers[: self.limit]


def _matching(ids: list[str], pattern: str) -> list[str]:
    # An id such as test[a] is no pattern for itself.
    found = [pattern] if pattern in ids else fnmatch.filter(ids, pattern)
    if not found:
        raise HarnessError(f"no case's id matches {pattern!r}; the first id is {ids[0]!r}")
    return found
