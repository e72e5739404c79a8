"""A player names its own outcome on its last line, which saves the call of a judge."""

from playcall.actors.recover import recover_object
from playcall.actors.verdict import menu
from playcall.machine.playbook import Playbook
from playcall.machine.states import PlayerState, WorkingState
from playcall.ports.wire import JsonObject

MARKER = "FSM-RESULT:"
_FENCE = "```"


def applies(playbook: Playbook, state: WorkingState) -> bool:
    return type(state) is PlayerState and (state.adjudicate or playbook.adjudicate) == "marker"


def instruction(state: PlayerState) -> str:
    if MARKER not in state.memo:
        state.memo[MARKER] = (
            f"\n\nEnd your reply with one line that holds {MARKER} and then whichever of these "
            f"JSON objects is true, with each <...> filled in:\n{menu(state)}"
        )
    return str(state.memo[MARKER])


def split(reply: str) -> tuple[str, JsonObject | None]:
    """Return the reply without its marker line, and the object on that line."""
    body, _, last = reply.rstrip().rpartition("\n")
    if last.strip() == _FENCE:  # Models often give the line a code fence of its own.
        body, _, last = body.rpartition("\n")
        body, _, opening = body.rpartition("\n")
        if not opening.lstrip().startswith(_FENCE):
            return reply, None
    if not last.lstrip(" \t`*").startswith(MARKER):
        return reply, None
    return body.rstrip(), recover_object(last.partition(MARKER)[2])
