"""What the trace says of items. Each event stands in for a transition, and is far smaller."""

from playcall.machine import events
from playcall.machine.events import Effect, Event, Invoke
from playcall.machine.items import label_of
from playcall.machine.position import Position, Step, item_counts
from playcall.ports.wire import JsonObject
from playcall.runtime.payloads import event_json

PUBLIC_NOTES: tuple[str, ...] = ("branch", "commit")
_ENDINGS = (events.Chose, events.Failed, events.Asked, events.Landed, events.ChildParked)


def item_event(
    before: Position, event: Event, after: Position, effect: Effect | None
) -> tuple[str, JsonObject] | None:
    """Return the type and the payload for a move of one item, if that move is worth an event."""
    if type(event) is events.Admitted and type(effect) is Invoke:
        return item_started(after, effect.step)
    if type(event) is events.Recalled:
        return item_started(after, after.steps[event.key])
    if type(event) is events.Noted and not event.notes.keys().isdisjoint(PUBLIC_NOTES):
        step = after.find(event.key)
        notes = {name: it for name in PUBLIC_NOTES if (it := step.notes.get(name))}
        return "item.noted", _payload(after, step) | notes
    if type(event) is events.Roused:
        answer = {} if event.text is None else {"text": event.text}
        return "item.roused", _payload(after, after.find(event.key)) | answer
    if not isinstance(event, _ENDINGS):
        return None
    payload = _payload(after, before.steps[event.key])
    if type(event) is not events.ChildParked:
        payload["event"] = event_json(event)
    if event.key in after.steps:
        payload["status"] = "retrying" if type(event) is events.Failed else "landing"
        return "item.moved", payload
    item = after.fan.items.get(payload["item"]) if after.fan else None
    assert item is not None
    payload["status"] = item.status
    return "item.finished", payload


def item_started(position: Position, step: Step) -> tuple[str, JsonObject]:
    return "item.started", _payload(position, step) | {"attempt": step.attempt}


def _payload(position: Position, step: Step) -> JsonObject:
    assert position.fan is not None
    assert step.item is not None
    return {
        "stateId": step.state_id,
        "item": step.item,
        "label": label_of(position.fan.values[step.item]),
        "counts": item_counts(position),
    }
