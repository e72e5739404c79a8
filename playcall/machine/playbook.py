"""A whole playbook."""

import functools
from collections.abc import Mapping, Sequence

import attrs

from playcall.machine.states import Adjudication, ParallelState, State, WorkingState
from playcall.ports.wire import Json


@attrs.frozen(kw_only=True)
class Playbook:
    """Who acts, in what order and when to stop."""

    schema: int = 1
    id: str
    description: str | None = None
    roles: Sequence[str] = ()
    input: str | None = None
    """The context field that takes the Boss's text."""
    context: Mapping[str, Json] = attrs.Factory(dict)
    options: Mapping[str, Json] = attrs.Factory(dict)
    visible: Sequence[str] = ()
    jumps: Sequence[str] = ()
    adjudicate: Adjudication = "judge"
    start: str
    states: Mapping[str, State]

    @functools.cached_property
    def working(self) -> Mapping[str, WorkingState]:
        """Every state that can be a step, parallel branches included, by id."""
        found: dict[str, WorkingState] = {}
        for state_id, state in self.states.items():
            if isinstance(state, ParallelState):
                found |= state.parallel
            elif isinstance(state, WorkingState):
                found[state_id] = state
        return found
