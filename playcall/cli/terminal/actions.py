"""What agents did, as lines for a terminal."""

from collections.abc import Iterator

from playcall._wording import counted
from playcall.cli.terminal.output import one_line
from playcall.host import Action, Explanation

LATEST = 40

_MARKS = {"command": "$", "file_change": "±", "tool_call": "·", "notice": "!"}


def latest_actions(session: Explanation) -> Iterator[str]:
    """The session's last actions, under a heading for each call."""
    calls = [call for call in session.calls if call.number in session.actions]
    shown = [(call, it) for call in calls for it in session.actions[call.number]][-LATEST:]
    if earlier := sum(actions[-1].number for actions in session.actions.values()) - len(shown):
        yield f"… {counted(earlier, 'earlier action')}; --html and --json have all that are kept"
    heading = None
    for call, action in shown:
        if heading != call.number:
            heading = call.number
            yield f"Call {call.number}, {call.player_id}:"
        yield f"  {_line(action)}"


def _line(action: Action) -> str:
    subject = one_line(action.subject, 200)
    if action.kind == "approval":
        verb = "allowed" if action.status == "accept" else "denied"
        return f"{verb} {subject} ({one_line(action.detail or '', 400)})"
    return f"{_MARKS[action.kind]} {subject}  {action.trouble}".rstrip()
