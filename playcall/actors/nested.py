"""Another playbook does a state's work."""

from playcall.actors.agent import expect
from playcall.actors.context import ActiveCall, StepRuntime
from playcall.machine.events import ChildParked, Chose, Failed
from playcall.machine.inputs import own_task
from playcall.machine.position import ParkedChild, Step
from playcall.machine.states import DONE, CallState
from playcall.machine.template import check_keys
from playcall.ports.errors import PortError, WorkflowError
from playcall.ports.results import PlaybookResult, Settled, Suspended
from playcall.ports.values import ErrorInfo, PendingCall, PlaybookRequest
from playcall.ports.wire import JsonObject, checked_text, detach, to_json


async def call_playbook(runtime: StepRuntime, step: Step, state: CallState) -> None:
    target, text = _resolve(runtime, step.state_id, state)
    ports = runtime.setup.ports
    finish = call_details(step.state_id, target, text)
    async with runtime.call("playbook", finish.copy(), finish) as call_id:
        answer = None
        try:
            with (
                runtime.cancellable(state.timeout),
                ActiveCall(runtime.setup, "playbook", step, call_id),
            ):
                request = PlaybookRequest(call_id, target, text, step.number)
                answer = await ports.call_playbook(request)
        except BaseException:
            if isinstance(answer, Suspended):  # It parked too late, and nobody will wait for it.
                await ports.dismiss_playbook(PendingCall(call_id, target, answer.child_session_id))
            raise
        if isinstance(answer, Suspended):
            child_id = checked_text(answer.child_session_id, "child_session_id")
            if not child_id.strip():
                raise PortError("call_playbook suspended a child whose session id is blank")
            child = ParkedChild(call_id, target, child_id, text, runtime.turn_id)
            runtime.send(ChildParked(step.key, child))
            return
        settled = expect(Settled, answer, "call_playbook")
        result = expect(PlaybookResult, settled.result, "call_playbook")
        if result.playbook_id != target:
            raise PortError(f"call_playbook answered for {result.playbook_id}, not for {target}")
        ending = conclude(step, state, result, step.key not in runtime.setup.playbook.states)
        finish |= to_json(result)
    runtime.send(ending)


def call_details(state_id: str, playbook_id: str, text: str) -> JsonObject:
    return {"stateId": state_id, "playbookId": playbook_id, "text": text}


def conclude(step: Step, state: CallState, result: PlaybookResult, forked: bool) -> Chose | Failed:
    """Return the event that a child's result is to its caller.

    A branch or an item, which is ``forked``, tries again with the same child if that can go on.
    """
    fields = {state.into: detach(result.output, "output")} if state.into else {}
    if result.status == "ok":
        return Chose(step.key, DONE, fields)
    error = WorkflowError(f"{result.playbook_id} ended with the status {result.status}")
    resumable = forked and result.state is not None and result.state.status == "active"
    return Failed(step.key, result.error or ErrorInfo.of(error), fields, resumable)


def _resolve(runtime: StepRuntime, state_id: str, state: CallState) -> tuple[str, str]:
    playbook = runtime.setup.playbook
    check_keys(state, runtime.context)
    target = runtime.render(state.call).strip()
    if not target:
        raise WorkflowError(f"{state_id} calls {state.call}, which is blank")
    if target == playbook.id:
        raise WorkflowError(f"{state_id} calls {target}, but a playbook cannot call itself")
    if state.text is not None:
        text = runtime.render(state.text)
    else:
        text = own_task(playbook, runtime.context) if playbook.input else "start"
    if not text.strip():
        raise WorkflowError(f"{state_id} has only blank text to give to {target}")
    return target, text
