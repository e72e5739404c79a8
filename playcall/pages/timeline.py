"""A trace as rows on a clock that runs only while something is at work."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Sequence

from playcall.host import CallRecord, Explanation
from playcall.machine.each import EachState
from playcall.machine.states import FinalState
from playcall.pages.path import PathTaken
from playcall.pages.rows import CallBar, TimelineRow
from playcall.ports.errors import Interrupted
from playcall.ports.wire import JsonObject
from playcall.snapshot.history import FORKED_FROM
from playcall.trace.reader import (
    BOSS_EVENTS,
    ItemMove,
    TracedCall,
    TracedStep,
    TraceReader,
    Transition,
    key_in,
    stays_in_fan_out,
    step_key,
)

_TONES = {"outcome": "", "join": "", "landed": "", "failure": "bad"}
_STEP_ENDINGS = ("outcome", "question", "failure")
_GOING_ON = ("RESUME", "BOSS_REPLY")
_STILL_OPEN = {
    "running": ("running", "busy"),
    "waiting": ("waiting", "warn"),
    "sleeping": ("sleeping", "warn"),
}


class Timeline:
    """Times are milliseconds of work. Waits for the Boss, and the time after a crash, are cut.

    Args:
        events: The session's trace, or any end of it.

    Attributes:
        tree: The rows that lie under no other.
        rows: All of them by id, in the order in which they began.
    """

    def __init__(self, events: Sequence[JsonObject], session: Explanation) -> None:
        self.tree: list[TimelineRow] = []
        self.rows: dict[str, TimelineRow] = {}
        self.paths: dict[str, PathTaken] = {}
        self.now = self.steps = 0
        self._session = session
        self._records = defaultdict[tuple[str | None, str | None], list[CallRecord]](list)
        for record in session.calls:
            self._records[record.session_id, record.call_id].append(record)
        self._readers = defaultdict[str, TraceReader](TraceReader)
        self._open_rows: dict[TracedStep | TracedCall, TimelineRow] = {}
        self._bars: dict[tuple[str, str], CallBar] = {}
        self._forked_at: dict[str, int] = {}
        self._calling_keys: dict[tuple[str, str], str] = {}
        self._latest_rows: dict[tuple[str, str], TimelineRow] = {}
        self._latest = events[0]["timestamp"] if events else 0
        for event, late in zip(events, _closes_crashed_work(events), strict=True):
            self._advance(event["timestamp"], counted=not late)
            if event["playbookId"] in session.plan.entries:  # A reload may have dropped it.
                self._take(event)
        self._show_open_work()

    def _advance(self, timestamp: int, *, counted: bool) -> None:
        rows = self._open_rows.values()
        if counted and any(row.kind not in ("call", "parallel", "each") for row in rows):
            self.now += max(0, timestamp - self._latest)
        self._latest = max(self._latest, timestamp)

    def _take(self, event: JsonObject) -> None:
        for seen in self._readers[event["sessionId"]].read(event):
            match seen:
                case Transition():
                    self._transition(event, seen)
                case ItemMove(cause=cause):
                    self.steps += cause.get("type") in _STEP_ENDINGS
                case TracedStep(outcome=None):
                    self._step_began(event, seen)
                case TracedStep(outcome=str(outcome)):
                    self._step_ended(seen, outcome)
                case TracedCall(finished=False):
                    self._call_started(event, seen)
                case TracedCall():
                    self._bars.pop((event["sessionId"], event["callId"])).end = self.now
                    if seen.step is None:
                        row = self._open_rows.pop(seen)
                        row.end, row.outcome = self.now, seen.details["status"]
        session_id, payload = event["sessionId"], event["payload"]
        match event["type"], payload:
            case "status.emitted", {"data": {"questionId": asker, "question": question}}:
                self._mark(event, "question", asker, "question", question)
            case "status.emitted", {"landing": {"item": item} as landing, "stateId": state_id}:
                if work := self._latest_rows.get((session_id, step_key(state_id, item))):
                    work.landing.append(landing | {"message": payload["message"]})
            case ("item.roused", {"text": text} as answer) | (
                "fsm.transition",
                {"event": {"type": "roused", "text": text} as answer},
            ):
                self._mark(event, "boss", key_in(answer), "reply", text)
            case "fsm.transition", {"event": cause} if FORKED_FROM in cause:
                self._forked_at[session_id] = event["sequence"]
            case "guidance.delivered", _ if bar := self._bars.get((session_id, event["callId"])):
                bar.guidance.append(payload)

    def _transition(self, event: JsonObject, transition: Transition) -> None:
        cause, at, path = transition.cause, transition.at, self._path(event["playbookId"])
        path.follow(transition)
        self.steps += cause["type"] in _STEP_ENDINGS
        if (words := BOSS_EVENTS.get(cause["type"])) and not (words == "task" and event["depth"]):
            self._mark(event, "boss", cause.get("stateId", ""), words, cause.get("text"))
        if isinstance(final := path.playbook.states.get(at), FinalState):
            row = self._mark(event, final.final, at, final.final, None)
            row.tone = "good" if final.final == "success" else "bad"

    def _step_began(self, event: JsonObject, step: TracedStep) -> None:
        group = self._open_rows.get(step.group) if step.group else None
        earlier = self._latest_rows.get((event["sessionId"], step.key))
        if earlier and step.landing:
            row = self._add(event, step.state_id, earlier, "landing", step.item)
            earlier.reopen("landing", "busy")
        elif earlier and _goes_on(earlier, event, group):
            (row := earlier).reopen("", "")
        else:
            row = self._add(event, step.state_id, group, item=step.item)
            if event["type"] == "fsm.transition" and group is None:
                self._note_entry(event, row)
            elif earlier and earlier.parent is group:
                earlier.retried = True
            self._latest_rows[row.session_id, row.key] = row
        row.label, self._open_rows[step] = step.label or "", row
        # A fork, or the end of a trace, begins in a state that no arrow was seen to lead to.
        self._path(row.playbook_id).visits.setdefault(row.state_id, 1)

    def _note_entry(self, event: JsonObject, row: TimelineRow) -> None:
        cause, earlier = event["payload"]["event"], self._latest_rows.get((row.session_id, row.key))
        restarts = cause["type"] == "failure" and cause["stateId"] == row.state_id
        if earlier and earlier.entered_by and (restarts or cause["type"] in _GOING_ON):
            row.entered_by, earlier.retried = earlier.entered_by, True
        else:
            row.entered_by = self._forked_at.pop(row.session_id, event["sequence"])

    def _step_ended(self, step: TracedStep, outcome: str) -> None:
        row, tone = self._open_rows.pop(step), _TONES.get(step.ending.get("type", ""), "warn")
        row.counts = step.counts
        if step.counts and outcome == "joined":
            outcome, tone = _joined(step.counts)
        fan_out = self._path(row.playbook_id).playbook.states.get(row.state_id)
        if outcome == "landed" and isinstance(fan_out, EachState) and not fan_out.land:
            outcome = "done"  # Its work is only committed, on its own branch.
        for it in (row, self._latest_rows[row.session_id, row.key]) if step.landing else (row,):
            it.end, it.outcome, it.tone = self.now, outcome, tone
            it.ending = {**it.ending, **step.ending}

    def _call_started(self, event: JsonObject, call: TracedCall) -> None:
        if call.step is None:
            self._open_rows[call] = self._add(event, "")
        row, call_id = self._open_rows[call.step or call], (event["sessionId"], event["callId"])
        self._bars[call_id] = self._add_bar(row, call, self.now, self._records.pop(call_id, []))
        if call.kind == "playbook":
            self._calling_keys[call_id] = row.key

    def _add_bar(
        self, row: TimelineRow, call: TracedCall, start: int, records: Sequence[CallRecord]
    ) -> CallBar:
        actions = [it for record in records for it in self._session.actions.get(record.number, ())]
        row.calls.append(bar := CallBar(call, start, records, actions))
        return bar

    def _show_open_work(self) -> None:
        """A call reaches the stored trace only as it ends. Until then the host's record has it."""
        status = self._session.report.status
        self._advance(time.time_ns() // 1_000_000, counted=status == "running")
        open_rows = {(row.session_id, row.key): row for row in self._open_rows.values()}
        for step, row in self._open_rows.items():
            row.outcome, row.tone = _STILL_OPEN.get(status, ("unfinished", "warn"))
            row.counts = step.counts if isinstance(step, TracedStep) else None
            if row.kind == "landing" and status != "running":
                work = self._latest_rows[row.session_id, row.key]
                work.outcome, work.tone = row.outcome, row.tone
            if status == "running":
                self._path(row.playbook_id).active.add(row.state_id)
            above = row.parent
            while above:  # A child that was answered works before its caller hears of it.
                if above.waits:
                    above.reopen(row.outcome, row.tone)
                above = above.parent
        for records in self._records.values():
            last = records[-1]
            key = step_key(last.state_id or "", last.index)
            caller = open_rows.get((last.session_id or "", key))
            if caller and last.status == "unfinished":
                call = TracedCall(last.kind, {"roleId": last.player_id}, None)
                start = max((bar.end or bar.start for bar in caller.calls), default=caller.start)
                self._add_bar(caller, call, start, records)

    def _mark(
        self, event: JsonObject, kind: str, state_id: str, outcome: str, text: str | None
    ) -> TimelineRow:
        """Add a row that takes no time."""
        row = self._add(event, state_id, kind=kind)
        row.end, row.outcome, row.text = self.now, outcome, text
        return row

    def _add(
        self,
        event: JsonObject,
        state_id: str,
        group: TimelineRow | None = None,
        kind: str = "",
        item: int | None = None,
    ) -> TimelineRow:
        playbook = self._path(event["playbookId"]).playbook
        whole = playbook.states.get(state_id) if item is None else None
        state = whole or playbook.working.get(state_id)
        # A fan-out that began before the events at hand must keep its id as they move on.
        joined_late = isinstance(state, EachState) and event["type"] != "fsm.transition"
        place = None if joined_late and not kind else event["sequence"]
        name = repr((event["sessionId"], place, state_id, item, kind))
        parent = group or self._caller(event)
        row = TimelineRow(
            id=f"r{hashlib.blake2b(name.encode(), digest_size=8).hexdigest()}",
            kind=kind or (state.kind if state else "removed" if state_id else "judge"),
            session_id=event["sessionId"],
            playbook_id=event["playbookId"],
            state_id=state_id,
            state=state,
            item=item,
            parent=parent,
            start=self.now,
            timestamp=event["timestamp"],
            depth=parent.depth + 1 if parent else event["depth"],
        )
        if parent:
            row.address = parent.address + (row.key,) * (group is not None and not kind)
        (parent.children if parent else self.tree).append(row)
        self.rows[row.id] = row
        return row

    def _caller(self, event: JsonObject) -> TimelineRow | None:
        """A resumed step calls again, but its child goes on naming the first call."""
        parent_id = event.get("parentSessionId", "")
        key = self._calling_keys.get((parent_id, event.get("parentCallId", "")), "")
        return self._latest_rows.get((parent_id, key))

    def _path(self, playbook_id: str) -> PathTaken:
        if playbook_id not in self.paths:
            self.paths[playbook_id] = PathTaken(self._session.plan.entries[playbook_id].playbook)
        return self.paths[playbook_id]


def _goes_on(row: TimelineRow, event: JsonObject, group: TimelineRow | None) -> bool:
    """A fan-out keeps its one row over answers and resumes, and so does an item that waited."""
    if row.kind == "each":
        return event["type"] != "fsm.transition" or stays_in_fan_out(event["payload"])
    return row.item is not None and row.parent is group and row.waits


def _joined(counts: JsonObject) -> tuple[str, str]:
    """The outcome and the tone of a fan-out in which nothing is at work."""
    if counts["waiting"]:
        return "waiting", "warn"
    return (f"{counts['failed']:,} failed", "bad") if counts["failed"] else ("joined", "")


def _closes_crashed_work(events: Sequence[JsonObject]) -> list[bool]:
    """Which events close work that a crash cut short. They bear the time of the resume."""
    late, closing = [], False
    for event in reversed(events):
        payload = event["payload"]
        if payload.get("event", {}).get("error", {}).get("name") == Interrupted.__name__:
            closing = True
        elif payload.get("status") != "aborted":
            closing = False
        late.append(closing)
    return late[::-1]
