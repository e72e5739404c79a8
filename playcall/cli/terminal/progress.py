"""What a person is told while a session works."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

import trio

from playcall._wording import duration, shorten
from playcall.actors.judging import marker
from playcall.agents.contract import ApprovalRequest, Decision, Item, Reply, Usage
from playcall.agents.cost import Spend
from playcall.cli.terminal.approval import ask_permission, in_foreground
from playcall.cli.terminal.items import IN_DETAIL, ItemLines
from playcall.cli.terminal.output import MARKS, STDERR, one_line, plain, short_id
from playcall.cli.terminal.screen import ROW_LABEL_LENGTH, Activity, Part, Screen
from playcall.cli.trace_file import TraceFile
from playcall.host import AgentCall, Notifications, Observer, Plan, Report, Run, Settings
from playcall.host.planning.config import Notice
from playcall.machine.each import EachState
from playcall.machine.states import BaseState
from playcall.ports.current import current_call
from playcall.ports.ports import TRACE_TOPIC
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject
from playcall.supervision.output import OutputTail, watched_output
from playcall.trace.fan_outs import FanOutStatus

REPLY_LINES = 6
OUTPUT_LINES = 12
BRIEF_OUTPUT_LINES = 3

_VERBATIM = ("command", "approval")


class _Step(NamedTuple):
    session_id: str
    playbook_id: str
    nested: bool
    state_id: str
    item: int | None

    @classmethod
    def of(cls, who: Identity, state_id: str, item: int | None) -> Self:
        return cls(who.session_id, who.playbook_id, bool(who.depth), state_id, item)


class Progress(Observer):
    """The observer that prints a heading for each step, what was done in it, and its outcome."""

    def __init__(self, notifications: Notifications) -> None:
        self.screen = _open_screen()
        self.plan: Plan | None = None
        self.has_worked = False
        self.delay = 0.0
        """How many seconds ago the thing happened that it is being told of."""
        self._notifications = notifications
        self.trace: TraceFile | None = None
        self._item_lines = ItemLines(self.screen)
        self._said: set[str] = set()
        """Notices, about to come, whose news an item's own line will give."""
        self._began: dict[_Step, float] = {}
        self._alone: _Step | None = None
        """The step under way, if no other ran beside it. Its lines need no label."""
        self._script_output: dict[_Step, OutputTail | None] = {}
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
        if message in self._said:
            self._said.remove(message)
        else:
            self.screen.line((one_line(message, 300), "magenta"))

    async def telemetry(self, topic: str, payload: JsonObject) -> None:
        if topic != TRACE_TOPIC:
            return
        if self.trace:
            self.trace.add(payload)
        event, payload, fan_outs = payload, payload["payload"], self.screen.fan_outs
        session = _Step(event["sessionId"], event["playbookId"], bool(event["depth"]), "", None)
        if event["type"] != "fsm.transition":
            fan_outs.read(event)
            if event["type"] in ("item.started", "item.moved", "item.finished"):
                self._item_moved(session, event)
            elif (landing := payload.get("landing")) and (
                fan_out := fan_outs.find(session.session_id, payload["stateId"])
            ):
                if self._item_lines.placed(fan_out, landing):
                    self._said.add(payload["message"])
            elif called := payload.get("function"):
                step = session._replace(state_id=called["stateId"], item=called.get("item"))
                self.screen.activities[step] = self._activity(step, "function", called["name"])
                self._step_began(step, "function", called["name"])
            elif event["type"] == "guidance.delivered":
                step = session._replace(state_id=payload["stateId"], item=payload.get("item"))
                self._detail(step, (f"» guidance: {one_line(payload['text'], 300)}", "magenta"))
            return
        cause, at = payload["event"], payload["to"]
        left = fan_outs.find(session.session_id, cause.get("stateId", ""))
        fan_outs.read(event)
        if not fan_outs.item_of(session.session_id):
            self.screen.place = one_line(f"{session.playbook_id}.{at}")
        if cause["type"] == "TIMEOUT":
            self._detail(session._replace(state_id=cause["stateId"]), ("→ timed out", "bold"))
        if cause["type"] in ("stop", "join"):
            self._forget_steps(session.session_id)
        self._step_ended(session._replace(state_id=cause.get("stateId", "")), cause)
        if self._is_brief(session):
            return
        if left and cause["type"] == "join":
            self._item_lines.left(left)
        entered = fan_outs.find(session.session_id, at)
        if entered and not entered.over and not payload["state"]["quiescent"]:
            self._item_lines.entered(entered, self._description(session._replace(state_id=at)))

    async def call_started(self, call: AgentCall) -> None:
        step = _step_of(call)
        doing = "judging the reply" if call.kind == "judge" else "working"
        who, found = _who(call), self._item_of(step) if step else None
        item = found[0].items.get(found[1]) if found else None
        if call.item is not None and item and item.status == "landing":
            who += " mends it"
        self.screen.activities[call.number] = self._activity(step, who, doing)
        if step and call.kind != "judge":
            self._step_began(step, who)

    async def item(self, call: AgentCall, item: Item) -> None:
        title = one_line(item.title if item.kind in _VERBATIM else self._relative(item.title))
        if activity := self.screen.activities.get(call.number):
            activity.follow(item.id, title if item.lifecycle == "started" else None)
        if item.lifecycle == "started":
            return
        step = _step_of(call)
        if item.kind == "approval" and item.status == "decline":
            reason = one_line(item.text or "", 400)
            self._detail(step, (f"denied {title}", "red"), f" ({reason})")
        elif item.kind == "notice":
            self._detail(step, (f"! {one_line(item.text or title, 300)}", "yellow"))
        elif (mark := MARKS.get(item.kind)) and not self._is_brief(step):
            self._detail(step, (f"{mark} {title}", "dim"), (_failure_suffix(item), "red"))

    async def usage(self, call: AgentCall, usage: Usage) -> None:
        if activity := self.screen.activities.get(call.number):
            activity.spend = Spend.of(usage, self.plan.rates if self.plan else None)

    async def call_finished(self, call: AgentCall, reply: Reply, spend: Spend) -> None:
        self.screen.activities.pop(call.number, None)
        self.screen.spend += spend
        if self._is_brief(step := _step_of(call)):
            return
        if call.kind in ("player", "captain"):
            self._quote(step, _first_lines(reply.text or ""))
        if call.kind == "player" and reply.status != "aborted":
            _notify(self._notifications.player_finished, f"{_who(call)} has finished")

    async def script_started(self, request: ScriptRequest) -> None:
        step = _current_step(request)
        self.script_began(current_call().identity, step.state_id, step.item, request.command)
        self._script_output[step] = watched_output()

    def script_began(self, who: Identity, state_id: str, item: int | None, command: str) -> None:
        step = _Step.of(who, state_id, item)
        what = "script"
        if isinstance(state := self._state(step), EachState):
            own = (path[-1] for path, it in state.scripts.items() if it.run == command)
            what = str(next(own, what))
        self.screen.activities[step] = self._activity(step, what, one_line(command, 70))
        self._step_began(step, what, one_line(command, 70))

    async def script_finished(self, request: ScriptRequest, result: ScriptResult) -> None:
        self.screen.activities.pop(step := _current_step(request), None)
        self._script_output.pop(step, None)
        # Inside an item's own playbook, a red test is only one step on its way.
        if result.exit_status and (step.item is not None or not self._is_brief(step)):
            self._quote_output(step, result.output)
            self._detail(step, (f"exit {result.exit_status}", "red"))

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

    def _now(self) -> float:
        return time.monotonic() - self.delay

    def _activity(self, step: _Step | None, who: str, doing: str) -> Activity:
        if step is None or (found := self._item_of(step)) is None:
            return Activity(self._name(step) if step else "chat", who, doing, started=self._now())
        fan_out, index = found
        key, item = fan_out.item_key(index), fan_out.items.get(index)
        label = one_line(item.label, ROW_LABEL_LENGTH) if item else ""
        state = f"  {one_line(step.state_id)}" if step.item is None else ""
        return Activity(f"{one_line(key)} {label}{state}", who, doing, key, started=self._now())

    def _step_began(self, step: _Step, who: str, otherwise: str = "") -> None:
        self.has_worked = True
        if self._is_brief(step):
            return
        about = self._description(step) or otherwise
        if (found := self._item_of(step)) and step.item in found[0].items:
            about = one_line(found[0].items[found[1]].label)
        self._began[step] = self._now()
        self._alone = step if len(self._began) == 1 and not found else None
        heading = (self._name(step), "bold")
        self.screen.line(("● ", "cyan"), heading, "  ", (who, "cyan"), about and f"  {about}")

    def _step_ended(self, step: _Step, event: JsonObject) -> None:
        if event["type"] not in ("outcome", "question", "failure"):
            return
        began = self._close(step, event)
        if self._is_brief(step):
            return
        if event["type"] == "outcome":
            ending = (f"→ {one_line(event['guard'])}", "bold")
        elif event["type"] == "question":
            ending = ("? has a question", "yellow")
        else:
            ending = (f"✗ {one_line(event['error']['message'], 400)}", "red")
        took = "" if began is None else f"  {duration(max(0, self._now() - began))}"
        self._detail(step, ending, (took, "dim"))

    def _item_moved(self, session: _Step, event: JsonObject) -> None:
        payload = event["payload"]
        step = session._replace(state_id=payload["stateId"], item=payload["item"])
        if "status" in payload:
            self._close(step, payload.get("event", {}))
        fan_out = self.screen.fan_outs.find(step.session_id, step.state_id)
        if fan_out and (not self._is_brief(session) or payload.get("status") == "failed"):
            self._item_lines.moved(fan_out, event)

    def _close(self, step: _Step, event: JsonObject) -> float | None:
        """Forget a step that is over, and return when it began."""
        if (printed := self._script_output.pop(step, None)) and event.get("type") == "failure":
            self._quote_output(step, printed.text)
        self.screen.activities.pop(step, None)
        return self._began.pop(step, None)

    def _forget_steps(self, session_id: str) -> None:
        """No event ends a step that was cancelled."""
        for step in [it for it in (*self._began, *self._script_output) if it[0] == session_id]:
            self._close(step, {})

    def _quote_output(self, step: _Step, output: str) -> None:
        lines = [line for line in plain(output).splitlines() if line.strip(" \t-=_")]
        most = BRIEF_OUTPUT_LINES if self._is_brief(step) else OUTPUT_LINES
        self._quote(step, lines[-most:], "dim")

    def _quote(self, step: _Step | None, lines: list[str], style: str = "") -> None:
        for line in lines:
            self._detail(step, ("│ ", "dim"), (shorten(line, 400), style))

    def _detail(self, step: _Step | None, *parts: Part) -> None:
        """Add a line to a step, naming the step unless it is the only one under way."""
        label = "" if step is None or step == self._alone else f"{self._name(step)} "
        self.screen.line("  ", (label, "dim cyan"), *parts)

    def _relative(self, title: str) -> str:
        """Agents name files by their whole path, whose end a narrow line would cut off."""
        return title.replace(f" {self.plan.cwd}/", " ") if self.plan else title

    def _state(self, step: _Step) -> BaseState | None:
        if (entry := self.plan.entries.get(step.playbook_id) if self.plan else None) is None:
            return None
        # A trace that is watched may be older than a reload, and name a state that is gone.
        return entry.playbook.states.get(step.state_id) or entry.playbook.working.get(step.state_id)

    def _description(self, step: _Step) -> str:
        state = self._state(step)
        return one_line((state and state.description) or "")

    def _item_of(self, step: _Step) -> tuple[FanOutStatus, int] | None:
        if step.item is None:
            return self.screen.fan_outs.item_of(step.session_id)
        fan_out = self.screen.fan_outs.find(step.session_id, step.state_id)
        return (fan_out, step.item) if fan_out else None

    def _is_brief(self, step: _Step | None) -> bool:
        """Whether it is part of one item among so many that only trouble is printed."""
        found = self._item_of(step) if step else None
        return found is not None and (found[0].total > IN_DETAIL or found[0].nested)

    def _name(self, step: _Step) -> str:
        name = f"{step.playbook_id}.{step.state_id}" if step.nested else step.state_id
        if found := self._item_of(step):
            key = found[0].item_key(found[1])
            name = f"{key} {name}" if step.item is None else key
        return one_line(name)


def _step_of(call: AgentCall) -> _Step | None:
    if (who := call.identity) is None or call.state_id is None:
        return None
    return _Step.of(who, call.state_id, call.item)


def _current_step(request: ScriptRequest) -> _Step:
    call = current_call()
    return _Step.of(call.identity, request.state_id, call.item.index if call.item else None)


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
