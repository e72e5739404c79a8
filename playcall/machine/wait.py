"""The state that only lets time pass."""

from collections.abc import Iterator

import attrs

from playcall.files import Fault
from playcall.machine.states import MAX_TIMER, WorkingState


@attrs.frozen(kw_only=True, slots=False)
class WaitState(WorkingState):
    """Goes on so many seconds after it was entered, whatever happens to the process meanwhile."""

    kind, noun, shape, caption = "wait", "a wait", "({})", "wait {:,.10g} s"

    wait: float

    @property
    def repeatable(self) -> bool:
        return True

    @property
    def timer(self) -> float:
        return self.wait

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if not 0 <= self.wait <= MAX_TIMER:
            yield Fault(("wait",), f"must be from 0 to {MAX_TIMER:,} seconds")
        for key in "outcomes", "timeout", "restart", "idempotent":
            if getattr(self, key):
                yield Fault((key,), f"a wait takes no `{key}`", "it only lets time pass")
