"""The payloads that more than one part of the runtime emits. Each call builds a new one."""

from collections.abc import Sequence

import msgspec

from playcall.machine.events import Event, Failed, Stopped
from playcall.machine.playbook import Playbook
from playcall.machine.position import Position, descriptor
from playcall.machine.states import OPTIONS
from playcall.ports.values import ErrorInfo, PendingQuestion, RunResult
from playcall.ports.wire import JsonObject, to_json


def located(state: JsonObject) -> JsonObject:
    """Begin a payload with a state descriptor, and its state id if it has one."""
    if "stateId" in state:
        return {"state": state, "stateId": state["stateId"]}
    return {"state": state}


def started_payload(playbook: Playbook, position: Position) -> JsonObject:
    """Where a new session stands, and those of its options that are not at their default."""
    payload = located(descriptor(position))
    options = position.context[OPTIONS].items()
    if chosen := {name: value for name, value in options if value != playbook.options[name]}:
        payload["options"] = to_json(chosen)
    return payload


def settled_payload(result: RunResult) -> JsonObject:
    wire: JsonObject = to_json(result)
    return wire | located(wire["state"])


def error_ending(error: BaseException) -> JsonObject:
    return {"status": "error", "error": to_json(ErrorInfo.of(error))}


def transition_payload(
    before: Position | None,
    event: Event | None,
    after: Position,
    questions: Sequence[PendingQuestion] = (),
) -> JsonObject:
    """With no ``before`` and no ``event``, this is a new session's entry into ``ready``."""
    state = descriptor(after)
    payload = {"to": state.get("stateId", after.at), "state": state, "event": event_json(event)}
    if before is not None:
        payload["previousState"] = previous = descriptor(before)
        payload["from"] = previous.get("stateId", before.at)
    if questions:
        payload["pendingBossQuestions"] = to_json(questions)
    return payload


def event_json(event: Event | None) -> JsonObject:
    if event is None:
        return {"type": "init"}
    wire: JsonObject = msgspec.to_builtins(event)
    if type(event) is Failed or type(event) is Stopped:
        wire["error"] = to_json(event.error)
    return wire
