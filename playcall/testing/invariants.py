"""What is true of every trace."""

from collections import defaultdict
from collections.abc import Iterable

import attrs

from playcall.ports.wire import Json, JsonObject
from playcall.trace.reader import stays_in_fan_out

_IDENTITY = ("playbookId", "rootSessionId", "depth")
_SAME_IN_A_PAIR = ("stateId", "item", "roleId", "playerId", "prompt", "resume", "purpose", "text")
_AT_ANY_TIME = (".call.finished", ".noted", ".roused")
_OPENINGS = ("boss.input.received", "apply.started", "session.disposed")


def check_trace(events: Iterable[JsonObject], *, complete: bool = True) -> None:
    """Raise AssertionError at the first event that breaks an invariant.

    The events may be of several sessions, and those of each must begin at its start. Sequences
    are contiguous; each call has one start and one finish; each transition leaves the state that
    the last one entered; a call belongs to an active state; an item works only between its
    start and its finish, and never again once it has succeeded; and nothing of a boundary comes
    after it has settled.

    Args:
        complete: Whether the trace ends between boundaries, so that nothing may be left open
            but the call of a parked child.
    """
    sessions: defaultdict[str, _Session] = defaultdict(_Session)
    for event in events:
        if problem := sessions[event["sessionId"]].take(event):
            raise AssertionError(f"event {event['sequence']} ({event['type']}) {problem}")
    for session_id, session in sessions.items():
        if complete and (unfinished := session.unfinished()):
            raise AssertionError(f"session {session_id} never finishes {', '.join(unfinished)}")


@attrs.define
class _Session:
    last: JsonObject | None = None
    state: Json = None
    turn: int | None = None
    """The turn that is under way."""
    resumed: bool = False
    """Whether a child's result began it. Such a boundary has no closing event."""
    forked: bool = False
    """Whether branches or items are at work. They may dismiss the children of other turns."""
    open: dict[str, JsonObject] = attrs.Factory(dict)
    used: set[str] = attrs.Factory(set)
    live_items: set[int] = attrs.Factory(set)
    succeeded_items: set[int] = attrs.Factory(set)

    def take(self, event: JsonObject) -> str | None:
        problem = self._envelope(event) or self._turn(event) or self._pair(event)
        self.last = event
        return problem or self._machine(event) or self._items(event)

    def unfinished(self) -> list[str]:
        turn = [] if self.turn is None or self.resumed else [f"turn {self.turn}"]
        return self._running_calls() + turn

    def _running_calls(self) -> list[str]:
        return [key for key, start in self.open.items() if start["type"] != "playbook.call.started"]

    def _envelope(self, event: JsonObject) -> str | None:
        last = self.last
        if event["schemaVersion"] != 3:
            return "is not of schema 3"
        if None in event.values() or None in event["payload"].values():
            return "has a member that is null"
        if event["sequence"] != (expected := last["sequence"] + 1 if last else 1):
            return f"should have the sequence {expected}"
        if (event["type"] == "session.started") != (last is None):
            return "breaks the rule that session.started comes first, and only then"
        if last and any(event[key] != last[key] for key in _IDENTITY):
            return "changes the session's identity"
        if last and last["type"] == "session.disposed":
            if event["type"] not in _OPENINGS:
                return "comes after session.disposed"
            self.state = None  # A store has reopened it, and disposal is no transition.
        return None

    def _turn(self, event: JsonObject) -> str | None:
        kind, turn = event["type"], event.get("turnId")
        if kind in _OPENINGS:
            if unfinished := self.unfinished():
                return f"comes while {', '.join(unfinished)} is unfinished"
            if kind == "session.disposed" and self.open:
                return "leaves a nested call open"
            self.turn, self.resumed = turn, False
        elif kind == "playbook.call.finished":
            if self.turn is None or (self.resumed and not self.forked):
                self.turn, self.resumed = turn, True
        elif turn != self.turn:
            return f"belongs to turn {turn}, which is not under way"
        elif kind in ("boss.input.settled", "apply.finished"):
            if running := [key for key in self._running_calls() if key != event.get("callId")]:
                return f"comes while {', '.join(running)} is unfinished"
            self.turn = None
        return None

    def _pair(self, event: JsonObject) -> str | None:
        name, _, edge = event["type"].rpartition(".")
        if name != "apply" and not name.endswith(".call"):
            return None
        call_id, payload = event["callId"], event["payload"]
        if edge == "started":
            if call_id in self.used:
                return f"uses the call id {call_id} again"
            self.used.add(call_id)
            self.open[call_id] = event
            return None
        start = self.open.pop(call_id, None)
        if start is None or start["type"] != f"{name}.started":
            return f"finishes {call_id}, which is not open"
        if name == "apply":
            return None if "disposition" in payload else "has no receipt"
        if start.get("turnId") != event.get("turnId") or any(
            payload.get(key) != start["payload"].get(key) for key in _SAME_IN_A_PAIR
        ):
            return "does not repeat the details of its start"
        return None if payload.get("status") in ("ok", "aborted", "error") else "has no status"

    def _machine(self, event: JsonObject) -> str | None:
        payload = event["payload"]
        if event["type"] == "fsm.transition":
            left = payload.get("previousState")
            if self.state and (not left or left["value"] != self.state["value"]):
                return f"does not start from {self.state['value']}"
            self.state = state = payload["state"]
            self.forked = not state["quiescent"] and not isinstance(state["value"], str)
        elif event["type"] == "item.started":
            self.forked = True
        elif event["type"].endswith(".call.started") and (at := payload.get("stateId")):
            active = self.state["activeStateIds"] if self.state else []
            return None if at in active else f"is of the state {at}, which is not active"
        return None

    def _items(self, event: JsonObject) -> str | None:
        kind, payload = event["type"], event["payload"]
        if kind == "fsm.transition":
            self.live_items.clear()
            if not stays_in_fan_out(payload):
                self.succeeded_items.clear()
        if (index := payload.get("item")) is None or kind.endswith(_AT_ANY_TIME):
            return None
        if kind == "item.started":
            if index in self.live_items or index in self.succeeded_items:
                return f"starts item {index}, which is at work or has succeeded"
            self.live_items.add(index)
        elif index not in self.live_items and kind.split(".")[-2] in ("item", "call"):
            return f"is of item {index}, which is not at work"
        if kind == "item.finished":
            self.live_items.remove(index)
            if payload["status"] == "succeeded":
                self.succeeded_items.add(index)
            if payload["counts"]["succeeded"] != len(self.succeeded_items):
                return f"should count {len(self.succeeded_items)} items that succeeded"
        return None
