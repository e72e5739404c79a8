"""The outcomes that a reply can have: how they are offered, and how a choice is read."""

import json
from collections.abc import Iterable, Mapping

from playcall.actors.judging.reply_schema import TEXT, choice_schema
from playcall.machine.events import Asked, Chose
from playcall.machine.position import Step
from playcall.machine.states import (
    CAPTAINS_OWN,
    NEEDS_REPLY,
    AskState,
    CaptainState,
    FieldType,
    Outcome,
    WorkingState,
)
from playcall.ports.errors import InvalidField, MissingField, RefusedField, UnknownGuard
from playcall.ports.wire import Json, JsonObject, detach

_FINISHED = "The work is finished."
_UNCLEAR_ANSWER = Outcome(description="The reply chooses none of the others.")
_QUESTION = Outcome(
    description="The work cannot go on until the Boss, who is a person, answers a question.",
    fields={"question": "The question, complete enough to be answered on its own"},
)
_TYPE_WORDS = {"boolean": "true or false", "array": "JSON array", "object": "JSON object"}


def menu(state: WorkingState) -> str:
    """List each outcome as the object that chooses it, with its description."""
    lines = []
    for guard, outcome in _offered(state).items():
        kinds = {name: outcome.fields[name] for name in asked_for(state, outcome)}
        members = "".join(f", {_json(name)}: {_blank(kind)}" for name, kind in kinds.items())
        description = outcome.description or (guard if state.outcomes else _FINISHED)
        lines.append(f'- {{"guard": {_json(guard)}{members}}}\n  {description}')
        for name, kind in kinds.items():
            if not isinstance(kind, str) and kind.keys() - {"type", "description"}:
                rules = {key: rule for key, rule in kind.items() if key != "description"}
                lines.append(f"  {name} must fit this JSON Schema: {_json(rules)}")
    return "\n".join(lines)


def verdict_schema(state: WorkingState) -> JsonObject:
    """The JSON Schema of a verdict on this state. It is shared, so do not change it."""
    if (schema := state.memo.get("schema")) is None:
        definitions: JsonObject = {}
        choices = [
            (
                guard,
                {
                    name: _field_schema(outcome.fields[name], f"{name}.{number}.", definitions)
                    for name in asked_for(state, outcome)
                },
            )
            for number, (guard, outcome) in enumerate(_offered(state).items())
        ]
        schema = choice_schema("guard", choices) | ({"$defs": definitions} if definitions else {})
        state.memo["schema"] = schema
    return schema


def read_verdict(step: Step, state: WorkingState, verdict: JsonObject, reply: str) -> Chose | Asked:
    """Return the event that ``verdict`` stands for, or raise the AdjudicationError that it is."""
    state_id = step.state_id
    guard = verdict.get("guard")
    outcome = state.choices.get(guard) if isinstance(guard, str) else None
    if guard == NEEDS_REPLY:
        outcome = _question_outcome(state)
    if outcome is None or guard is None:
        raise UnknownGuard(
            f"the verdict on {state_id} has the guard {guard!r:.80}, "
            f"which is none of {', '.join([*state.choices, NEEDS_REPLY])}"
        )
    if type(state) is CaptainState:
        for name in CAPTAINS_OWN:
            if verdict.get(name) is not None:
                raise RefusedField(f"the verdict on {state_id} must not hold the field {name}")

    fields: JsonObject = dict.fromkeys(whole_reply_fields(state, outcome), reply)
    for name, kind in outcome.fields.items():
        if name not in fields:
            fields[name] = _filled(state_id, name, kind, verdict)

    if guard != NEEDS_REPLY:
        return Chose(step.key, guard, fields)
    question = step.question if type(state) is AskState else fields["question"]
    if not isinstance(question, str) or (outcome.fields and not question.strip()):
        raise MissingField(f"the verdict on {state_id} lacks the text of its question")
    return Asked(step.key, question)


def whole_reply_fields(state: WorkingState, outcome: Outcome) -> Iterable[str]:
    if type(state) is not CaptainState:
        return outcome.verbatim
    return [*outcome.verbatim, *(name for name in CAPTAINS_OWN if name in outcome.fields)]


def asked_for(state: WorkingState, outcome: Outcome) -> Iterable[str]:
    """The fields that a verdict has to fill."""
    whole = whole_reply_fields(state, outcome)
    return [name for name in outcome.fields if name not in whole]


def field_value(value: Json, kind: FieldType, name: str) -> Json:
    """Return a copy of ``value`` as the field holds it, or raise ``ValueError`` with the reason."""
    value = detach(value, name)
    if isinstance(kind, str):
        return value
    from playcall.machine.field_types import typed_value

    return typed_value(value, kind, name)


def _filled(state_id: str, name: str, kind: FieldType, verdict: JsonObject) -> Json:
    value = verdict.get(name)
    if value is None and (name not in verdict or isinstance(kind, str)):
        raise MissingField(f"the verdict on {state_id} lacks {name}")
    if _is_unfilled(value, name, kind):
        raise MissingField(f"the verdict on {state_id} repeats the <...> of {name}, unfilled")
    try:
        return field_value(value, kind, name)
    except ValueError as error:
        raise InvalidField(f"in the verdict on {state_id}, {error}") from None


def _is_unfilled(value: Json, name: str, kind: FieldType) -> bool:
    """Whether a value is only the menu's placeholder, or a list of that."""
    if type(value) is list and len(value) == 1:
        value = value[0]
    if type(value) is not str or "<" not in value[:8]:
        return False
    return value.strip().casefold() in {f"<{it}>".casefold() for it in (_hint(kind), name, "...")}


def _blank(kind: FieldType) -> str:
    """Only a text's placeholder has quotes, lest the model put them round a number too."""
    blank = f"<{_hint(kind)}>"
    return _json(blank) if isinstance(kind, str) or kind.get("type") == "string" else blank


def _hint(kind: FieldType) -> str:
    if isinstance(kind, str):
        return kind
    types = kind.get("type", "JSON value")
    types = [types] if isinstance(types, str) else types
    words = " or ".join(_TYPE_WORDS.get(each, each) for each in types)
    return f"{words}: {kind['description']}" if "description" in kind else words


def _field_schema(kind: FieldType, prefix: str, definitions: JsonObject) -> JsonObject:
    if isinstance(kind, str):
        return TEXT
    from playcall.machine.field_types import embedded

    schema, own = embedded(kind, prefix)
    definitions |= own
    return schema


def _offered(state: WorkingState) -> Mapping[str, Outcome]:
    return {**state.choices, NEEDS_REPLY: _question_outcome(state)}


def _question_outcome(state: WorkingState) -> Outcome:
    return _UNCLEAR_ANSWER if type(state) is AskState else _QUESTION


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
