"""A player names its own outcome on its last line, which saves the call of a judge."""

import re
from collections.abc import Iterator

from playcall.actors.judging.json_answer import sole_object
from playcall.actors.judging.reasoning import without_reasoning
from playcall.actors.judging.verdict import menu
from playcall.machine.playbook import Playbook
from playcall.machine.states import PlayerState, WorkingState
from playcall.ports.wire import JsonObject

MARKER = "FSM-RESULT:"
_FENCE = "```"
# A search for a line break is far quicker than one for `^`.
_FENCE_LINE = re.compile(r"\n {0,3}(?:```|~~~)[^`\n]*+$", re.MULTILINE)
_OWN_LINE = re.compile(rf" {{0,3}}[`*]*+{MARKER}")  # Any further in, it is a quoted block.
_ANY_MARKER = re.compile(rf"{MARKER}[\s`*]*+(\{{.*)")
_LOOSE_VERDICT = re.compile(rf'\n *+(?i:{MARKER}|(?=\{{"guard"))(.*)')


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
    """Return the reply without its marker line, and the object on that line.

    There is no object if the line is not plainly the player's own last word: if it is a part of
    its reasoning or of a quotation, or if another marker in the reply differs from it.
    """
    whole = reply.rstrip()
    text = without_reasoning(whole) or ""
    body, _, last = text.rpartition("\n")
    if last.strip() == _FENCE:  # Models often give the line a code fence of its own.
        body, _, last = body.rpartition("\n")
        body, _, opening = body.rpartition("\n")
        if not opening.lstrip().startswith(_FENCE):
            return reply, None
    ending = text[len(body) :]
    if not (line := _OWN_LINE.match(last)) or not whole.endswith(ending):
        return reply, None
    claim = _object(last[line.end() :])
    quoted = body.rstrip().endswith(":") or _in_code_block(body)
    others = [*_markers(body), *map(_object, _LOOSE_VERDICT.findall(f"\n{body}"))]
    if quoted or any(other != claim for other in others):
        claim = None
    return whole.removesuffix(ending).rstrip(), claim


def is_echo(claim: JsonObject, prompt: str, template: str) -> bool:
    """Whether a value brought this marker into the prompt, from where it may have been quoted."""
    return MARKER in prompt and claim in _markers(prompt) and claim not in _markers(template)


def _markers(text: str) -> Iterator[JsonObject | None]:
    return map(_object, _ANY_MARKER.findall(text))


def _object(rest_of_line: str) -> JsonObject | None:
    return sole_object(rest_of_line.strip(" \t\r`*").rstrip("."))


def _in_code_block(body: str) -> bool:
    return len(_FENCE_LINE.findall(f"\n{body}")) % 2 == 1
