"""The outcomes that a reply can have: how they are offered, and how a choice is read."""

import json
from collections.abc import Iterable, Mapping

from playcall.actors.reply_schema import TEXT, choice_schema
from playcall.machine.events import Asked, Chose
from playcall.machine.position import Step
from playcall.machine.states import NEEDS_REPLY, AskState, CaptainState, Outcome, WorkingState
from playcall.ports.errors import (
    AdjudicationError,
    MissingField,
    NotJsonError,
    NoVerdict,
    RefusedField,
    UnknownGuard,
)
from playcall.ports.wire import JsonObject, detach

# The Boss has already seen the Captain's words, so no judge may reword them.
_CAPTAINS_OWN = ("question", "response")

_FINISHED = "The work is finished."
_UNCLEAR_ANSWER = Outcome(description="The reply chooses none of the others.")
_QUESTION = Outcome(
    description="The work cannot go on until the Boss, who is a person, answers a question.",
    fields={"question": "The question, complete enough to be answered on its own"},
)


def menu(state: WorkingState) -> str:
    """List each outcome as the object that chooses it, with its description."""
    lines = []
    for guard, outcome in _offered(state).items():
        blanks = {name: f"<{outcome.fields[name]}>" for name in _asked_for(state, outcome)}
        description = outcome.description or (guard if state.outcomes else _FINISHED)
        shape = json.dumps({"guard": guard, **blanks}, ensure_ascii=False)
        lines.append(f"- {shape}\n  {description}")
    return "\n".join(lines)


def verdict_schema(state: WorkingState) -> JsonObject:
    """The JSON Schema of a verdict on this state. It is shared, so do not change it."""
    if (schema := state.memo.get("schema")) is None:
        choices = [
            (guard, dict.fromkeys(_asked_for(state, outcome), TEXT))
            for guard, outcome in _offered(state).items()
        ]
        schema = state.memo["schema"] = choice_schema("guard", choices)
    return schema


def read_verdict(
    step: Step, state: WorkingState, verdict: JsonObject | None, reply: str
) -> Chose | Asked:
    """Return the event that ``verdict`` stands for, or raise the AdjudicationError that it is."""
    state_id = step.state_id
    if verdict is None:
        raise NoVerdict(f"the verdict on {state_id} holds no complete JSON object")
    guard = verdict.get("guard")
    outcome = state.choices.get(guard) if isinstance(guard, str) else None
    if guard == NEEDS_REPLY:
        outcome = _question_outcome(state)
    if outcome is None or guard is None:
        raise UnknownGuard(
            f"the verdict on {state_id} has the guard {guard!r:.80}, "
            f"which is none of {', '.join([*state.choices, NEEDS_REPLY])}"
        )

    fields: JsonObject = dict.fromkeys(outcome.verbatim, reply) if outcome.verbatim else {}
    if type(state) is CaptainState:
        for name in _CAPTAINS_OWN:
            if name in verdict:
                raise RefusedField(f"the verdict on {state_id} must not hold the field {name}")
            if name in outcome.fields:
                fields[name] = reply
    if outcome.fields:
        fields |= _filled(state_id, _asked_for(state, outcome), verdict)

    if guard != NEEDS_REPLY:
        return Chose(state_id, guard, fields)
    question = step.question if type(state) is AskState else fields["question"]
    if not isinstance(question, str) or (outcome.fields and not question.strip()):
        raise MissingField(f"the verdict on {state_id} lacks the text of its question")
    return Asked(state_id, question)


def _offered(state: WorkingState) -> Mapping[str, Outcome]:
    return {**state.choices, NEEDS_REPLY: _question_outcome(state)}


def _question_outcome(state: WorkingState) -> Outcome:
    return _UNCLEAR_ANSWER if type(state) is AskState else _QUESTION


def _asked_for(state: WorkingState, outcome: Outcome) -> Iterable[str]:
    own = _CAPTAINS_OWN if type(state) is CaptainState else ()
    if not own and not outcome.verbatim:
        return outcome.fields
    return [name for name in outcome.fields if name not in own and name not in outcome.verbatim]


def _filled(state_id: str, names: Iterable[str], verdict: JsonObject) -> Mapping[str, object]:
    filled = {}
    for name in names:
        if (value := verdict.get(name)) is None:
            raise MissingField(f"the verdict on {state_id} lacks {name}")
        try:
            filled[name] = detach(value, name)
        except NotJsonError as error:
            raise AdjudicationError(f"in the verdict on {state_id}, {error}") from None
    return filled
