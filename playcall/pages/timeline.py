"""A trace as rows on a clock that runs only while something is at work."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import attrs

from playcall.agents.cost import Spend
from playcall.host import Action, CallRecord
from playcall.machine.graph import kind_of
from playcall.machine.playbook import Playbook
from playcall.machine.states import FAILED, BaseState, FinalState
from playcall.pages.path import Path, position_of
from playcall.ports.errors import Interrupted
from playcall.ports.wire import Json, JsonObject

_BOSS = {"START": "task", "BOSS_REPLY": "reply", "BOSS_INTERRUPT": "jump", "RESUME": "resume"}


@attrs.define
class Call:
    kind: str
    details: JsonObject
    """The payload of its finish, or else of its start."""
    start: int
    end: int | None = None
    records: Sequence[CallRecord] = ()
    actions: Sequence[Action] = ()

    @property
    def spend(self) -> Spend:
        return sum((record.spend for record in self.records), Spend())


@attrs.define(eq=False)
class Row:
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
    calls: list[Call] = attrs.Factory(list)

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
        self.rows: list[Row] = []
        self.paths: dict[str, Path] = {}
        self.now = self.steps = 0
        self._playbooks = playbooks
        self._actions = actions
        self._records = defaultdict(list)
        for record in records:
            self._records[record.session_id, record.call_id].append(record)
        self._open = defaultdict[str, dict[str, Row]](dict)
        self._calls: dict[tuple[str, str], Call] = {}
        self._working = Counter[str]()
        self._last_step = ""
        latest = 0
        for event, late in zip(events, _told_late(events), strict=True):
            if self._working.total() and not late:
                self.now += max(0, event["timestamp"] - latest)
            latest = max(latest, event["timestamp"])
            self._take(event)

    def _take(self, event: JsonObject) -> None:
        payload = event["payload"]
        match event["type"].split("."):
            case ["fsm", "transition"] if payload["event"]["type"] != "init":
                self._transition(event, payload["event"], payload["state"])
            case [kind, "call", "started"]:
                self._call_started(event, kind)
            case [_, "call", "finished"]:
                call = self._calls.pop((event["sessionId"], event["callId"]))
                call.details, call.end = payload, self.now
                if "stateId" not in payload:
                    self._close(event, "", payload["status"], "")
            case ["status", _] if "questionId" in (data := payload.get("data", {})):
                self._mark(event, "question", data["questionId"], "question", data["question"])
            case ["status", _] if "error" in payload.get("data", ()):
                if self._last_step in payload["state"]["activeStateIds"]:  # A restart
                    self._begin(event, self._last_step)
            case ["session", "disposed"]:
                self._close_all(event, "stopped", "warn")

    def _transition(self, event: JsonObject, cause: JsonObject, state: JsonObject) -> None:
        kind, state_id, name = cause["type"], cause.get("stateId", ""), event["playbookId"]
        playbook, at = self._playbooks[name], position_of(event["payload"])
        if name not in self.paths:
            self.paths[name] = Path(playbook)
        self.paths[name].follow(event["payload"])
        if kind in _BOSS:
            self._close_all(event, "dropped", "warn")
            if kind != "START" or not event["depth"]:
                self._mark(event, "boss", state_id, _BOSS[kind], cause.get("text"))
        elif kind == "stop":
            self._close_all(event, cause["error"]["name"].lower(), "warn", cause)
        elif kind == "join":
            self._close(event, state_id, "joined", "", cause)
            self._close_all(event, "cancelled", "warn")
        else:
            tone = {"failure": "bad", "question": "warn"}.get(kind, "")
            self._close(event, state_id, cause.get("guard") or kind, tone, cause)
            self._last_step = state_id
            self.steps += 1

        if isinstance(final := playbook.states.get(at), FinalState):
            row = self._mark(event, final.final, at, final.final, None)
            row.tone = "good" if final.final == "success" else "bad"
        elif not state["quiescent"] and at != FAILED:
            branches = state["value"][at] if isinstance(state["value"], dict) else {}
            if kind in _BOSS or state_id not in branches:
                self._begin(event, at)
                for branch, where in branches.items():
                    if where == branch:
                        self._begin(event, branch, indent=1)

    def _call_started(self, event: JsonObject, kind: str) -> None:
        key, payload = (event["sessionId"], event["callId"]), event["payload"]
        records = self._records[key]
        actions = [it for record in records for it in self._actions.get(record.number, ())]
        call = self._calls[key] = Call(kind, payload, self.now, None, records, actions)
        self._begin(event, payload.get("stateId", "")).calls.append(call)

    def _begin(self, event: JsonObject, state_id: str, indent: int = 0) -> Row:
        """Return the state's open row, or a new one. The judge of the Boss's words has no state."""
        rows = self._open[event["sessionId"]]
        if state_id not in rows:
            row = self._add(event, "", state_id)
            row.kind = kind_of(row.state) if row.state else "judge"
            row.depth += indent or any(it.kind == "parallel" for it in rows.values())
            rows[state_id] = row
            self._working[row.kind] += row.kind != "call"
        return rows[state_id]

    def _close(
        self,
        event: JsonObject,
        state_id: str,
        outcome: str,
        tone: str,
        ending: Mapping[str, Json] = {},
    ) -> None:
        if row := self._open[event["sessionId"]].pop(state_id, None):
            row.end, row.outcome, row.tone, row.ending = self.now, outcome, tone, ending
            self._working[row.kind] -= row.kind != "call"

    def _close_all(
        self, event: JsonObject, outcome: str, tone: str, ending: Mapping[str, Json] = {}
    ) -> None:
        for state_id in list(self._open[event["sessionId"]]):
            self._close(event, state_id, outcome, tone, ending)

    def _mark(
        self, event: JsonObject, kind: str, state_id: str, outcome: str, text: str | None
    ) -> Row:
        row = self._add(event, kind, state_id)
        row.end, row.outcome, row.text = self.now, outcome, text
        return row

    def _add(self, event: JsonObject, kind: str, state_id: str) -> Row:
        playbook = self._playbooks[event["playbookId"]]
        state = playbook.states.get(state_id) or playbook.working.get(state_id)
        row = Row(kind, playbook.id, state_id, event["depth"], self.now, event["timestamp"], state)
        self.rows.append(row)
        return row


def _told_late(events: Sequence[JsonObject]) -> list[bool]:
    """Which events a crashed process owed, and so bear the time of the resume."""
    late, closing = [], False
    for event in reversed(events):
        payload = event["payload"]
        if payload.get("event", {}).get("error", {}).get("name") == Interrupted.__name__:
            closing = True
        elif payload.get("status") != "aborted":
            closing = False
        late.append(closing)
    return late[::-1]
