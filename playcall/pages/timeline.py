"""A trace as rows on a clock that runs only while something is at work."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs

from playcall.agents.cost import Spend
from playcall.host import Action, CallRecord
from playcall.machine.playbook import Playbook
from playcall.machine.states import BaseState, FinalState
from playcall.pages.path import PathTaken
from playcall.ports.errors import Interrupted
from playcall.ports.wire import Json, JsonObject
from playcall.trace.reader import BOSS_EVENTS, TracedCall, TracedStep, TraceReader, Transition

_TONES = {"outcome": "", "join": "", "failure": "bad"}


@attrs.define
class CallBar:
    """A call on its step's row, with what the host recorded of it."""

    traced: TracedCall
    start: int
    records: Sequence[CallRecord]
    actions: Sequence[Action]
    end: int | None = None

    @property
    def spend(self) -> Spend:
        return sum((record.spend for record in self.records), Spend())


@attrs.define
class TimelineRow:
    """One attempt at a step; or a parallel group, a question, an ending, or the Boss's words."""

    kind: str
    playbook_id: str
    state_id: str
    depth: int
    start: int
    timestamp: int
    state: BaseState | None = None
    end: int | None = None
    outcome: str = ""
    tone: str = ""
    text: str | None = None
    ending: Mapping[str, Json] = attrs.Factory(dict)
    """The event that ended it."""
    calls: list[CallBar] = attrs.Factory(list)

    @property
    def spend(self) -> Spend:
        return sum((call.spend for call in self.calls), Spend())


class Timeline:
    """Times are milliseconds of work. Waits for the Boss, and the time after a crash, are cut."""

    def __init__(
        self,
        events: Sequence[JsonObject],
        playbooks: Mapping[str, Playbook],
        records: Sequence[CallRecord],
        actions: Mapping[int, Sequence[Action]],
    ) -> None:
        self.rows: list[TimelineRow] = []
        self.paths: dict[str, PathTaken] = {}
        self.now = self.steps = 0
        self._playbooks = playbooks
        self._actions = actions
        self._records = defaultdict(list)
        for record in records:
            self._records[record.session_id, record.call_id].append(record)
        self._readers = defaultdict[str, TraceReader](TraceReader)
        self._open_rows: dict[TracedStep | TracedCall, TimelineRow] = {}
        self._open_bars: dict[TracedCall, CallBar] = {}
        latest = 0
        for event, late in zip(events, _closes_crashed_work(events), strict=True):
            if not late and any(row.kind != "call" for row in self._open_rows.values()):
                self.now += max(0, event["timestamp"] - latest)
            latest = max(latest, event["timestamp"])
            self._take(event)

    def _take(self, event: JsonObject) -> None:
        for seen in self._readers[event["sessionId"]].read(event):
            match seen:
                case Transition():
                    self._transition(event, seen)
                case TracedStep(outcome=None):
                    row = self._open_rows[seen] = self._add(event, seen.state_id)
                    row.depth += seen.group is not None
                case TracedStep(outcome=str(outcome)):
                    row = self._open_rows.pop(seen)
                    row.end, row.outcome, row.ending = self.now, outcome, seen.ending
                    row.tone = _TONES.get(seen.ending.get("type", ""), "warn")
                case TracedCall(finished=False):
                    self._call_started(event, seen)
                case TracedCall():
                    self._open_bars.pop(seen).end = self.now
                    if seen.step is None:
                        row = self._open_rows.pop(seen)
                        row.end, row.outcome = self.now, seen.details["status"]
        data = event["payload"].get("data", {})
        if event["type"] == "status.emitted" and "questionId" in data:
            self._mark(event, "question", data["questionId"], "question", data["question"])

    def _transition(self, event: JsonObject, transition: Transition) -> None:
        cause, at, name = transition.cause, transition.at, event["playbookId"]
        playbook = self._playbooks[name]
        if name not in self.paths:
            self.paths[name] = PathTaken(playbook)
        self.paths[name].follow(transition)
        self.steps += cause["type"] in ("outcome", "question", "failure")
        if (words := BOSS_EVENTS.get(cause["type"])) and not (words == "task" and event["depth"]):
            self._mark(event, "boss", cause.get("stateId", ""), words, cause.get("text"))
        if isinstance(final := playbook.states.get(at), FinalState):
            row = self._mark(event, final.final, at, final.final, None)
            row.tone = "good" if final.final == "success" else "bad"

    def _call_started(self, event: JsonObject, call: TracedCall) -> None:
        if call.step is None:
            self._open_rows[call] = self._add(event, "")
        records = self._records[event["sessionId"], event["callId"]]
        actions = [it for record in records for it in self._actions.get(record.number, ())]
        bar = self._open_bars[call] = CallBar(call, self.now, records, actions)
        self._open_rows[call.step or call].calls.append(bar)

    def _mark(
        self, event: JsonObject, kind: str, state_id: str, outcome: str, text: str | None
    ) -> TimelineRow:
        """Add a row that takes no time."""
        row = self._add(event, state_id)
        row.kind, row.end, row.outcome, row.text = kind, self.now, outcome, text
        return row

    def _add(self, event: JsonObject, state_id: str) -> TimelineRow:
        name, playbook = event["playbookId"], self._playbooks[event["playbookId"]]
        state = playbook.states.get(state_id) or playbook.working.get(state_id)
        kind = state.kind if state else "judge"
        row = TimelineRow(kind, name, state_id, event["depth"], self.now, event["timestamp"], state)
        self.rows.append(row)
        return row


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
