"""Reading a tree of playbooks as one status."""

from collections.abc import Sequence
from typing import Any

import attrs

from playcall.host.report import CallRecord, Report, Status
from playcall.host.running.context import RunContext
from playcall.host.running.limits import RateLimitWaits, step_key
from playcall.host.running.meter import Meter
from playcall.host.running.tree import Frame
from playcall.ports.errors import Aborted, Interrupted
from playcall.ports.values import PendingQuestion


def report_with(context: RunContext, status: Status, **details: Any) -> Report:
    return Report(
        session_id=context.records.session_id,
        status=status,
        declined=tuple(context.approvals.declined),
        spend=context.meter.spend,
        max_usd=context.meter.cap,
        **details,
    )


def report_on(root: Frame, context: RunContext) -> Report:
    stack, active = root.stack(), root.active()
    errors = [error for frame in stack if (error := frame.result.error)]
    repeats = tuple(_repeats(root.frames(), context.waits))
    status: Status
    if root.result.outcome == "terminal":
        status = "succeeded" if root.result.success else "ended"
    elif active.dismissed:
        status = "interrupted"
    elif active.view.pending_questions:
        status = "waiting"
    elif active.view.due is not None:
        status = "sleeping"
    elif repeats or not errors or errors[-1].is_a(Interrupted):
        status = "interrupted"
    else:
        status = "aborted" if errors[-1].is_a(Aborted, KeyboardInterrupt) else "failed"
    timed = root.next_timer() if status in ("waiting", "sleeping") else None
    return report_with(
        context,
        status,
        result=root.result,
        stack=tuple(frame.place for frame in stack),
        pending_questions=_questions(root) if status == "waiting" else (),
        due=timed.view.due if timed else None,
        error=errors[-1] if errors else None,
        failed_call=_failed_call(stack[-1], context.meter) if status == "failed" else None,
        repeats=repeats,
    )


def _questions(root: Frame) -> tuple[PendingQuestion, ...]:
    asked = root.questions().items()
    return tuple(attrs.evolve(question, question_id=name) for name, (_, question) in asked)


def _failed_call(frame: Frame, meter: Meter) -> CallRecord | None:
    """The latest call of the state that stopped, or of one of its branches, if that call failed."""
    state_id = frame.place.state_id or ""
    state = frame.entry.playbook.states.get(state_id)
    names = state.branches if state and state.branches else (state_id,)
    latest = {
        call.state_id: call
        for call in meter.calls.values()
        if call.session_id == frame.identity.session_id and call.state_id in names
    }
    return next((call for call in latest.values() if call.status == "error"), None)


def _repeats(frames: Sequence[Frame], waits: RateLimitWaits) -> list[str]:
    return [
        "/".join((*frame.address, f"{frame.identity.playbook_id}.{state_id}"))
        for frame in frames
        if (resume := frame.resume_action)
        for state_id in resume.repeats or ()
        if step_key(frame.identity.session_id, state_id) not in waits
    ]
