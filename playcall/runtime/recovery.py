"""Bring a session to rest whose process died during a boundary."""

from msgspec.structs import replace

from playcall.machine.events import Stopped
from playcall.machine.playbook import Playbook
from playcall.machine.position import parked_calls
from playcall.machine.transition import transition
from playcall.ports.errors import Interrupted
from playcall.ports.values import ErrorInfo, Receipt
from playcall.ports.wire import JsonObject, to_json
from playcall.runtime.control import result_of
from playcall.runtime.payloads import settled_payload, transition_payload
from playcall.snapshot.checkpoints import LoadedSession
from playcall.snapshot.saved import SavedSession, UnsentEvent

_INTERRUPTED = ErrorInfo.of(Interrupted("the process ended in the middle of a step"))


def recover(playbook: Playbook, remains: LoadedSession) -> SavedSession:
    """Stop what was running, and list the events that will pair up the trace.

    A restore emits nothing, so they go out when the next boundary begins.
    """
    saved, unfinished, turn_id = remains
    before = position = saved.position
    parked = {child.call_id for _, child in parked_calls(position)}
    unsent = [
        _closing(event, "finished", event["payload"] | {"status": "aborted"})
        for event in unfinished
        if event["type"].endswith(".call.started") and event["callId"] not in parked
    ]
    if position.running:
        stop = Stopped(_INTERRUPTED)
        position, _ = transition(playbook, before, stop)
        unsent.append(
            UnsentEvent("fsm.transition", transition_payload(before, stop, position), turn_id)
        )
    for event in unfinished:
        if event["type"] == "boss.input.received":
            unsent.append(
                _closing(event, "settled", settled_payload(result_of(playbook, position)))
            )
        elif event["type"] == "apply.started":
            receipt = to_json(Receipt("failed", error=_INTERRUPTED))
            unsent.append(_closing(event, "finished", event["payload"] | receipt))
    return replace(saved, position=position, unsent=tuple(unsent))


def _closing(opening: JsonObject, suffix: str, payload: JsonObject) -> UnsentEvent:
    kind = f"{opening['type'].rpartition('.')[0]}.{suffix}"
    payload.pop("identities", None)  # Only a start has them, and a snapshot keeps this event.
    return UnsentEvent(kind, payload, opening.get("turnId"), opening.get("callId"))
