"""What a player's and the Captain's steps have in common."""

from typing import TypeVar

from playcall.actors.context import StepRuntime
from playcall.machine.events import Replied
from playcall.machine.position import Step
from playcall.machine.prompts import names_in, render_prompt
from playcall.machine.states import IDENTITY, AgentState, BaseState, WorkingState
from playcall.machine.template import check_keys
from playcall.ports.errors import PortError, WorkflowError
from playcall.ports.results import CaptainResult, PlayerResult
from playcall.ports.wire import JsonObject

T = TypeVar("T")


def compose_prompt(runtime: StepRuntime, step: Step, state: AgentState) -> str:
    check_keys(state, runtime.context)
    prompt = render_prompt(state, runtime.context, runtime.setup.identities)
    if step.answer is not None:
        prompt = (
            "Continue the task below. You asked the Boss a question, and here is the reply.\n"
            f"Question: {step.question}\nReply: {step.answer}\n\n{prompt}"
        )
    if step.directive is not None:
        prompt = f"The Boss sent the work to this step, saying: {step.directive}\n\n{prompt}"
    return prompt


def step_payload(step: Step, state: BaseState) -> JsonObject:
    """The members of a payload that say where in the playbook it comes from."""
    if state.source_item is None:
        return {"stateId": step.state_id}
    return {"stateId": step.state_id, "sourceItem": state.source_item}


def identities_named(runtime: StepRuntime, state: WorkingState) -> JsonObject:
    """The payload member that lets a replay fill the state's ``identity`` placeholders."""
    if (roles := state.memo.get(IDENTITY)) is None:
        names = (name for _, text in state.templates for name in names_in(text))
        roles = state.memo[IDENTITY] = [name[1] for name in names if name[0] == IDENTITY]
    return {"identities": {role: runtime.setup.identities[role] for role in roles}} if roles else {}


def expect(kind: type[T], answer: object, port: str) -> T:
    if not isinstance(answer, kind):
        raise PortError(f"{port} must return a {kind.__name__}, not {type(answer).__name__}")
    return answer


def take_result(
    runtime: StepRuntime, step: Step, result: PlayerResult | CaptainResult, finish: JsonObject
) -> bool:
    """Put a result into its call's finish, and give the machine its text if it has any.

    This happens before the finish is delivered, so no abort or crash from then on loses the work.
    """
    finish["status"] = result.status
    if result.error is not None:
        finish["error"] = {"name": WorkflowError.__name__, "message": result.error}
    if (text := result.final_text) is not None:
        finish["finalText"] = text
    if result.status != "ok" or not text or text.isspace():
        return False
    if step.finished is None:  # The reply to a mend is not judged.
        runtime.send(Replied(step.key, text))
    return True


def allow_second_try(who: str, result: PlayerResult | CaptainResult, tries: int) -> None:
    """After a call that gave no text, fail the step unless this was its first empty reply."""
    if result.status != "ok":
        raise WorkflowError(result.error or f"{who} ended with the status {result.status}")
    if tries > 1:
        raise WorkflowError(f"{who} gave an empty reply twice")
