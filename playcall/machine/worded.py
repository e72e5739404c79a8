"""The context fields whose text is somebody's own wording, of which a condition is stricter."""

import re
from typing import NamedTuple

from playcall.machine.draft import Draft
from playcall.machine.states import WorkingState

_YES_OR_NO = re.compile(
    r"\A\W*(whether|true|yes|is|are|was|were|does|do|did|can|has|have|should|will)\b"
    r"|\b(true\W+(or\W+)?false|yes\W+(or\W+)?no)\b",
    re.IGNORECASE,
)


class Worded(NamedTuple):
    fields: frozenset[str] = frozenset()
    yes_or_no: frozenset[str] = frozenset()
    """Those among them whose description asks for true or false."""


def worded_fields(draft: Draft) -> Worded:
    fields, yes_or_no = set[str](), set[str]()
    states = (state for _, _, state in draft.walk() if isinstance(state, WorkingState))
    for outcome in (outcome for state in states for outcome in state.outcomes.values()):
        fields.update(outcome.verbatim, outcome.fields)
        for name, kind in outcome.fields.items():
            if isinstance(kind, str) and _YES_OR_NO.search(kind):
                yes_or_no.add(name)
    return Worded(frozenset(fields), frozenset(yes_or_no))
