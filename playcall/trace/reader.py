"""From the events of a trace to the steps and calls that they describe."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import attrs

from playcall.machine.states import AWAIT_REPLY
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject

BOSS_EVENTS = {
    "START": "task",
    "BOSS_REPLY": "reply",
    "BOSS_INTERRUPT": "jump",
    "RESUME": "resume",
    "TIMEOUT": "timeout",
}


@attrs.define(eq=False)
class TracedStep:
    """One attempt at a state or at one of its items, or the landing of an item.

    A parallel or an `each` state has a step too, the ``group`` of its branches or items.
    """

    state_id: str
    group: "TracedStep | None" = None
    calls: list["TracedCall"] = attrs.Factory(list)
    script_digest: str | None = None
    outcome: str | None = None
    """One of the state's outcomes, or a word such as ``failure`` or ``cancelled``."""
    ending: JsonObject = attrs.Factory(dict)
    """The machine's event that ended it, unless it was only left behind."""
    item: int | None = None
    label: str | None = None
    """The item, in a few words."""
    landing: bool = False
    counts: JsonObject | None = None
    """Of an `each` state's items, as the latest event gave them."""

    @property
    def key(self) -> str:
        return step_key(self.state_id, self.item)


@attrs.define(eq=False)
class TracedCall:
    """A call of an agent or a playbook. The judging of the Boss's words has no ``step``."""

    kind: str
    details: JsonObject
    """The payload of its finish, or else of its start."""
    step: TracedStep | None
    finished: bool = False


class Transition(NamedTuple):
    """A move of the machine. A run that waits for an answer is ``at`` the state that asked."""

    cause: JsonObject
    at: str
    payload: JsonObject


class ItemMove(NamedTuple):
    """An item took a place, moved on within it, or left it."""

    key: str
    status: str
    """``running``, ``retrying``, ``landing``, ``succeeded``, ``failed`` or ``waiting``."""
    cause: JsonObject
    """The machine's event, if one moved it."""
    payload: JsonObject


Seen: TypeAlias = TracedStep | TracedCall | Transition | ItemMove


def step_key(state_id: str, item: int | None) -> str:
    return state_id if item is None else f"{state_id}[{item}]"


def key_in(payload: JsonObject) -> str:
    """The key of the step that a call, a script or an item's event belongs to."""
    return step_key(payload.get("stateId", ""), payload.get("item"))


def stays_in_fan_out(transition: JsonObject) -> bool:
    """Whether a transition keeps the items of an `each` state, and begins no new visit."""
    state, goes_on = transition["state"], transition["event"]["type"] in ("RESUME", "BOSS_REPLY")
    return "items" in state and (goes_on or state["quiescent"])


def child_of(call: JsonObject) -> str | None:
    """The session that serves an item's call, given the event of that call's start.

    A child that is resumed still names the call that began it, so that id will not do.
    """
    step_id = call["payload"].get("stepId")
    return step_id and Identity(call["sessionId"], call["playbookId"]).child_id(step_id)


class TraceReader:
    """Reads one session's events in order, from the start of any boundary.

    It keeps only what is under way, and passes over the end of what it did not see begin.
    """

    def __init__(self) -> None:
        self.open_steps: dict[str, TracedStep] = {}
        self._open_calls: dict[str, TracedCall] = {}
        self._last_ended = ""

    def read(self, event: JsonObject) -> Iterator[Seen]:
        """Yield each step and call as it begins, and the same object again as it ends.

        A transition, or the move of an item, comes before the steps that it ends and begins.
        """
        payload = event["payload"]
        match event["type"].split("."):
            case ["fsm", "transition"] if payload["event"]["type"] != "init":
                yield from self._transition(payload["event"], payload["state"], payload)
            case ["item", "started" | "moved" | "finished"]:
                yield from self._item_move(payload)
            case [kind, "call", "started"]:
                if "item" in payload:
                    yield from self._begin_item(payload)
                elif state_id := payload.get("stateId"):
                    yield from self._begin(state_id)
                step = self.open_steps.get(key_in(payload))
                self._open_calls[event["callId"]] = started = TracedCall(kind, payload, step)
                if step:
                    step.calls.append(started)
                yield started
            case [_, "call", "finished"] if call := self._open_calls.pop(event["callId"], None):
                call.details, call.finished = payload, True
                yield call
            case ["status", _] if script := payload.get("script"):
                if step := self.open_steps.get(key_in(script)):
                    step.script_digest = script["digest"]
            case ["status", _] if "error" in payload.get("data", ()):
                # Only this status tells a branch that restarts from one that has failed for good.
                if self._last_ended in payload["state"]["activeStateIds"]:
                    yield from self._begin(self._last_ended)
            case ["session", "disposed"]:
                yield from self._end("stopped", {}, *self.open_steps)

    def _transition(
        self, cause: JsonObject, state: JsonObject, payload: JsonObject
    ) -> Iterator[TracedStep | Transition]:
        kind, state_id, value = cause["type"], cause.get("stateId", ""), state["value"]
        if value == AWAIT_REPLY:
            value = payload["pendingBossQuestions"][0]["questionId"]
        at, branches = (value, {}) if isinstance(value, str) else next(iter(value.items()))
        yield Transition(cause, at, payload)

        if kind in BOSS_EVENTS:
            yield from self._end("dropped", {}, *self.open_steps)
        elif kind == "stop":
            yield from self._end(cause["error"]["name"].lower(), cause, *self.open_steps)
        elif kind == "join":
            items = [key for key, step in self.open_steps.items() if step.item is not None]
            yield from self._end("cancelled", {}, *items)
            yield from self._end("joined", cause, state_id)
            yield from self._end("cancelled", {}, *self.open_steps)
        else:
            self._last_ended = state_id
            yield from self._end(cause.get("guard") or kind, cause, state_id)
        if not state["quiescent"] and (kind in BOSS_EVENTS or state_id not in branches):
            yield from self._begin(at, *(it for it, where in branches.items() if where == it))
            self.open_steps[at].counts = state.get("items")

    def _item_move(self, payload: JsonObject) -> Iterator[TracedStep | ItemMove]:
        key, cause = key_in(payload), payload.get("event", {})
        yield ItemMove(key, status := payload.get("status", "running"), cause, payload)
        yield from self._begin(payload["stateId"])
        self.open_steps[payload["stateId"]].counts = payload["counts"]
        if status != "running":
            outcome = cause.get("guard") or cause.get("type") or status
            yield from self._end(outcome, cause, key)
        if status in ("running", "retrying", "landing"):
            yield from self._begin_item(payload)

    def _begin_item(self, payload: JsonObject) -> Iterator[TracedStep]:
        state_id, landing = payload["stateId"], payload.get("status") == "landing"
        yield from self._begin(state_id)
        if (key := key_in(payload)) not in self.open_steps:
            self.open_steps[key] = step = TracedStep(state_id, self.open_steps[state_id])
            step.item, step.label, step.landing = payload["item"], payload.get("label"), landing
            yield step

    def _begin(self, *state_ids: str) -> Iterator[TracedStep]:
        for state_id in state_ids:
            if state_id not in self.open_steps:
                group = next(iter(self.open_steps.values()), None)
                self.open_steps[state_id] = step = TracedStep(state_id, group)
                yield step

    def _end(self, outcome: str, ending: JsonObject, *state_ids: str) -> Iterator[TracedStep]:
        for state_id in reversed(state_ids):
            if step := self.open_steps.pop(state_id, None):
                step.outcome, step.ending = outcome, ending
                yield step
