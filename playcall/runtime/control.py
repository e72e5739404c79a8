"""The result, the view and the offered actions of a session between boundaries."""

import time

from playcall.machine.events import BossEvent, Jump, Resume, Start, TimedOut, Woken, name_of
from playcall.machine.inputs import own_task
from playcall.machine.playbook import Playbook
from playcall.machine.position import (
    Position,
    descriptor,
    due_time,
    parked_calls,
    pending_child,
    pending_questions,
)
from playcall.machine.states import FinalState
from playcall.machine.template import render_value
from playcall.ports.errors import Interrupted
from playcall.ports.values import Action, RunResult, StateDescriptor, View
from playcall.ports.wire import to_json
from playcall.runtime.engine import Engine


def result_of(playbook: Playbook, position: Position) -> RunResult:
    """The result that a position at rest stands for."""
    state = StateDescriptor.from_json(descriptor(position))
    if child := pending_child(position):
        return RunResult("suspended", state, pending_call=child.call)
    if position.phase == "failed":
        return RunResult("failed", state, position.error)
    if not isinstance(final := playbook.states.get(position.at), FinalState):
        return RunResult("quiescent", state)
    return RunResult(
        "terminal",
        state,
        success=final.final == "success",
        output=to_json(render_value(final.output, position.context)),
        state_description=final.description,
    )


def view_of(engine: Engine) -> View:
    playbook, position = engine.setup.playbook, engine.position
    state, context = playbook.states.get(position.at), position.context
    failed = position.phase == "failed"
    visible = {name: context[name] for name in playbook.visible if name in context}
    stopped_calls = tuple(
        engine.setup.identity.child_id(step.number)
        for step in position.unfinished_steps()
        if playbook.working[step.state_id].nests and step.runnable and step.finished is None
    )
    pending_calls = {str(step.key): child.call for step, child in parked_calls(position)}
    return View(
        StateDescriptor.from_json(descriptor(position)),
        tuple(pending_questions(playbook, position)),
        tuple(offers(engine)),
        state.description if state else None,
        to_json(visible) if playbook.visible else None,
        position.error if failed else None,
        stopped_calls or None,
        pending_calls or None,
        due_time(playbook, position),
    )


def offers(engine: Engine) -> dict[Action, BossEvent]:
    """Each action that can be applied now, with the event that it sends."""
    playbook, position = engine.setup.playbook, engine.position
    if position.phase in ("done", "suspended"):
        return {}
    found: dict[Action, BossEvent] = {}
    if position.phase == "failed":
        # Recovery must never depend on whether the author wrote a description.
        label = f"Resume: {playbook.states[position.at].description or position.at}"
        resume = Action(f"resume:{position.at}", label, _repeats(playbook, position))
        found[resume] = Resume(position.at)
        if entry := _entry(engine):
            target = entry.state_id if isinstance(entry, Jump) else playbook.start
            if about := playbook.states[target].description:
                found[Action(f"retry:{name_of(entry)}", f"Start over: {about}")] = entry
    elif position.phase == "sleeping":
        found[Action(f"timer:{position.at}", "Go on with the wait")] = Woken(position.step.key)
    elif is_overdue(playbook, position, time.time()):
        found[Action(f"timer:{position.at}", "Go on with no answer")] = TimedOut(position.step.key)
    for target, about in open_jumps(playbook, position).items():
        found[Action(f"jump:{target}", f"Jump to: {about}")] = Jump(target)
    return found


def is_overdue(playbook: Playbook, position: Position, now: float) -> bool:
    return (due := due_time(playbook, position)) is not None and due <= now


def open_jumps(playbook: Playbook, position: Position) -> dict[str, str]:
    """The label of each jump target that has one, and has the context that it needs."""
    return {
        target: label
        for target in playbook.jumps
        if (label := playbook.states[target].description)
        and playbook.needs(target) <= position.context.keys()
    }


def _entry(engine: Engine) -> Start | Jump | None:
    if not engine.setup.playbook.input:
        return engine.last_entry
    text = own_task(engine.setup.playbook, engine.position.context)
    return Start(text) if text.strip() else None


def _repeats(playbook: Playbook, position: Position) -> tuple[str, ...] | None:
    crashed = position.error is not None and position.error.is_a(Interrupted)
    cut_short = tuple(
        step.key
        for step in position.unfinished_steps()
        if step.disputed
        or (
            crashed
            and step.key in position.steps
            and step.finished is None
            and step.runnable
            and step.reply is None
            and step.not_before is None
            and not playbook.working[step.state_id].repeatable
        )
    )
    return cut_short or None
