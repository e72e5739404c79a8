"""Every rule for moving through a playbook, as one pure function.

A step is invoked, an agent's reply is judged, and the outcome leads to the next state. A step
may leave that path to ask the Boss, to wait for a child, or to fail. Whatever stops it, the step
stays in the position with all that it had finished, so going on is always just ``_proceed``.

A parallel state holds a step for each branch. A branch only ever changes its own step: the
group moves when ``Joined`` says that all of them have come to rest. The same goes for the items of
an `each` state, whose own rules are in `fan_out`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from playcall.machine import events, fan_out
from playcall.machine.conditions import holds
from playcall.machine.each import EachState
from playcall.machine.events import CancelBranches, Effect, Event, Fork, Invoke, Move, Retry
from playcall.machine.items import failure_of, results_of
from playcall.machine.playbook import Playbook
from playcall.machine.position import (
    Phase,
    Position,
    Step,
    StepKey,
    expression_scope,
    initial,
    staged_fields,
)
from playcall.machine.states import (
    FAILED,
    LAST_ERROR,
    OPTIONS,
    AskState,
    FinalState,
    Next,
    PassingState,
    changes_of,
)
from playcall.machine.template import check_keys, render
from playcall.ports.errors import ChangesBreach, PlaceholderError, VisitLimit, WorkflowError
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import Json, to_json


def transition(playbook: Playbook, position: Position, event: Event) -> Move:
    """Return the position after ``event``, and what must be done next, if anything."""
    return _RULES[type(event)](playbook, position, event)


def armed(playbook: Playbook, position: Position, effect: Effect | None, now: float) -> Move:
    """Finish a move into a state that has a timer, by giving its step the deadline."""
    seconds = playbook.timers.get(position.at)
    if seconds is None or position.phase == "failed" or position.step.deadline is not None:
        return position, effect
    return _proceed(playbook, _change(position, position.step.key, deadline=now + seconds))


def _start(playbook: Playbook, position: Position, event: events.Start) -> Move:
    fresh = replace(initial(playbook, position.context[OPTIONS]), serial=position.serial)
    task = {playbook.input: event.text} if isinstance(playbook.input, str) else event.fields
    if task.items() <= position.context.items():  # The same task again, so the same baselines.
        fresh = replace(fresh, steps=position.steps)
    return _enter(playbook, _publish(fresh, task), playbook.start)


def _jump(playbook: Playbook, position: Position, event: events.Jump) -> Move:
    return _enter(playbook, position, event.state_id, event.text)


def _answer(playbook: Playbook, position: Position, event: events.Answer) -> Move:
    return _proceed(playbook, _answered(playbook, position, event.key, event.text))


def _answered(playbook: Playbook, position: Position, key: StepKey, text: str) -> Position:
    # An agent goes back to work with the answer; for an `ask` state the answer is the work.
    reply = text if type(playbook.working[position.find(key).state_id]) is AskState else None
    return _change(position, key, answer=text, reply=reply, attempt=1)


def _roused(playbook: Playbook, position: Position, event: events.Roused) -> Move:
    if event.text is not None:
        position = _answered(playbook, position, event.key, event.text)
    step = position.find(event.key)
    return (
        (position, Invoke(step)) if step.item is None else (fan_out.line_up(position, step), None)
    )


def _resume(playbook: Playbook, position: Position, event: events.Resume) -> Move:
    steps = {key: replace(step, attempt=1) for key, step in position.steps.items()}
    return _proceed(playbook, replace(position, steps=steps, error=None))


def _replied(playbook: Playbook, position: Position, event: events.Replied) -> Move:
    step = replace(position.steps[event.key], reply=event.text)
    return replace(position, steps={**position.steps, event.key: step}), Invoke(step)


def _chose(playbook: Playbook, position: Position, event: events.Chose) -> Move:
    key, guard, fields = event.key, event.guard, event.fields
    if key != position.at:
        if position.fan is not None:
            return fan_out.chose(playbook, position, event)
        return _change(position, key, reply=None, baseline=None, staged=fields), None
    state = playbook.working[position.at]
    return _follow(playbook, position, state.choices[guard].next, fields, bool(changes_of(state)))


def _asked(playbook: Playbook, position: Position, event: events.Asked) -> Move:
    position = _change(position, event.key, question=event.question, answer=None, reply=None)
    return _set_aside(playbook, position, event.key) or _proceed(playbook, position)


def _set_aside(playbook: Playbook, position: Position, key: StepKey) -> Move | None:
    """A branch or an item that has to wait does so alone."""
    if position.fan is not None:
        return fan_out.park(playbook, position, position.steps[key])
    return (position, None) if position.forked else None


def _failed(playbook: Playbook, position: Position, event: events.Failed) -> Move:
    step, error, fields = position.steps[event.key], event.error, event.fields
    step = replace(step, first_number=step.first_number or step.number)
    serial = position.serial + 1
    number = step.number if event.resumable else serial
    step = replace(step, number=number, attempt=step.attempt + 1)
    if error.is_a(ChangesBreach):  # Each further attempt has its own chance to mend.
        step = replace(step, breach=None)
    position = _put(replace(position, serial=serial), step)
    restart = playbook.working[step.state_id].restart
    if restart and step.attempt <= restart.attempts and step.finished is None:
        return position, Retry(step)
    if position.fan is not None:
        return fan_out.failed(playbook, position, step, event)
    if position.forked:
        if position.error is None and _on_error(playbook, position):
            position = _publish(position, fields)  # The group's `on_error` will read them.
        return replace(position, error=position.error or error), CancelBranches()
    return _recover(playbook, position, error, fields)


def _postponed(playbook: Playbook, position: Position, event: events.Postponed) -> Move:
    step = replace(position.steps[event.key], not_before=event.until)
    return _put(position, step), Invoke(step)


def _due(playbook: Playbook, position: Position, event: events.Due) -> Move:
    step = replace(position.steps[event.key], not_before=None)
    return _put(position, step), Invoke(step)


def _parked(playbook: Playbook, position: Position, event: events.Parked) -> Move:
    return replace(position, phase="sleeping"), None


def _woken(playbook: Playbook, position: Position, event: events.Woken) -> Move:
    return _proceed(playbook, position)


def _timed_out(playbook: Playbook, position: Position, event: events.TimedOut) -> Move:
    state = playbook.states[position.at]
    assert isinstance(state, AskState)
    return _follow(playbook, position, state.on_timeout, {})


def _observed(playbook: Playbook, position: Position, event: events.Observed) -> Move:
    step = replace(position.find(event.key), baseline=event.baseline, disputed=False)
    if event.moved or event.redo:
        step = replace(step, breach=None)
    if event.redo:
        step = replace(step, reply=None)
    return _put(position, step), None


def _disputed(playbook: Playbook, position: Position, event: events.Disputed) -> Move:
    if position.phase == "failed":
        position = replace(position, error=event.error)
    changes = {"baseline": None, "breach": None, "reply": None, "disputed": True}
    return _change(position, event.key, **changes), None


def _breached(playbook: Playbook, position: Position, event: events.Breached) -> Move:
    step = replace(position.steps[event.key], reply=None, breach=event.breach)
    return _put(position, step), Invoke(step)


def _noted(playbook: Playbook, position: Position, event: events.Noted) -> Move:
    step = position.find(event.key)
    tokens = step.tokens if event.tokens is None else event.tokens
    return _put(position, replace(step, notes={**step.notes, **event.notes}, tokens=tokens)), None


def _recalled(playbook: Playbook, position: Position, event: events.Recalled) -> Move:
    return fan_out.recall(position, position.find(event.key)), None


def _continued(playbook: Playbook, position: Position, event: events.Continued) -> Move:
    return _proceed(playbook, position)


def _joined(playbook: Playbook, position: Position, event: events.Joined) -> Move:
    if position.error:
        return _recover(playbook, position, position.error, {})
    group, fan = playbook.states[position.at], position.fan
    assert isinstance(group, PassingState)
    if fan is None or not fan_out.is_decided(playbook, position):
        steps = position.unfinished_steps()
        if any(step.waiting for step in steps):
            return replace(position, phase="waiting"), None
        if any(step.child for step in steps):
            return replace(position, phase="suspended"), None
    if fan is None:
        return _follow(playbook, position, group.next, staged_fields(position))

    assert type(group) is EachState
    results = results_of(position)
    fields = {group.into: results} if group.into else {}
    if not fan_out.has_failed(group, fan):
        return _follow(playbook, position, group.next, fields)
    error = failure_of(position, results)
    return _recover(
        playbook, replace(position, fan=replace(fan, round=fan.round + 1)), error, fields
    )


def _child_parked(playbook: Playbook, position: Position, event: events.ChildParked) -> Move:
    position = _change(position, event.key, child=event.child)
    return _set_aside(playbook, position, event.key) or (replace(position, phase="suspended"), None)


def _child_ended(playbook: Playbook, position: Position, event: events.ChildEnded) -> Move:
    position = _change(position, event.key, child=None)
    if position.phase == "failed":  # A new task or a jump is about to leave the state.
        return position, None
    return replace(position, phase="busy" if position.forked else "calling"), None


def _stopped(playbook: Playbook, position: Position, event: events.Stopped) -> Move:
    return _fail(position, event.error)


_RULES: Mapping[type, Callable[[Playbook, Position, Any], Move]] = {
    events.Start: _start,
    events.Jump: _jump,
    events.Answer: _answer,
    events.Resume: _resume,
    events.Replied: _replied,
    events.Chose: _chose,
    events.Asked: _asked,
    events.Failed: _failed,
    events.Postponed: _postponed,
    events.Due: _due,
    events.Parked: _parked,
    events.Woken: _woken,
    events.TimedOut: _timed_out,
    events.Observed: _observed,
    events.Disputed: _disputed,
    events.Breached: _breached,
    events.Noted: _noted,
    events.Landed: fan_out.landed,
    events.Recalled: _recalled,
    events.Roused: _roused,
    events.Admitted: fan_out.admit,
    events.Continued: _continued,
    events.Joined: _joined,
    events.ChildParked: _child_parked,
    events.ChildEnded: _child_ended,
    events.Stopped: _stopped,
}


def _follow(
    playbook: Playbook,
    position: Position,
    route: Next | None,
    fields: Mapping[str, Json],
    git_agrees: bool = False,
) -> Move:
    assert route is not None
    published = _publish(position, fields) if fields else position
    if git_agrees:  # No baseline is left to hand on.
        published = replace(published, steps={})
    if not isinstance(route, str):
        scope = expression_scope(playbook, published)
        try:
            route = next(
                rule.to
                for rule in route
                if rule.when is None or holds(rule.when, scope, playbook.agent_fields)
            )
        except WorkflowError as error:
            return _fail(position, ErrorInfo.of(error))
    move = _enter(playbook, published, route)
    if isinstance(state := playbook.states[move[0].at], (AskState, FinalState)):
        try:  # Any other state has a step that can fail.
            check_keys(state, published.context)
        except PlaceholderError as error:
            return _fail(position, ErrorInfo.of(error))
    return move


def _recover(
    playbook: Playbook, position: Position, error: ErrorInfo, fields: Mapping[str, Json]
) -> Move:
    if (target := _on_error(playbook, position)) is None:
        return _fail(position, error)
    return _follow(playbook, position, target, {**fields, LAST_ERROR: to_json(error)})


def _on_error(playbook: Playbook, position: Position) -> str | None:
    state = playbook.states[position.at]
    assert isinstance(state, PassingState)
    return None if state.on_error == FAILED else state.on_error


def _enter(
    playbook: Playbook, position: Position, state_id: str, directive: str | None = None
) -> Move:
    context, visits, serial = position.context, position.visits, position.serial
    while True:  # The checks refuse limits that lead round in a circle.
        state = playbook.states[state_id]
        if isinstance(state, FinalState):
            return Position(state_id, "done", {}, context, visits, serial), None
        exhausted = state.max_visits is not None and visits.get(state_id, 0) >= state.max_visits
        if not exhausted or state.on_limit is None or state.on_limit == FAILED:
            break
        state_id = state.on_limit

    if state_id in playbook.counted:
        visits = {**visits, state_id: visits.get(state_id, 0) + 1}

    question = render(state.ask, context) if isinstance(state, AskState) else None
    steps = {}
    for member in () if type(state) is EachState else state.branches or (state_id,):
        serial += 1
        step = Step(member, serial, 1, directive, question)
        if playbook.changes:
            step = replace(step, baseline=_inherited(playbook, position, member))
        steps[step.key] = step
    position = Position(state_id, "busy", steps, context, visits, serial)
    if exhausted:
        limit = VisitLimit(f"{state_id} has had its {state.max_visits} visits (max_visits)")
        return _fail(position, ErrorInfo.of(limit))
    if type(state) is EachState:
        return fan_out.spread(playbook, position, state, directive)
    return _proceed(playbook, position)


def _inherited(playbook: Playbook, position: Position, state_id: str) -> Json:
    """The baseline of work that was left by ``on_error``, a jump or a restart of the task.

    It is handed on from step to step, so that the next one that must commit answers for that work.
    """
    for step in position.steps.values():
        rules = (changes_of(playbook.working[it]) for it in (step.state_id, state_id))
        if step.baseline is None or step.item is not None:  # An item has its own directory.
            continue
        if step.state_id == state_id or "none" not in rules:
            return step.baseline
    return None


def _proceed(playbook: Playbook, position: Position) -> Move:
    """Run whatever is left to do in the current state."""
    phase: Phase
    effect: Effect | None
    if (step := position.steps.get(StepKey(position.at))) is None:
        if type(state := playbook.states[position.at]) is EachState:
            return fan_out.spread(playbook, position, state)
        runnable = tuple(step for step in position.steps.values() if step.runnable)
        phase, effect = "busy", Fork(position.at, () if position.error else runnable)
    elif step.waiting:
        phase, effect = "waiting", None
    else:
        phase = "calling" if playbook.working[position.at].nests else "busy"
        effect = Invoke(step)
    if phase != position.phase:
        position = replace(position, phase=phase)
    return position, effect


def _fail(position: Position, error: ErrorInfo) -> Move:
    return replace(position, phase="failed", error=error), None


def _publish(position: Position, fields: Mapping[str, Json]) -> Position:
    return replace(position, context={**position.context, **fields})


def _change(position: Position, key: StepKey, **changes: Any) -> Position:
    return _put(position, replace(position.find(key), **changes))


def _put(position: Position, step: Step) -> Position:
    if (key := step.key) not in position.steps:
        return fan_out.amend(position, step)
    return replace(position, steps={**position.steps, key: step})
