"""The host's own agent does a state's work, in view of the Boss."""

from playcall.actors.agent import (
    allow_second_try,
    compose_prompt,
    expect,
    identities_named,
    step_payload,
    take_result,
)
from playcall.actors.changes import NOTE, prepare_step
from playcall.actors.context import ActiveCall, StepRuntime
from playcall.machine.position import Step
from playcall.machine.states import CaptainState
from playcall.ports.results import CaptainResult
from playcall.ports.wire import to_json


async def call_captain(runtime: StepRuntime, step: Step, state: CaptainState) -> None:
    setup = runtime.setup
    note = await prepare_step(runtime, step, state) if state.changes else ""
    prompt = compose_prompt(runtime, step, state) + note
    for tries in (1, 2):
        finish = step_payload(step, state)
        finish |= {"prompt": prompt, "visibility": "visible", "resume": False}
        if note:
            finish[NOTE] = note
        if not state.tools:
            finish["allowedTools"] = []
        start = to_json(finish) | identities_named(runtime, state)
        async with (trace := runtime.call("captain", start, finish)) as call_id:
            active = ActiveCall(setup, "captain", step, call_id, trace=trace)
            with runtime.cancellable(state.timeout), active:
                answer = await setup.ports.call_captain(
                    prompt,
                    visibility="visible",
                    resume=None,
                    allowed_tools=None if state.tools else [],
                )
            result = expect(CaptainResult, answer, "call_captain")
            if take_result(runtime, step, result, finish):
                return
        allow_second_try("the Captain", result, tries)
