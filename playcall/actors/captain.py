"""The host's own agent does a state's work, in view of the Boss."""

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
from playcall.machine.position import Step
from playcall.machine.states import CaptainState
from playcall.ports.results import CaptainResult
from playcall.ports.wire import to_json


async def call_captain(scene: Scene, step: Step, state: CaptainState) -> None:
    note = await prepare_step(scene, step, state) if state.changes else ""
    prompt = compose_prompt(scene, step, state) + note
    for tries in (1, 2):
        finish = place(step, state) | {"prompt": prompt, "visibility": "visible", "resume": False}
        if note:
            finish[NOTE] = note
        if not state.tools:
            finish["allowedTools"] = []
        start = to_json(finish) | identities_named(scene, state)
        async with scene.call("captain", start, finish) as call_id:
            with scene.cancellable(state.timeout), Calling(scene.stage, "captain", step, call_id):
                answer = await scene.stage.ports.call_captain(
                    prompt,
                    visibility="visible",
                    resume=None,
                    allowed_tools=None if state.tools else [],
                )
            result = expect(CaptainResult, answer, "call_captain")
            if take_result(scene, step, result, finish):
                return
        allow_second_try("the Captain", result, tries)
