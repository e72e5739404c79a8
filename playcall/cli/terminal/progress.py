"""What a person is told while a session works."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

import trio

from playcall._wording import duration
from playcall.actors.judging import marker
from playcall.agents.contract import ApprovalRequest, Decision, Item, Reply, Usage
from playcall.agents.cost import Spend
from playcall.cli.terminal.approval import ask_permission, in_foreground
from playcall.cli.terminal.output import MARKS, STDERR, one_line, plain, short_id
from playcall.cli.terminal.screen import Activity, Part, Screen
from playcall.cli.trace_file import TraceFile
from playcall.host import AgentCall, Notifications, Observer, Plan, Report, Run, Settings
from playcall.host.planning.config import Notice
from playcall.ports.ports import TRACE_TOPIC
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.wire import JsonObject
from playcall.supervision.output import OutputTail, watched_output

REPLY_LINES = 6
OUTPUT_LINES = 12

_VERBATIM = ("command", "approval")


class Progress(Observer):
    """The observer that prints a heading for each step, what was done in it, and its outcome."""

    def __init__(self, notifications: Notifications) -> None:
        self.screen = _open_screen()
        self.plan: Plan | None = None
        self.has_worked = False
        self._notifications = notifications
        self.trace: TraceFile | None = None
        self._playbook_id = ""
        self._nested = False
        self._began: dict[str, float] = {}
        self._alone: str | None = None
        """The step under way, if no other ran beside it. Its lines need no label."""
        self._script_output: dict[str, OutputTail | None] = {}
        self._asking = trio.Lock()

    def settings(self, max_usd: float | None = None) -> Settings:
        """Have a session report here, and put its permission requests to whoever is there."""
        approve = self._approve if in_foreground() else None
        return Settings(observer=self, approve=approve, max_usd=max_usd)

    @contextlib.contextmanager
    def following(self, run: Run) -> Iterator[None]:
        """Show the live view of ``run`` during the block."""
        self.plan, self.screen.spend = run.plan, run.report.spend
        with self.screen.working():
            yield

    async def notice(self, message: str, data: JsonObject | None) -> None:
        self.screen.line((one_line(message, 300), "magenta"))

    async def telemetry(self, topic: str, payload: JsonObject) -> None:
        if topic != TRACE_TOPIC:
            return
        if self.trace:
            self.trace.add(payload)
        self._playbook_id, self._nested = payload["playbookId"], bool(payload["depth"])
        if payload["type"] == "fsm.transition":
            self.screen.place = self._name(payload["payload"]["to"], in_full=True)
            self._step_ended(payload["payload"]["event"])

    async def call_started(self, call: AgentCall) -> None:
        state = self._name(call.state_id) if call.state_id else "chat"
        doing = "judging the reply" if call.kind == "judge" else "working"
        self.screen.activities[call.number] = Activity(state, _who(call), doing)
        if call.state_id and call.kind != "judge":
            self._step_began(call.state_id, _who(call))

    async def item(self, call: AgentCall, item: Item) -> None:
        title = one_line(item.title if item.kind in _VERBATIM else self._relative(item.title))
        if activity := self.screen.activities.get(call.number):
            activity.follow(item.id, title if item.lifecycle == "started" else None)
        if item.lifecycle == "started":
            return
        if item.kind == "approval" and item.status == "decline":
            reason = one_line(item.text or "", 400)
            self._detail(call.state_id, (f"denied {title}", "red"), f" ({reason})")
        elif item.kind == "notice":
            self._detail(call.state_id, (f"! {one_line(item.text or title, 300)}", "yellow"))
        elif mark := MARKS.get(item.kind):
            self._detail(call.state_id, (f"{mark} {title}", "dim"), (_failure_suffix(item), "red"))

    async def usage(self, call: AgentCall, usage: Usage) -> None:
        if activity := self.screen.activities.get(call.number):
            activity.spend = Spend.of(usage, self.plan.rates if self.plan else None)

    async def call_finished(self, call: AgentCall, reply: Reply, spend: Spend) -> None:
        self.screen.activities.pop(call.number, None)
        self.screen.spend += spend
        if call.kind in ("player", "captain"):
            self._quote(call.state_id, _first_lines(reply.text or ""))
        if call.kind == "player" and reply.status != "aborted":
            _notify(self._notifications.player_finished, f"{_who(call)} has finished")

    async def script_started(self, request: ScriptRequest) -> None:
        name, command = self._name(request.state_id), one_line(request.command, 70)
        self.screen.activities[request.state_id] = Activity(name, "script", command)
        self._step_began(request.state_id, "script", command)
        self._script_output[request.state_id] = watched_output()

    async def script_finished(self, request: ScriptRequest, result: ScriptResult) -> None:
        self.screen.activities.pop(request.state_id, None)
        self._script_output.pop(request.state_id, None)
        if result.exit_status:
            self._quote_output(request.state_id, result.output)
            self._detail(request.state_id, (f"exit {result.exit_status}", "red"))

    def stopping(self) -> None:
        """What ignores SIGTERM takes some seconds to end, so say that the signal has come."""
        if self.screen.activities:
            self.screen.line(("Stopping…", "yellow"))

    def turn_ended(self, report: Report, *, aborted: bool) -> None:
        how = self._notifications.turn_aborted if aborted else self._notifications.turn_finished
        _notify(how, f"session {short_id(report.session_id)}: {report.status}")

    async def _approve(self, call: AgentCall, request: ApprovalRequest) -> Decision:
        async with self._asking:
            return await ask_permission(self.screen, _who(call), request)

    def _step_began(self, state_id: str, who: str, otherwise: str = "") -> None:
        entry = self.plan.entries.get(self._playbook_id) if self.plan else None
        state = entry.playbook.working.get(state_id) if entry else None
        about = one_line((state and state.description) or otherwise)
        self.has_worked = True
        self._began[state_id] = time.monotonic()
        self._alone = state_id if len(self._began) == 1 else None
        heading = (self._name(state_id), "bold")
        self.screen.line(("● ", "cyan"), heading, "  ", (who, "cyan"), about and f"  {about}")

    def _step_ended(self, event: JsonObject) -> None:
        state_id = event.get("stateId")
        if event["type"] == "stop":
            self._began.clear()
            self.screen.activities.clear()
        if state_id is None or event["type"] not in ("outcome", "question", "failure"):
            return
        if (printed := self._script_output.pop(state_id, None)) and event["type"] == "failure":
            self._quote_output(state_id, printed.text)
        if event["type"] == "outcome":
            ending = (f"→ {one_line(event['guard'])}", "bold")
        elif event["type"] == "question":
            ending = ("? has a question", "yellow")
        else:
            ending = (f"✗ {one_line(event['error']['message'], 400)}", "red")
        self.screen.activities.pop(state_id, None)
        began = self._began.get(state_id)
        took = "" if began is None else f"  {duration(time.monotonic() - began)}"
        self._detail(state_id, ending, (took, "dim"))
        self._began.pop(state_id, None)

    def _quote_output(self, state_id: str, output: str) -> None:
        lines = [line for line in plain(output).splitlines() if line.strip(" \t-=_")]
        self._quote(state_id, lines[-OUTPUT_LINES:], "dim")

    def _quote(self, state_id: str | None, lines: list[str], style: str = "") -> None:
        for line in lines:
            self._detail(state_id, ("│ ", "dim"), (line[:400] + "…" * (len(line) > 400), style))

    def _detail(self, state_id: str | None, *parts: Part) -> None:
        """Add a line to a step, naming the step unless it is the only one under way."""
        label = "" if state_id is None or state_id == self._alone else f"{self._name(state_id)} "
        self.screen.line("  ", (label, "dim cyan"), *parts)

    def _relative(self, title: str) -> str:
        """Agents name files by their whole path, whose end a narrow line would cut off."""
        return title.replace(f" {self.plan.cwd}/", " ") if self.plan else title

    def _name(self, state_id: str, *, in_full: bool = False) -> str:
        return one_line(f"{self._playbook_id}.{state_id}" if self._nested or in_full else state_id)


def _who(call: AgentCall) -> str:
    name = call.role if call.kind == "player" else "judge" if call.kind == "judge" else "captain"
    agent = call.agent
    return one_line(f"{name} ({(agent.adapter == 'command' and agent.model) or agent})")


def _failure_suffix(item: Item) -> str:
    if item.command and item.command.exit_code:
        return f"  exit {item.command.exit_code}"
    return f"  {item.status}" if item.status in ("failed", "declined") else ""


def _first_lines(reply: str) -> list[str]:
    """The first lines of a reply, without the line that names its outcome."""
    lines = [line for line in plain(marker.split(reply)[0]).splitlines() if line.strip()]
    if len(lines) > REPLY_LINES + 1:
        lines[REPLY_LINES:] = [f"… {len(lines) - REPLY_LINES:,} more lines"]
    return lines


def _open_screen() -> Screen:
    if not sys.stderr.isatty() or os.environ.get("TERM") in ("dumb", "unknown"):
        return Screen()
    from playcall.cli.terminal.live import LiveScreen

    return LiveScreen()


def _notify(how: Notice, message: str) -> None:
    """Ring the bell or send a desktop notice. A terminal that lacks the code ignores it."""
    if how == "off" or not sys.stderr.isatty():
        return
    # OSC 9 is iTerm2's, and kitty, WezTerm and Ghostty read it too.
    code = f"\x1b]9;playcall: {one_line(message)}\a"
    if "TMUX" in os.environ:
        code = f"\x1bPtmux;\x1b{code}\x1b\\"
    STDERR.write("\a" if how == "bell" else code)
