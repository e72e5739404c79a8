"""The state machine of one session. Nothing here waits."""

import time

from playcall.actors.context import SessionSetup
from playcall.machine import events
from playcall.machine.events import Effect, Event, Fork, Invoke, Retry
from playcall.machine.fan_out import is_decided
from playcall.machine.position import Position, descriptor, pending_questions, question_of
from playcall.machine.states import FinalState, PlayerState
from playcall.machine.template import render_value
from playcall.machine.transition import armed, transition
from playcall.ports.ports import STATE_TOPIC
from playcall.ports.values import ErrorInfo, PendingQuestion
from playcall.ports.wire import JsonObject, to_json
from playcall.runtime.emitter import NOTICE, Emitter
from playcall.runtime.item_events import item_event, item_started
from playcall.runtime.payloads import located, transition_payload
from playcall.snapshot.checkpoints import Checkpointer
from playcall.snapshot.saved import SavedSession

_STATE_EVENTS = events.BossEvent | events.Joined | events.Stopped


class Engine:
    """Holds a session's position, moves it with `send`, and queues what each move emits."""

    __slots__ = ("_unsent", "emitter", "last_entry", "position", "setup")

    def __init__(
        self, setup: SessionSetup, saved: SavedSession, checkpointer: Checkpointer | None
    ) -> None:
        self.setup = setup
        self.position = saved.position
        self.emitter = Emitter(saved.identity, saved.sequences, checkpointer)
        self._unsent = saved.unsent
        self.last_entry: events.Start | events.Jump | None = None
        """The event that "Start over" sends again."""

    def saved(self) -> SavedSession:
        tokens = self.setup.conversations.snapshot()
        return SavedSession(
            self.setup.identity, self.position, tokens, self.emitter.sequences, self._unsent
        )

    def send(self, event: Event) -> Effect | None:
        playbook, before = self.setup.playbook, self.position
        self.position, effect = transition(playbook, before, event)
        if playbook.timers:  # No checkpoint may lack a deadline.
            self.position, effect = armed(playbook, self.position, effect, time.time())
        if before.fan is not None and not isinstance(event, _STATE_EVENTS):
            self._announce_item(before, event, effect)
        elif event.__struct_config__.tag:
            self._announce(before, event, effect)
        return effect

    def stop_silently(self, error: ErrorInfo) -> None:
        self.position, _ = transition(self.setup.playbook, self.position, events.Stopped(error))

    def emit_unsent(self) -> None:
        """Emit the events that pair up the trace of a process that died."""
        for event in self._unsent:
            self.emitter.trace_in_turn(event.turn_id, event.type, event.payload, event.call_id)
        self._unsent = ()

    def status(
        self,
        message: str,
        data: JsonObject | None = None,
        traced: JsonObject | None = None,
        notice: bool = False,
    ) -> None:
        """``traced`` is for the trace alone. A ``notice`` goes to `Ports.emit_notice`."""
        if self.emitter.heard:
            payload = located(descriptor(self.position))
            if traced:
                payload |= traced
            payload["message"] = message
            if data is not None:
                payload["data"] = to_json(data)
            self.emitter.trace("status.emitted", payload)
        else:
            self.emitter.count("trace")
        self.emitter.put(NOTICE if notice else None, (message, data))

    def trace_transition(
        self, before: Position | None, event: Event | None, questions: list[PendingQuestion]
    ) -> None:
        if not self.emitter.heard:
            self.emitter.count("trace")
            return
        self.emitter.trace("fsm.transition", self._transition(before, event, questions))
        if self.emitter.wants_telemetry:
            self.emitter.put(STATE_TOPIC, self._transition(before, event, questions))

    def _transition(
        self, before: Position | None, event: Event | None, questions: list[PendingQuestion]
    ) -> JsonObject:
        after = self.position
        payload = transition_payload(before, event, after, questions)
        # A boundary that a child's result began has no other event that says how it ended.
        if (
            after.phase == "done"
            and type(final := self.setup.playbook.states[after.at]) is FinalState
        ):
            payload["success"] = final.final == "success"
            if (output := render_value(final.output, after.context)) is not None:
                payload["output"] = to_json(output)
        return payload

    def _announce(self, before: Position, event: Event, effect: Effect | None) -> None:
        playbook, after = self.setup.playbook, self.position
        at_work = type(effect) is Invoke and after.at in after.steps
        questions = [] if at_work else pending_questions(playbook, after)
        self.trace_transition(before, event, questions)

        if type(event) is events.Chose:
            self.status(f"→ {event.guard}")
        elif type(event) is events.Asked:
            self.status("→ needsBossReply")
        if type(effect) is Invoke:
            self._announce_player(effect.step.state_id)
        elif type(effect) is Fork:
            for step in effect.steps:
                self._announce_player(step.state_id)
        elif type(effect) is Retry and type(event) is events.Failed:
            self._announce_retry(event, effect)
        elif after.fan and after.running and not is_decided(playbook, after):
            for step in after.steps.values():
                self.emitter.trace(*item_started(after, step))
        elif after.phase == "failed" and after.error:
            self.status(f"Failed: {after.error.message}", {"error": to_json(after.error)})
        if questions and type(event) is not events.Answer:
            waited = pending_questions(playbook, before) if before.running else []
            known = {pending.question_id for pending in waited}
            for pending in questions:
                if pending.question_id not in known:
                    self.status(pending.question, to_json(pending))

    def _announce_item(self, before: Position, event: Event, effect: Effect | None) -> None:
        if traced := item_event(before, event, self.position, effect):
            self.emitter.trace(*traced)
        if type(effect) is Retry and type(event) is events.Failed:
            self._announce_retry(event, effect)
        elif type(event) is events.Asked:
            pending = question_of(self.setup.playbook, self.position.find(event.key))
            self.status(pending.question, to_json(pending))

    def _announce_retry(self, event: events.Failed, retry: Retry) -> None:
        whose = "" if retry.step.item is None else f" of {retry.step.key}"
        message = f"Starting attempt {retry.step.attempt}{whose} after: {event.error.message}"
        self.status(message, {"error": to_json(event.error)}, notice=True)

    def _announce_player(self, state_id: str) -> None:
        state = self.setup.playbook.working[state_id]
        if type(state) is PlayerState:
            if (message := state.memo.get("status")) is None:
                who = f"⤷ {state.role[0].upper()}{state.role[1:]}"
                message = f"{who}: {state.description}" if state.description else who
                state.memo["status"] = message
            self.status(message)
