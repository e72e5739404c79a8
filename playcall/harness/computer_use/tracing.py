"""What the loop writes into a trace. No typed text, app state or full URL gets past it."""

import re
from collections import deque
from typing import Any

from playcall.harness.actors.recorder import Recorder
from playcall.harness.browser.censor import Censor
from playcall.harness.computer_use import actions
from playcall.harness.computer_use.actions import Action
from playcall.harness.computer_use.ports import Observation, Turn
from playcall.harness.evidence.rundir import EVENTS_FILE
from playcall.harness.evidence.trace import BACKSTOP_TITLE, Coord, ItemKind, TraceItem, encode

COUNTS = (
    *("turns", "actions", "materialActions", "screenshots"),
    *("reasonings", "messages", "idleTurns", "noProgressTurns"),
)
_APP_STATE = " App state was read while running, and not stored."


class LoopTracer:
    def __init__(self, recorder: Recorder, censor: Censor) -> None:
        self.recorder = recorder
        self.censor = censor
        self._recent: deque[str] = deque(maxlen=8)
        self._last_material = "none"

    def enter(self, phase: str) -> None:
        """Say where the loop is, for the notice of an error."""
        last = self._recent[-1] if self._recent else "none"
        self.recorder.error_context = f"Phase: {phase}. Last action: {last}."

    def notice(self, title: str, text: str | None = None, status: str = "warning") -> TraceItem:
        return self.recorder.add("notice", title, text and self.censor.diagnostic(text), status)

    async def saw(self, seen: Observation) -> None:
        recorder = self.recorder
        if seen.app_state is not None and _APP_STATE not in recorder.notes:
            recorder.notes += _APP_STATE
        if seen.screenshot:
            frame = await recorder.frame(seen.screenshot)
            self._put("screenshot", f"Frame {recorder.counts['screenshots']}", screenshot_ref=frame)

    def narrate(self, turn: Turn) -> None:
        for action in turn.actions:
            if isinstance(action, actions.Type) and (new := self.censor.learn(action.text)):
                self._censor_earlier_items(new)
        if turn.reasoning:
            self.recorder.add("reasoning", "Reasoning", self.censor(turn.reasoning))
            self.recorder.count("reasonings")
        if turn.message:
            self.message("Message", turn.message)

    def message(self, title: str, text: str) -> TraceItem:
        self.recorder.count("messages")
        return self.recorder.add("message", title, self.censor(text))

    def acted(self, action: Action) -> None:
        """Record an action that the executor may have received."""
        title = self.censor(actions.title(action))
        clicked = isinstance(action, actions.Click | actions.DoubleClick) and action
        self._put("ui_action", title, coord=Coord(clicked.x, clicked.y) if clicked else None)
        self._recent.append(title)
        self.recorder.count("actions")
        if not actions.is_idle(action):
            self._last_material = title
            self.recorder.count("materialActions")

    def not_done(self, how: str, action: Action, error: Exception) -> None:
        # What was refused as the name of a key is often text that the model meant to type.
        title = action.kind if isinstance(action, actions.Keypress) else actions.title(action)
        self.notice(f"{how}: {title}", str(error))

    def backstop(self, cause: str) -> None:
        text = f"{cause}\nLast material action: {self._last_material}\n"
        text += f"Last actions: {'; '.join(self._recent)}"
        frame = self.recorder.last_frame
        self._put("notice", BACKSTOP_TITLE, status="blocked", text=text, screenshot_ref=frame)

    def _put(self, kind: ItemKind, title: str, **more: Any) -> None:
        self.recorder.put(TraceItem(self.recorder.next_id(kind), kind, "completed", title, **more))

    def _censor_earlier_items(self, patterns: list[re.Pattern[str]]) -> None:
        """A model often says what it will type some turns before it does."""
        evidence, edits = self.recorder.evidence, []
        for item in self.recorder.items.values():
            if (said := item.text) and any(pattern.search(said) for pattern in patterns):
                item.text = self.censor(said)
                edits.append((said, item.text))
        if edits:
            events = (evidence.folder / EVENTS_FILE).read_bytes()
            for old, new in edits:
                events = events.replace(b'"text":' + encode(old), b'"text":' + encode(new))
            evidence.write(EVENTS_FILE, events)
