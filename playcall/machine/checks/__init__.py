"""Everything that makes a well-typed playbook wrong. One mistake gives one fault."""

from playcall.files import Fault
from playcall.machine.checks.declarations import check_declarations
from playcall.machine.checks.flow import check_flow
from playcall.machine.checks.hints import Hints
from playcall.machine.checks.references import References
from playcall.machine.checks.states import check_states
from playcall.machine.draft import Draft
from playcall.machine.inputs import input_faults


def find_faults(draft: Draft, doubtful: frozenset[str] = frozenset()) -> list[Fault]:
    """Return the faults of a draft.

    Args:
        doubtful: The words in parts of a file that could not be read. Any of them may have been
            meant to declare a name or to lead to a state, so none is called unknown or unreachable.
    """
    hints = Hints()
    return [
        *check_declarations(draft),
        *input_faults(draft),
        *check_states(draft),
        *References(draft, doubtful, hints).check(),
        *check_flow(draft, doubtful, hints),
    ]
