"""A Python function does a state's work, and what it returns picks the outcome."""

from collections.abc import Mapping

from playcall.actors.context import ActiveCall, StepRuntime
from playcall.actors.judging.verdict import field_value
from playcall.files import did_you_mean
from playcall.files.faults import describe
from playcall.machine.events import Chose
from playcall.machine.position import Step
from playcall.machine.states import FunctionState
from playcall.ports.errors import WorkflowError
from playcall.ports.wire import JsonObject, to_json
from playcall.supervision.functions import call_function, describe_failure, find_function
from playcall.supervision.shield import is_cancellation
from playcall.supervision.signals import is_from_signal


async def run_function(runtime: StepRuntime, step: Step, state: FunctionState) -> None:
    function = find_function(state.function, runtime.setup.functions or {})
    traced = {"stateId": step.state_id, "name": state.function}
    await runtime.emit_status(f"Calling {state.function} for {step.key}.", function=traced)
    with (
        runtime.deferring_abort(),
        runtime.cancellable(state.timeout),
        ActiveCall(runtime.setup, "function", step),
    ):
        try:
            answer = await call_function(function, to_json(runtime.context))
        except BaseException as error:  # The process may have other runs.
            if is_interruption(error):
                raise
            raise WorkflowError(f"{state.function} raised {describe_failure(error)}") from error
    runtime.send(read_answer(step, state, answer))


def is_interruption(error: BaseException) -> bool:
    """Whether it came from outside a user's function: the engine's cancellation, or a signal.

    A ``CancelledError`` is the function's own. It gets one by awaiting a task that was cancelled.
    """
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_interruption, error.exceptions))
    return is_cancellation(error) or is_from_signal(error)


def read_answer(step: Step, state: FunctionState, answer: object) -> Chose:
    """Return the event for what a function returned, or raise ``WorkflowError``."""
    try:
        return Chose(step.key, *_outcome(state, answer))
    except ValueError as error:
        raise WorkflowError(f"in what {state.function} returned, {error}") from None


def _outcome(state: FunctionState, answer: object) -> tuple[str, JsonObject]:
    if answer is not None and not isinstance(answer, str | Mapping):
        raise ValueError(f"there is a {type(answer).__name__}, not an outcome's name or a dict")
    values = dict(answer) if isinstance(answer, Mapping) else {"guard": answer}
    if (guard := values.pop("guard", None)) is None and len(state.choices) == 1:
        (guard,) = state.choices
    if not isinstance(guard, str) or guard not in state.choices:
        raise ValueError(f"the outcome is {describe(guard)}, not one of {', '.join(state.choices)}")
    kinds = state.choices[guard].fields
    for name in values.keys() - kinds.keys():
        hint = did_you_mean(str(name), kinds) or "list it under that outcome's `fields`"
        raise ValueError(f"{name!r} is no field of the outcome {guard} ({hint})")
    if missing := [name for name in kinds if name not in values]:
        raise ValueError(f"the outcome {guard} lacks {', '.join(missing)}")
    fields = {name: field_value(values[name], kind, name) for name, kind in kinds.items()}
    return str.__str__(guard), fields  # An enum's member is a string too.
