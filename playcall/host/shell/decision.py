"""The closed set of things that a turn can do, read from a slash command or from the Captain."""

from collections.abc import Sequence
from typing import Literal

import attrs

from playcall.actors.judging.json_answer import NoAnswerFound, recover_object
from playcall.actors.judging.reply_schema import TEXT, choice_schema, without_nulls
from playcall.files import Converter, ValidationError
from playcall.host.planning.plan import Plan

CONTROLS = {
    "stop": "Give up the running playbook, with no model call",
    "resume": "Go on from the step that stopped",
    "retry": "Go on, and run again a step that a crash interrupted",
}

_FIELDS = {
    "respond": ("text",),
    "start": ("playbookId", "input"),
    "switch": ("playbookId", "input"),
    "dismiss": (),
    "deliver": (),
    "runtime": ("actionId",),
}
_BLANKS = ("<your reply>", "<id>", "<the task>")
_CONVERTER = Converter("camel")

DECISION_SCHEMA = choice_schema(
    "action", ((action, dict.fromkeys(fields, TEXT)) for action, fields in _FIELDS.items())
)


@attrs.frozen
class Decision:
    """What one turn of a chat is to do."""

    action: Literal[
        "respond", "start", "switch", "dismiss", "deliver", "runtime", "stop", "resume", "retry"
    ]
    """The last three come only from the Boss's own slash commands."""
    text: str | None = None
    playbook_id: str | None = None
    input: str | None = None
    action_id: str | None = None


class Malformed(ValueError):
    """The Captain's answer is not a decision. The message is for the Captain."""


def parse_command(text: str, plan: Plan, stack: Sequence[str], leaf: str | None) -> Decision | None:
    """Read a slash command, or return ``None`` for anything else. ``respond`` has no text yet."""
    word, *remainder = text.strip().split(maxsplit=1)
    if not word.startswith("/"):
        return None
    name, rest = word[1:], "".join(remainder)
    target = next((id_ for id_, entry in plan.entries.items() if entry.command == name), None)
    if target is None:
        if name in plan.unavailable:
            return Decision("switch" if stack else "start", playbook_id=name, input=rest)
        return _CONVERTER.structure({"action": name}, Decision) if name in CONTROLS else None
    if not rest and not stack and plan.entries[target].playbook.input is None:
        return Decision("start", playbook_id=target, input="start")
    if not rest or (target in stack and target != leaf):
        return Decision("respond")
    if target == leaf:
        return Decision("deliver", text=rest)
    return Decision("switch" if stack else "start", playbook_id=target, input=rest)


def read_decision(reply: str, boss_text: str, plan: Plan) -> Decision:
    """Return the decision in the Captain's reply, or raise `Malformed`."""
    try:
        data = without_nulls(recover_object(reply, "action", _FIELDS))
    except NoAnswerFound as error:
        raise Malformed(f"it {error}") from None
    action = data.get("action")
    if not isinstance(action, str) or action not in _FIELDS:
        raise Malformed(f"`action` must be one of {', '.join(_FIELDS)}")
    if action == "deliver":
        return Decision("deliver", text=boss_text)
    if data.keys() != {"action", *_FIELDS[action]}:
        raise Malformed(f"{action} takes exactly these fields: {list(_FIELDS[action])}")
    if not all(isinstance(value, str) and value.strip() for value in data.values()):
        raise Malformed("each field must be text that is not blank")
    if any(value.strip() in _BLANKS for value in data.values()):
        raise Malformed("each <...> must be filled in")
    if "playbookId" in data and data["playbookId"] not in plan.entries:
        raise Malformed(f"`playbookId` must be one of {', '.join(plan.entries)}")
    try:
        return _CONVERTER.structure(data, Decision)
    except ValidationError as error:
        raise Malformed(str(error)) from None
