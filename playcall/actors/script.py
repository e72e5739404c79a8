"""A shell command does a state's work, and its exit status picks the outcome."""

import hashlib
import json

from playcall.actors.agent import expect, identities_named, place
from playcall.actors.calling import Calling
from playcall.actors.scene import Scene
from playcall.machine.events import Chose, Failed
from playcall.machine.position import Step
from playcall.machine.states import EXIT_STATUS, ScriptState
from playcall.ports.errors import WorkflowError
from playcall.ports.ports import SCRIPT_TOPIC
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import JsonObject, checked_text
from playcall.supervision.marks import owned_by


async def run_script(scene: Scene, step: Step, state: ScriptState) -> None:
    state_id = step.state_id
    env = {name: scene.render(template) for name, template in state.env.items()}
    request = ScriptRequest(state_id, state.run, scene.stage.cwd, env)
    digest = digest_of(request)
    owner = owned_by(script_key(scene.stage.playbook.id, state_id))
    with owner, scene.cancellable(state.timeout), Calling(scene.stage, "script", step):
        answer = await scene.stage.run_script(request)
    result = expect(ScriptResult, answer, "run_script")
    status = result.exit_status

    script = {"stateId": state_id, "digest": digest, **identities_named(scene, state)}
    await scene.emit_status(f"Executed script for {state_id} (exit {status}).", script=script)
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


def script_key(playbook_id: str, state_id: str) -> str:
    """What marks the processes of one script state, in whichever session."""
    return f"script {playbook_id} {state_id}"


def digest_of(request: ScriptRequest) -> str:
    """What a trace keeps of a command and its ``env``, either of which may hold a secret."""
    text = json.dumps([request.command, request.env], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
