"""A role's player does a state's work."""

from playcall.actors.agent import (
    allow_second_try,
    compose_prompt,
    expect,
    identities_named,
    place,
    take_result,
)
from playcall.actors.calling import Calling
from playcall.actors.changes import NOTE, prepare_step
from playcall.actors.context import Scene
from playcall.actors.judging import marker
from playcall.machine.position import Step
from playcall.machine.states import PlayerState
from playcall.ports.results import PlayerResult


async def call_player(scene: Scene, step: Step, state: PlayerState) -> None:
    stage, role = scene.stage, state.role
    conversations = stage.conversations
    note = await prepare_step(scene, step, state) if state.changes else ""
    prompt = compose_prompt(scene, step, state) + note
    if marker.applies(stage.playbook, state):
        prompt += marker.instruction(state)

    player = conversations.claim(role)
    tries = 0
    try:
        while True:
            tries += 1
            resume = conversations.select(role)
            finish = place(step, state)
            finish["roleId"] = role
            if conversations.bound:
                finish["playerId"] = player
            finish["resume"] = resume or False
            finish["prompt"] = prompt
            if note:
                finish[NOTE] = note
            start = finish | identities_named(scene, state)
            async with scene.call("player", start, finish) as call_id:
                with scene.cancellable(state.timeout), Calling(stage, "player", step, call_id):
                    answer = await stage.ports.call_player(role, prompt, resume=resume)
                result = expect(PlayerResult, answer, "call_player")
                if result.resume_token:
                    conversations.update(role, result.resume_token)
                    finish["resumeToken"] = result.resume_token
                elif result.status == "ok":
                    conversations.update(role, None)
                if take_result(scene, step, result, finish):
                    return
            allow_second_try(role, result, tries)
    finally:
        conversations.release(player)
