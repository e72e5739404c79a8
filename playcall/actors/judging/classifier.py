"""The judge decides what the Boss's free text means to a run that is under way."""

import json
from collections.abc import Mapping, Sequence

from playcall.actors.context import StepRuntime
from playcall.actors.judging.json_answer import NoAnswerFound, recover_object
from playcall.actors.judging.judge import consult
from playcall.actors.judging.reply_schema import TEXT, choice_schema, without_nulls
from playcall.machine.events import Answer, BossEvent, Jump, Start, name_of
from playcall.machine.position import StepKey
from playcall.ports.values import PendingQuestion
from playcall.ports.wire import JsonObject, to_json

_NO_ACTION = {"type": "NO_ACTION"}


async def classify(
    runtime: StepRuntime, text: str, questions: Sequence[PendingQuestion], jumps: Mapping[str, str]
) -> BossEvent | None:
    """Return the event that ``text`` stands for. ``jumps`` maps each open target to its label."""
    offers: list[tuple[JsonObject, str, BossEvent | None]] = []
    for pending in questions:
        asked = json.dumps(
            {"asker": to_json(pending.asker), "question": pending.question}, ensure_ascii=False
        )
        choice = {"type": name_of(Answer), "questionId": pending.question_id}
        offers.append((choice, f"It answers {asked}", Answer(StepKey(pending.question_id), text)))
    for target, label in jumps.items():
        choice = {"type": name_of(Jump), "targetId": target}
        offers.append((choice, f"It says to go straight to this step: {label}", Jump(target, text)))
    fresh = "It drops the work under way and gives a different task."
    offers.append(({"type": name_of(Start)}, fresh, Start(text)))
    offers.append((_NO_ACTION, "It asks nothing of the workflow.", None))

    menu = "\n".join(f"- {json.dumps(choice)}\n  {meaning}" for choice, meaning, _ in offers)
    prompt = (
        "A workflow is paused, and its Boss has written to it. Decide what the message does. "
        "Use no tools.\nAnswer with exactly one of these JSON objects, and with nothing else:\n"
        f"{menu}\n\nAll that follows this line is the message.\n{text}"
    )
    schema = _schema([choice for choice, _, _ in offers])
    reply = await consult(runtime, None, prompt, schema)
    try:
        verdict = without_nulls(recover_object(reply, "type", schema["properties"]["type"]["enum"]))
    except NoAnswerFound:
        verdict = {}

    if len(questions) == 1 and verdict == {"type": name_of(Answer)}:
        return Answer(StepKey(questions[0].question_id), text)
    for choice, _, event in offers:
        if verdict == choice:
            return event
    await runtime.emit_status(
        "The judge could not tell what that means here, so nothing changed.", notice=True
    )
    return None


def _schema(choices: Sequence[JsonObject]) -> JsonObject:
    ids = {
        key: {**TEXT, "enum": [choice[key] for choice in choices if key in choice]}
        for key in ("questionId", "targetId")
    }
    return choice_schema(
        "type", ((it["type"], {key: ids[key] for key in it if key in ids}) for it in choices)
    )
