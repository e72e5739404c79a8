"""A shell command does a state's work, and its exit status picks the outcome."""

import hashlib
import json

import msgspec

from playcall.actors.agent import expect, identities_named, step_payload
from playcall.actors.context import ActiveCall, StepRuntime
from playcall.files.faults import describe
from playcall.machine.events import Chose, Failed
from playcall.machine.position import Step
from playcall.machine.states import EXIT_STATUS, ScriptState
from playcall.machine.template import check_keys
from playcall.ports.errors import UnpassableValue, WorkflowError
from playcall.ports.ports import SCRIPT_TOPIC
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import Json, JsonObject, checked_text, detach
from playcall.supervision.output import watching_output
from playcall.supervision.process.marks import owned_by


async def run_script(runtime: StepRuntime, step: Step, state: ScriptState) -> None:
    with runtime.deferring_abort():
        await _run(runtime, step, state)


async def _run(runtime: StepRuntime, step: Step, state: ScriptState) -> None:
    state_id, setup = step.state_id, runtime.setup
    with watching_output() as printed, owned_by(script_key(setup.playbook.id, step.key)):
        try:
            request = _request(runtime, step, state)
            digest = digest_of(request)
            with runtime.cancellable(state.timeout), ActiveCall(setup, "script", step):
                answer = await setup.run_script(request)
        except WorkflowError as error:
            # Each field is written, so that `on_error` never finds an earlier script's results.
            runtime.send(Failed(step.key, _with_advice(error), _fields(state, None, printed.text)))
            return
    result = expect(ScriptResult, answer, "run_script")
    status = result.exit_status

    script = {"stateId": state_id, "digest": digest, **identities_named(runtime, state)}
    await runtime.emit_status(f"Executed script for {step.key} (exit {status}).", script=script)
    runtime.check()
    await runtime.emit_telemetry(SCRIPT_TOPIC, step_payload(step, state) | {EXIT_STATUS: status})
    runtime.check()

    fields = _fields(state, status, result.output)
    passed, *others = state.choices
    fault = f"exited with status {status}" if status and not others else None
    if state.capture_json:
        stdout = result.output if result.stdout is None else result.stdout
        try:
            fields[state.capture_json] = _as_json(stdout)
        except (ValueError, RecursionError) as error:
            if not status:  # One that failed may well have had no JSON to give.
                fault = f"printed {describe(stdout.strip() or None)} for capture_json: {error}"
    if fault:
        failure = WorkflowError(f"the script of {step.key} {fault}")
        runtime.send(Failed(step.key, ErrorInfo.of(failure), fields))
    else:
        runtime.send(Chose(step.key, others[0] if status else passed, fields))


def _request(runtime: StepRuntime, step: Step, state: ScriptState) -> ScriptRequest:
    check_keys(state, runtime.context)
    env = {name: runtime.render(template) for name, template in state.env.items()}
    stdin = None if state.stdin is None else runtime.render(state.stdin)
    cwd, key = runtime.setup.cwd, runtime.setup.step_key(step)
    return ScriptRequest(step.state_id, state.run, cwd, env, stdin, bool(state.capture_json), key)


def _fields(state: ScriptState, status: int | None, output: str) -> JsonObject:
    fields: JsonObject = {EXIT_STATUS: status}
    if state.capture:
        fields[state.capture] = checked_text(output, "a script's output").rstrip("\r\n")
    if state.capture_json:
        fields[state.capture_json] = None
    return fields


def _as_json(stdout: str) -> Json:
    text = checked_text(stdout, "it").removeprefix("\N{BYTE ORDER MARK}")
    try:
        return detach(msgspec.json.decode(text), "it")
    except msgspec.DecodeError as error:
        raise ValueError(f"it is not one JSON value ({error})") from None


def _with_advice(error: WorkflowError) -> ErrorInfo:
    if isinstance(error, UnpassableValue):
        error = UnpassableValue(f"{error}; `stdin` takes any text, of any size")
    return ErrorInfo.of(error)


def script_key(playbook_id: str, state_id: str) -> str:
    """The key that marks the processes of one script state, in any session."""
    return f"script {playbook_id} {state_id}"


def digest_of(request: ScriptRequest) -> str:
    """What a trace keeps of a command, its ``env`` and its ``stdin``, which may hold secrets."""
    stdin = [] if request.stdin is None else [request.stdin]
    text = json.dumps([request.command, request.env, *stdin], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
