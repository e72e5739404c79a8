"""A role's player does a state's work."""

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
from playcall.actors.judging import marker
from playcall.machine.position import Step
from playcall.machine.states import PlayerState
from playcall.ports.results import PlayerResult
from playcall.ports.wire import JsonObject


async def call_player(runtime: StepRuntime, step: Step, state: PlayerState) -> None:
    note = await prepare_step(runtime, step, state) if state.changes else ""
    prompt = compose_prompt(runtime, step, state) + note
    if marker.applies(runtime.setup.playbook, state):
        prompt += marker.instruction(state)
    await ask_player(runtime, step, state, prompt, {NOTE: note} if note else {})


async def ask_player(
    runtime: StepRuntime, step: Step, state: PlayerState, prompt: str, traced: JsonObject
) -> None:
    """Call the state's player until it gives some text. ``traced`` goes into the call's events."""
    setup, role = runtime.setup, state.role
    conversations = setup.conversations
    player = conversations.claim(role)
    try:
        # An answer from the Boss and a complaint from Git are for the visit's own conversation.
        if state.conversation == "fresh" and step.answer is None and step.breach is None:
            conversations.update(role, None)
        for tries in (1, 2):
            resume = conversations.select(role)
            finish = step_payload(step, state)
            finish["roleId"] = role
            if conversations.bound:
                finish["playerId"] = player
            finish["resume"] = resume or False
            finish["prompt"] = prompt
            finish |= traced
            trace = runtime.call("player", finish | identities_named(runtime, state), finish)
            async with trace as call_id:
                active = ActiveCall(setup, "player", step, call_id, trace=trace)
                with runtime.cancellable(state.timeout), active:
                    answer = await setup.ports.call_player(role, prompt, resume=resume)
                result = expect(PlayerResult, answer, "call_player")
                if result.resume_token:
                    conversations.update(role, result.resume_token)
                    finish["resumeToken"] = result.resume_token
                elif result.status == "ok":
                    conversations.update(role, None)
                if take_result(runtime, step, result, finish):
                    return
            allow_second_try(role, result, tries)
    finally:
        conversations.release(player)
