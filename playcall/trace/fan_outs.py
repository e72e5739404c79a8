"""How far each fan-out of a run has got, and which of its items have not succeeded."""

from collections.abc import Iterator

import attrs

from playcall.ports.wire import JsonObject
from playcall.trace.reader import child_of, stays_in_fan_out, step_key

AT_WORK = ("running", "retrying", "landing")


@attrs.define(kw_only=True)
class ItemStatus:
    """``status`` is one of `AT_WORK`, ``waiting``, ``failed``, ``cancelled`` or ``stopped``."""

    key: str
    """With the items that it is inside of, as in ``batch[0]/port[3]``."""
    label: str
    status: str
    error: str | None = None


@attrs.define(kw_only=True)
class FanOutStatus:
    """The latest visit to an `each` state."""

    key: str
    playbook_id: str
    session_id: str
    state_id: str
    total: int = 0
    succeeded: int = 0
    failed: int = 0
    waiting: int = 0
    running: int = 0
    over: bool = False
    """Whether the run has left the state. Items that have no ending then were cancelled."""
    items: dict[int, ItemStatus] = attrs.Factory(dict)
    """Those that have begun and have not succeeded, by index."""

    def __str__(self) -> str:
        rest = self.total - self.succeeded - self.failed
        parts = {"failed": self.failed}
        if self.over:
            parts["cancelled"] = rest
        else:
            parts |= {"waiting for you": self.waiting, "at work": self.running}
            parts["to do"] = rest - self.waiting - self.running
        others = (f"{count:,} {word}" for word, count in parts.items() if count)
        return ", ".join([f"{self.succeeded:,} of {self.total:,} succeeded", *others])

    @property
    def nested(self) -> bool:
        """Whether it is inside an item of another."""
        return self.key != self.state_id

    def item_key(self, index: int) -> str:
        return step_key(self.key, index)

    def count(self, counts: JsonObject) -> None:
        for name in "total", "succeeded", "failed", "waiting", "running":
            setattr(self, name, counts[name])


class FanOuts:
    """Reads the events of a run and of all its children, in order.

    Of a child that has closed, it keeps only the fan-outs in which an item failed.
    """

    def __init__(self) -> None:
        self._by_session: dict[str, dict[str, FanOutStatus]] = {}
        self._items: dict[str, tuple[FanOutStatus, int]] = {}

    def __iter__(self) -> Iterator[FanOutStatus]:
        # A live view reads from its own thread, so each loop is over a copy.
        return (it for session in list(self._by_session.values()) for it in list(session.values()))

    def find(self, session_id: str, state_id: str) -> FanOutStatus | None:
        return self._by_session.get(session_id, {}).get(state_id)

    def item_of(self, session_id: str) -> tuple[FanOutStatus, int] | None:
        """The innermost item whose work a child session does."""
        return self._items.get(session_id)

    def read(self, event: JsonObject) -> None:
        session_id, payload = event["sessionId"], event["payload"]
        if (parent := event.get("parentSessionId")) in self._items:
            self._items.setdefault(session_id, self._items[parent])
        match event["type"].split("."):
            case ["item", "started" | "moved" | "finished"]:
                self._move(self._status(event, payload["stateId"]), payload)
            case ["fsm", "transition"]:
                self._transition(event, payload)
            case ["playbook", "call", "started"] if child := child_of(event):
                self._items[child] = self._status(event, payload["stateId"]), payload["item"]
            case ["session", "disposed"]:
                self._items.pop(session_id, None)
                own = self._by_session.get(session_id, {}).values()
                if parent and not any(it.failed for it in own):
                    self._by_session.pop(session_id, None)

    def _status(self, event: JsonObject, state_id: str) -> FanOutStatus:
        session_id = event["sessionId"]
        if (found := self.find(session_id, state_id)) is None:
            outer = self._items.get(session_id)
            found = self._by_session.setdefault(session_id, {})[state_id] = FanOutStatus(
                key=f"{outer[0].item_key(outer[1])}/{state_id}" if outer else state_id,
                playbook_id=event["playbookId"],
                session_id=session_id,
                state_id=state_id,
            )
        return found

    def _move(self, fan_out: FanOutStatus, payload: JsonObject) -> None:
        fan_out.count(payload["counts"])
        index, status = payload["item"], payload.get("status", "running")
        if status == "succeeded":
            fan_out.items.pop(index, None)
            return
        error = payload.get("event", {}).get("error", {}).get("message")
        key = fan_out.item_key(index)
        fan_out.items[index] = ItemStatus(
            key=key, label=payload["label"], status=status, error=error
        )

    def _transition(self, event: JsonObject, payload: JsonObject) -> None:
        own = self._by_session.get(event["sessionId"], {})
        state, kind = payload["state"], payload["event"]["type"]
        counts, stays = state.get("items"), stays_in_fan_out(payload)
        for fan_out in (it for it in own.values() if not it.over):
            fan_out.over, fan_out.running = not stays, 0
            for item in fan_out.items.values():
                if item.status in AT_WORK or (fan_out.over and item.status != "failed"):
                    item.status = "cancelled" if kind == "join" or fan_out.over else "stopped"
            if stays:
                fan_out.count(counts)
            if stays and not fan_out.failed:  # A resume has lined them up again.
                for item in (it for it in fan_out.items.values() if it.status == "failed"):
                    item.status = "stopped"
        if counts and not state["quiescent"]:
            if not stays:
                own.pop(state["stateId"], None)
            self._status(event, state["stateId"]).count(counts)
