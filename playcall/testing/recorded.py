"""What a trace recorded of a step's work, in the form in which the step takes it now."""

import msgspec
from msgspec.structs import replace

from playcall.actors.function import read_answer
from playcall.machine.events import Chose, Event, Failed
from playcall.machine.position import (
    Step,
)
from playcall.machine.states import EXIT_STATUS, FunctionState, ScriptState
from playcall.ports.errors import (
    ChangesBreach,
    WorkflowError,
)
from playcall.ports.results import (
    CaptainResult,
    PlaybookResult,
    PlayerResult,
    Settled,
)
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import JsonObject
from playcall.testing.divergence import Divergence
from playcall.trace.reader import TracedCall


class Unfinished(Exception):
    """The step has reached a call whose end the trace has not told yet."""


def script_fields(state: ScriptState, recorded: Event) -> JsonObject:
    """The fields that a script wrote, under the names that its state has for them now."""
    fields = dict(getattr(recorded, "fields", {}))
    kept = {EXIT_STATUS, state.capture, state.capture_json}
    renamed = [value for name, value in fields.items() if name not in kept]
    if state.capture and len(renamed) == 1 and isinstance(renamed[0], str):
        fields.setdefault(state.capture, renamed[0])
    return {name: value for name, value in fields.items() if name in kept}


def as_returned(step: Step, state: FunctionState, recorded: Event) -> Event:
    """A function is not called again: what it returned is read as its state now asks."""
    if not isinstance(recorded, Chose):
        return recorded
    try:
        return read_answer(step, state, {"guard": recorded.guard, **recorded.fields})
    except WorkflowError as error:
        raise Divergence(step.key, "route", "the outcome", recorded.guard, str(error)) from None


def as_git_found(event: Chose, recorded: Event, commits: str | None) -> Event:
    if isinstance(recorded, Failed) and recorded.error.is_a(ChangesBreach):
        return recorded
    if isinstance(recorded, Chose) and commits and commits in recorded.fields:
        return replace(event, fields={**event.fields, commits: recorded.fields[commits]})
    return event


def port_result(call: TracedCall) -> object:
    """What the port gave for a recorded call."""
    details = call.details
    if (status := details.get("status")) is None:
        raise Unfinished
    if call.kind == "playbook" and "childSessionId" in details:
        ids = details["playbookId"], details["childSessionId"]
        error = msgspec.convert(details.get("error"), ErrorInfo | None)
        return Settled(PlaybookResult(status, *ids, None, details.get("output"), error))
    if status != "ok":
        raise WorkflowError(status)
    if call.kind == "judge":
        return details["reply"]
    result = PlayerResult if call.kind == "player" else CaptainResult
    return result("ok", details.get("finalText"))
