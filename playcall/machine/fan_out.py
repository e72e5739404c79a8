"""The rules for the items of an `each` state. `transition` has those for the state itself.

Only the items at work are steps of the position, so no event costs more for a longer list. An item
that ends, or has to wait for the Boss, moves to the fan-out's log and frees its place.
"""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from playcall.machine import events
from playcall.machine.each import EachState
from playcall.machine.events import CancelBranches, Invoke, Move, Spread
from playcall.machine.items import each_at, list_items, window_of
from playcall.machine.playbook import Playbook
from playcall.machine.position import FanOut, Item, ItemLog, Position, Step, item_key
from playcall.ports.errors import WorkflowError
from playcall.ports.values import ErrorInfo


def spread(
    playbook: Playbook, position: Position, state: EachState, directive: str | None = None
) -> Move:
    """List the items unless that is done, and line up those that can go on.

    This reads the whole log, but happens only once for each word from the Boss.
    """
    try:
        window = window_of(playbook, position, state)
        if position.fan is None:
            values = list_items(playbook, position, state)
            fan = FanOut(position.serial + 1, values, ItemLog(), directive)
            position = replace(position, fan=fan, serial=fan.number)
    except WorkflowError as error:  # No item will start, and the join deals with the error.
        return replace(position, phase="busy", error=ErrorInfo.of(error)), Spread(position.at)
    _, fan = each_at(playbook, position)
    queue, counts = [], Counter[str]()
    for item in position.resting_items():
        if item.step and item.step.runnable and not item.ended(fan.round):
            queue.append(replace(item.step, attempt=1))
        else:
            counts[item.status] += 1
    tally = {status: counts[status] for status in ("waiting", "succeeded", "failed")}
    landing = sum(step.finished is not None for step in position.steps.values())
    fan = replace(fan, window=window, landing=landing, queue=tuple(queue), dequeued=0, **tally)
    return replace(position, phase="busy", fan=fan), Spread(position.at)


def is_decided(playbook: Playbook, position: Position) -> bool:
    """Whether the state's end is known, so that no further item is to work."""
    if position.error or position.fan is None:
        return True
    state, fan = each_at(playbook, position)
    return bool(
        fan.succeeded if state.join == "any" else state.join == "all_or_cancel" and fan.failed
    )


def has_failed(state: EachState, fan: FanOut) -> bool:
    if state.join == "any":
        return bool(fan.failed and not fan.succeeded)
    return state.join != "settled" and bool(fan.failed)


def has_room(playbook: Playbook, position: Position) -> bool:
    """Whether another item can be `Admitted` now."""
    fan = position.fan
    return (
        fan is not None
        and len(position.steps) - fan.landing < fan.window
        and fan.landing < fan.window  # Or a slow check would pile up worktrees, all going stale.
        and (fan.dequeued < len(fan.queue) or fan.started < len(fan.values))
        and not is_decided(playbook, position)
    )


def admit(playbook: Playbook, position: Position, event: events.Admitted) -> Move:
    _, fan = each_at(playbook, position)
    serial = position.serial
    if fan.dequeued < len(fan.queue):
        step = fan.queue[fan.dequeued]
        landing = fan.landing + (step.finished is not None)
        fan = replace(fan, dequeued=fan.dequeued + 1, landing=landing)
    else:
        serial += 1
        step = Step(position.at, serial, directive=fan.directive, item=fan.started)
        fan = replace(fan, started=fan.started + 1)
    steps = {**position.steps, step.key: step}
    return replace(position, steps=steps, serial=serial, fan=fan), Invoke(step)


def chose(playbook: Playbook, position: Position, event: events.Chose) -> Move:
    state, fan = each_at(playbook, position)
    step, output = position.steps[event.key], state.output(event.fields, event.guard)
    if not state.lands:
        return _rest(playbook, position, step, "succeeded", output=output, notes=step.notes)
    step = replace(step, reply=None, baseline=None, finished={"output": output})
    steps, fan = {**position.steps, event.key: step}, replace(fan, landing=fan.landing + 1)
    return replace(position, steps=steps, fan=fan), Invoke(step)


def landed(playbook: Playbook, position: Position, event: events.Landed) -> Move:
    step = position.steps[event.key]
    assert step.finished is not None
    return _rest(playbook, position, step, "succeeded", notes=step.notes, **step.finished)


def failed(playbook: Playbook, position: Position, step: Step, event: events.Failed) -> Move:
    """End an item that has had all its attempts. Its step is kept for a resume."""
    state, fan = each_at(playbook, position)
    output = step.finished["output"] if step.finished else state.output(event.fields)
    ending = {"output": output, "error": event.error, "round": fan.round}
    return _rest(playbook, position, step, "failed", step=step, **ending)


def park(playbook: Playbook, position: Position, step: Step) -> Move:
    """Set aside an item that waits for an answer, or for its child."""
    return _rest(playbook, position, step, "waiting", step=step)


def recall(position: Position, step: Step) -> Position:
    """Make a parked item's step live again, to take the result of its child."""
    assert position.fan is not None
    fan = replace(position.fan, waiting=position.fan.waiting - 1)
    return replace(position, steps={**position.steps, step.key: step}, fan=fan)


def line_up(position: Position, step: Step) -> Position:
    """Have an item that waited take a place before any new one does."""
    fan = position.fan
    assert fan is not None
    queue = (*fan.queue[fan.dequeued :], step)
    return replace(position, fan=replace(fan, queue=queue, dequeued=0, waiting=fan.waiting - 1))


def amend(position: Position, step: Step) -> Position:
    """Change the step of an item that is not at work."""
    fan = position.fan
    assert fan is not None
    assert step.item is not None
    item = fan.items.get(step.item)
    assert item is not None
    return replace(position, fan=replace(fan, items=fan.items.plus(replace(item, step=step))))


def _rest(playbook: Playbook, position: Position, live: Step, status: Any, **item: Any) -> Move:
    fan, steps = position.fan, dict(position.steps)
    assert fan is not None
    assert live.item is not None
    del steps[item_key(position.at, live.item)]
    fan = replace(
        fan,
        items=fan.items.plus(Item(live.item, status, **item)),
        landing=fan.landing - (live.finished is not None),
        **{status: getattr(fan, status) + 1},
    )
    position = replace(position, steps=steps, fan=fan)
    return position, CancelBranches() if is_decided(playbook, position) else None
