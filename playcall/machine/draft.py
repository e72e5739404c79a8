"""The parts of a playbook before they are checked."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from playcall.files import REQUIRED, KeyPath
from playcall.machine.kinds import State
from playcall.machine.states import Adjudication, BaseState, FieldType, Outcome, WorkingState
from playcall.ports.wire import Json

SCHEMA = 1


@attrs.frozen(kw_only=True, slots=False)
class Draft:
    """A playbook that may have faults. The checks take this, so they can read a damaged file."""

    schema: int = attrs.field(default=SCHEMA, metadata=REQUIRED)
    """The version of the file format."""
    id: str
    description: str | None = None
    roles: Sequence[str] = ()
    input: str | Mapping[str, FieldType] | None = None
    """The context field that takes the Boss's text, or the typed fields of a JSON object."""
    context: Mapping[str, Json] = attrs.Factory(dict)
    """Context fields with their first values."""
    options: Mapping[str, Json] = attrs.Factory(dict)
    """Settings that a caller may change for a run, with their defaults."""
    visible: Sequence[str] = ()
    """The context fields that a host may show."""
    jumps: Sequence[str] = ()
    """The states that the Boss may send a parked run to."""
    adjudicate: Adjudication = "judge"
    """How the outcome of a player's reply is found, unless its state says otherwise."""
    start: str
    states: Mapping[str, State]

    @property
    def input_fields(self) -> Mapping[str, FieldType]:
        """The fields of the object that a run starts with. Plain text has none."""
        return {} if self.input is None or isinstance(self.input, str) else self.input

    def walk(self) -> Iterator[tuple[KeyPath, str, BaseState]]:
        """Yield the path, id and body of each state and each parallel branch."""
        for state_id, state in self.states.items():
            yield ("states", state_id), state_id, state
            for branch_id, branch in state.branches.items():
                yield ("states", state_id, state.kind, branch_id), branch_id, branch

    def outcomes(self) -> Iterator[Outcome]:
        for _, _, state in self.walk():
            if isinstance(state, WorkingState):
                yield from state.outcomes.values()

    def declarations(self) -> Iterator[tuple[KeyPath, str]]:
        """Yield each mention of a context field that gives it a value, with its path."""
        if isinstance(self.input, str):
            yield ("input",), self.input
        for field in self.input_fields:
            yield ("input", field), field
        for field in self.context:
            yield ("context", field), field
        for path, _, state in self.walk():
            for key, field in state.writes():
                yield (*path, *key), field
