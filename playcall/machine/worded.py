"""The context fields whose text is somebody's own wording, of which a condition is stricter."""

from collections.abc import Iterator
from typing import TypeAlias

from playcall.files import Fault
from playcall.machine.draft import Draft
from playcall.machine.graph import edges
from playcall.machine.states import CallState, Outcome, WorkingState

Worded: TypeAlias = frozenset[str]


def worded_fields(draft: Draft) -> Worded:
    """Those that an agent or the Boss fills, and those in which a child may pass such words on."""
    children = (it.into for it in draft.states.values() if isinstance(it, CallState) and it.into)
    return frozenset(children).union(*({*it.verbatim, *it.fields} for it in _outcomes(draft)))


def prose_as_boolean(draft: Draft) -> Iterator[Fault]:
    """Point at each condition that takes a plain text field for true or false."""
    prose = {name for it in _outcomes(draft) for name in it.verbatim}
    prose |= {k for it in _outcomes(draft) for k, kind in it.fields.items() if type(kind) is str}
    for edge in edges(draft):
        if prose and isinstance(edge.when, str):
            from playcall.machine.expressions import names_tested  # Jinja is slow to import.

            for name in sorted(prose & names_tested(edge.when)):
                message = f"`{edge.when}` stops the run unless the text {name} says true or false"
                hint = f"give it `type: boolean`, or write {name} != '' to ask if there is any text"
                yield Fault(("states", edge.source), message, hint)


def _outcomes(draft: Draft) -> Iterator[Outcome]:
    for _, _, state in draft.walk():
        if isinstance(state, WorkingState):
            yield from state.outcomes.values()
