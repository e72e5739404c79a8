"""A shell command does a state's work, and its exit status picks the outcome."""

from playcall.actors.agent import expect, place
from playcall.actors.scene import Scene
from playcall.machine.events import Chose, Failed
from playcall.machine.position import Step
from playcall.machine.states import EXIT_STATUS, ScriptState
from playcall.ports.errors import WorkflowError
from playcall.ports.ports import SCRIPT_TOPIC
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import JsonObject, checked_text


async def run_script(scene: Scene, step: Step, state: ScriptState) -> None:
    state_id = step.state_id
    env = {name: scene.render(template) for name, template in state.env.items()}
    with scene.cancellable(state.timeout):
        answer = await scene.stage.run_script(
            ScriptRequest(state_id, state.run, scene.stage.cwd, env)
        )
    result = expect(ScriptResult, answer, "run_script")
    status = result.exit_status

    await scene.emit_status(f"Executed script for {state_id} (exit {status}).")
    scene.check()
    await scene.emit_telemetry(SCRIPT_TOPIC, place(step, state) | {EXIT_STATUS: status})
    scene.check()

    fields: JsonObject = {EXIT_STATUS: status}
    if state.capture:
        fields[state.capture] = checked_text(result.output, "a script's output")
    passed, *others = state.choices
    if status == 0 or others:
        scene.send(Chose(state_id, others[0] if status else passed, fields))
    else:
        error = WorkflowError(f"the script of {state_id} exited with status {status}")
        scene.send(Failed(state_id, ErrorInfo.of(error), fields))
