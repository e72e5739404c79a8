"""The end of a session, read in a time that does not depend on how long the session is."""

import contextlib
from typing import Self

import attrs

from playcall.host import Explanation, Listing, explain
from playcall.pages.timeline import Timeline
from playcall.ports.wire import JsonObject
from playcall.snapshot.store import SessionStore
from playcall.trace.reader import stays_in_fan_out

_WHOLE_FAN_OUT = 1000
"""A fan-out of up to so many items is read from its start, so that all of them are shown..."""
_MOST_EVENTS = 60_000
"""...unless that takes more events than this."""
_SPARE_CALLS = 64
"""Calls that have a record, but are not in the trace yet."""


@attrs.frozen
class Window:
    """A session with its latest steps."""

    session: Explanation
    timeline: Timeline
    cursor: int
    """Where its trace ends."""
    whole: bool

    @classmethod
    async def read(cls, store: SessionStore, listing: Listing, steps: int) -> Self:
        """Read at least so many steps, if the session has them."""
        session_id, roots = listing.session_id, [listing.session_id]
        if listing.playbook_id is None:
            roots = (await explain(store, session_id, last_calls=0)).roots
        cursor = await store.cursor(session_id)
        end = _TraceEnd(steps)
        whole = await end.read(store, roots)
        # Each try after a rate limit has a record too, so the trace gives only a first guess.
        wanted = len(end.calls) + _SPARE_CALLS
        while True:
            session = await explain(store, session_id, last_calls=wanted)
            missing = end.calls - {(it.session_id, it.call_id) for it in session.calls}
            if len(session.calls) < wanted or not missing or wanted > 16 * len(end.events):
                return cls(session, Timeline(end.events[::-1], session), cursor, whole)
            wanted *= 4


class _TraceEnd:
    """Reads a trace backwards until it has enough."""

    def __init__(self, steps: int) -> None:
        self.events: list[JsonObject] = []
        self.calls: set[tuple[str | None, str | None]] = set()
        self._steps_left = steps
        self._fan_outs: set[tuple[str, str]] = set()

    async def read(self, store: SessionStore, roots: list[str]) -> bool:
        """Return whether it came to the start."""
        just_read_a_fan_out = False
        for root in reversed(roots):
            pages = store.trace_pages(root, nested=True, before=await store.cursor(root) + 1)
            async with contextlib.aclosing(pages):  # type: ignore[type-var]
                async for _, events in pages:
                    if self._has_enough() and not just_read_a_fan_out:
                        return False
                    # One more page then shows what led to it.
                    just_read_a_fan_out = bool(self._fan_outs) and not self._has_enough()
                    for event in reversed(events):
                        self._take(event)
        return True

    def _has_enough(self) -> bool:
        return self._steps_left <= 0 and (not self._fan_outs or len(self.events) > _MOST_EVENTS)

    def _take(self, event: JsonObject) -> None:
        self.events.append(event)
        session_id, payload = event["sessionId"], event["payload"]
        match event["type"].split("."):
            case ["fsm", "transition"]:
                self._steps_left -= 1
                if not stays_in_fan_out(payload):
                    self._fan_outs.discard((session_id, payload["state"].get("stateId")))
            case ["item", "started" | "moved" | "finished" as moment]:
                if self._steps_left > 0 and payload["counts"]["total"] <= _WHOLE_FAN_OUT:
                    self._fan_outs.add((session_id, payload["stateId"]))
                self._steps_left -= moment == "finished"
            case ["player" | "captain" | "judge", "call", "finished"] if payload["status"] == "ok":
                self.calls.add((session_id, event["callId"]))
