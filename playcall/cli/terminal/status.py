"""A session's status and last actions in words, with the commands that take it further."""

import json
import time
from collections.abc import Iterator, Sequence

from playcall._wording import counted
from playcall.cli.terminal import output
from playcall.cli.terminal.output import command_line
from playcall.host import Action, CallRecord, Explanation, Plan, Report
from playcall.host.run import choices_for
from playcall.machine.states import PlayerState
from playcall.ports.errors import ItemsFailed
from playcall.ports.values import PendingQuestion
from playcall.ports.wire import Json

_ACTIONS_SHOWN = 40
_QUESTIONS_SHOWN = 10
_CONVERSATION_FAILURES = ("context_too_long", "conversation_lost")


def exit_code(report: Report) -> int:
    codes = {"succeeded": output.OK, "waiting": output.WAITING, "sleeping": output.WAITING}
    return codes.get(report.status, output.FAILED)


def describe(report: Report, plan: Plan, flags: Sequence[object] = ()) -> str:
    """``flags`` go on the end of each command that is suggested."""
    return "\n".join(_lines(report, plan, flags))


def place(report: Report) -> str:
    return " > ".join(f"{it.playbook_id}.{it.state_id}" for it in report.stack)


def asking(question: PendingQuestion) -> str:
    asker = question.asker.role_id or question.question_id
    if question.asker.role_id and "[" in question.question_id:
        asker += f" in {question.question_id}"
    return f"? {asker} asks:\n{_indented(question.question)}"


def _lines(report: Report, plan: Plan, flags: Sequence[object]) -> Iterator[str]:
    match report.status:
        case "succeeded" | "ended":
            assert report.result is not None
            mark, ending = ("✓", "Done.") if report.result.success else ("✗", "Ended in failure.")
            yield f"{mark} {report.result.state_description or ending}"
            yield from _output(report.result.output)
        case "waiting":
            yield from questions(report, plan, flags)
        case "sleeping":
            yield f"It sleeps in {place(report)} until {_local_time(report.due or 0)}."
            yield "A worker takes it then. Or wait for it here with:"
            yield f"  {command_line('resume', report.session_id, *flags)}"
        case "failed" | "aborted" | "interrupted":
            where = f" in {place(report)}" if report.stack else ""
            why = f": {report.error.message}" if report.error else "."
            yield f"✗ {'Stopped' if _limited(report) else report.status.capitalize()}{where}{why}"
            yield from _how_to_resume(report, plan, flags)
        case "queued":
            yield "The session waits for a worker. Or run it here with:"
            yield f"  {command_line('resume', report.session_id, *flags)}"
        case "running":
            yield from questions(report, plan, flags)
            yield "The session is running. Follow it with:"
            yield f"  {command_line('watch', report.session_id)}"
        case status:
            yield f"The session is {status}."


def questions(report: Report, plan: Plan, flags: Sequence[object] = ()) -> Iterator[str]:
    must_name = len(report.pending_questions) > 1 or report.status == "running"
    for question in report.pending_questions[:_QUESTIONS_SHOWN]:
        yield asking(question)
        if question.due is not None:
            yield f"It times out at {_local_time(question.due)}."
        named = ("--question", question.question_id) if must_name else ()
        choices = choices_for(report, plan, question)
        yield from how_to_reply(report.session_id, choices, *named, *flags)
    if more := len(report.pending_questions[_QUESTIONS_SHOWN:]):
        yield f"… and {counted(more, 'more question')}; `show --json` lists them all"


def _local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def how_to_reply(session_id: str, answers: Sequence[str], *flags: object) -> Iterator[str]:
    yield "Answer with one of:" if len(answers) > 1 else "Answer with:"
    for answer in answers if len(answers) > 1 else ["YOUR ANSWER"]:
        yield f"  {command_line('reply', session_id, answer, *flags)}"


def _how_to_resume(report: Report, plan: Plan, flags: Sequence[object]) -> Iterator[str]:
    if _would_fail_again(report, plan):
        yield "That step would fail the same way again. Change the playbook, and then go on with:"
        flags = ("--reload", *flags)
    elif report.repeats:
        cut_short = ", ".join(report.repeats)
        yield f"{cut_short} may have had effects. Look at {plan.cwd}, then run it again with:"
        flags = ("--retry", *flags)
    elif report.cause == "spend_cap":
        yield "Continue under a higher cap, such as:"
        flags = ("--max-usd", max(1, round(2 * report.spend.usd)), *flags)
    elif report.cause == "spend_unknown":
        yield "Continue without a cap:"
        flags = ("--max-usd", "inf", *flags)
    elif report.cause == "condition":
        yield "If the condition is at fault, change the playbook and add --reload below."
        yield "If the script's output is, run the script again with:"
    elif (call := report.failed_call) and call.cause in _CONVERSATION_FAILURES:
        advice, more = _leave_conversation(call, plan)
        yield advice
        flags = (*more, *flags)
    elif report.error and report.error.is_a(ItemsFailed):
        yield "Run again only the items that did not succeed (add --reload if you edit anything):"
    elif report.status == "failed" and _an_agent_may_have_failed(report, plan):
        yield "Try that step again (add --reload if you have changed the config or the playbook):"
    else:
        yield "Continue with:"
    yield f"  {command_line('resume', report.session_id, *flags)}"


def _leave_conversation(call: CallRecord, plan: Plan) -> tuple[str, tuple[str, ...]]:
    if call.resumed:
        return "That conversation cannot go on. Run the step in a new one:", ("--fresh",)
    advice = "That did not fit even a new conversation. Name an AGENT with a larger context:"
    state = plan.entries[call.playbook_id or ""].playbook.working.get(call.state_id or "")
    if call.kind == "player" and isinstance(state, PlayerState):
        return advice, ("--fresh", "--player", f"{state.role}=AGENT")
    return advice, ("--captain", "AGENT")


def _would_fail_again(report: Report, plan: Plan) -> bool:
    """A resume has the same context, and the same reply. Only a script gives its values anew."""
    if report.cause == "condition":
        return not _stopped_in_script(report, plan)
    return report.cause == "bad_value"


def _stopped_in_script(report: Report, plan: Plan) -> bool:
    leaf = report.stack[-1]
    state = plan.entries[leaf.playbook_id].playbook.states.get(leaf.state_id or "")
    return state is not None and state.runs_script


def _an_agent_may_have_failed(report: Report, plan: Plan) -> bool:
    return bool(plan.players) and not _stopped_in_script(report, plan) and not _limited(report)


def _limited(report: Report) -> bool:
    return report.cause in ("spend_cap", "spend_unknown", "rate_limit", "visit_limit")


def _output(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            text = _text(member)
            yield f"{key}:\n{_indented(text)}" if "\n" in text else f"{key}: {text}"
    elif value is not None:
        yield _text(value)


def _text(value: Json) -> str:
    return value.rstrip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _indented(text: str) -> str:
    """The bar keeps an agent's words from passing for ours, such as a command to paste."""
    return "\n".join(f"  │ {line}" for line in output.plain(text).strip().split("\n"))


def latest_actions(session: Explanation) -> Iterator[str]:
    """The session's last actions, under a heading for each call."""
    calls = [call for call in session.calls if call.number in session.actions]
    shown = [(call, it) for call in calls for it in session.actions[call.number]][-_ACTIONS_SHOWN:]
    if earlier := sum(actions[-1].number for actions in session.actions.values()) - len(shown):
        yield f"… {counted(earlier, 'earlier action')}; --html and --json have all that are kept"
    heading = None
    for call, action in shown:
        if heading != call.number:
            heading = call.number
            yield f"Call {call.number}, {call.player_id}:"
        yield f"  {_action_line(action)}"


def _action_line(action: Action) -> str:
    subject = output.one_line(action.subject, 200)
    if action.kind == "approval":
        verb = "allowed" if action.status == "accept" else "denied"
        return f"{verb} {subject} ({output.one_line(action.detail or '', 400)})"
    return f"{output.MARKS[action.kind]} {subject}  {action.trouble}".rstrip()
