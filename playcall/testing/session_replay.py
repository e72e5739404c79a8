"""Replaying one session of a trace against the playbook as it is now.

The trace supplies all that came from outside: the Boss's words, replies, exit statuses, what Git
found, failures and aborts, in their order. The playbook supplies the rest, and that is compared.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from playcall.actors.changes import NOTE
from playcall.actors.judging.judge import without_reason
from playcall.actors.script import digest_of
from playcall.machine import events
from playcall.machine.events import Asked, Chose, Event, Failed, Replied
from playcall.machine.fan_out import has_room
from playcall.machine.inputs import read_input
from playcall.machine.items import label_of
from playcall.machine.playbook import Playbook
from playcall.machine.position import (
    ParkedChild,
    Position,
    Step,
    StepKey,
    descriptor,
    item_key,
    pending_questions,
)
from playcall.machine.states import EXIT_STATUS, NEEDS_REPLY, AgentState, FunctionState, ScriptState
from playcall.ports.errors import (
    AdjudicationError,
    GitError,
    InputError,
    WorkflowError,
)
from playcall.ports.results import (
    ScriptRequest,
    ScriptResult,
)
from playcall.ports.wire import Json, JsonObject, to_json
from playcall.runtime.control import result_of
from playcall.runtime.item_events import PUBLIC_NOTES
from playcall.testing.divergence import Aspect, Divergence
from playcall.testing.recorded import (
    Unfinished,
    as_git_found,
    as_returned,
    port_result,
    script_fields,
)
from playcall.testing.simulation import CallRequest, Request, Simulation
from playcall.trace.reader import ItemMove, TracedCall, TracedStep, TraceReader, Transition, key_in

_FROM_OUTSIDE = events.Start | events.Answer | events.Jump | events.Resume | events.TimedOut
_ANNOUNCED = _FROM_OUTSIDE | Chose | Asked | Failed | events.Joined | events.Stopped | events.Roused
_NOBODY = "no further call"
_ENDINGS = {True: "success", False: "failure", None: "not final"}


class SessionReplay(Simulation):
    """Moves a playbook as its recorded session moved, and raises `Divergence` where it cannot."""

    def __init__(self, playbook: Playbook, options: JsonObject) -> None:
        super().__init__(playbook, options)
        self.steps = 0
        """How many attempts have ended."""
        self._reader = TraceReader()
        self._replayed: dict[str, int] = {}
        """For each open step, how many of its calls have already moved the machine."""
        self._traced = TracedStep("")
        self._unread: Iterator[TracedCall] = iter(())
        self._ending: Event | None = None
        self._parked: dict[str, TracedStep] = {}
        """The branches and items that wait for a child."""
        self._returned: TracedStep | None = None
        """One of them, from the end of its call to the next move of the machine."""

    def take(self, event: JsonObject) -> None:
        payload = event["payload"]
        self.identities |= payload.get("script", payload).get("identities", {})
        for seen in self._reader.read(event):
            match seen:
                case Transition():
                    self._take_transition(msgspec.convert(seen.cause, _ANNOUNCED), payload)
                case ItemMove():
                    self._take_item_move(seen)
                case TracedStep():
                    self._replayed.pop(seen.key, None)
                case TracedCall(step=TracedStep() as step):
                    self._take_call(seen, step)
        if event["type"] == "item.noted":
            notes = {name: payload.get(name) for name in PUBLIC_NOTES}
            self.move(events.Noted(StepKey(key_in(payload)), notes))
        elif event["type"] == "item.roused":
            self._returned = None
            self.move(events.Roused(StepKey(key_in(payload)), payload.get("text")))
        settled = event["type"] in ("boss.input.settled", "apply.finished")
        if settled and (run := payload.get("run", payload)).get("outcome") == "terminal":
            self.check_output(run.get("output"))

    def check_output(self, output: Json) -> None:
        result, at = result_of(self.playbook, self.position), self.position.at
        _compare(at, "output", "the output", _as_text(output), _as_text(result.output))

    def answer(self, request: Request) -> Any:
        recorded = next(self._unread, None)
        state_id, digest = self._traced.key, self._traced.script_digest
        if recorded is None and isinstance(request, ScriptRequest):
            if digest and self._ending:
                return self._script_result(request, self._ending)
            if isinstance(self._ending, Failed):
                raise WorkflowError("the script did not end")
        elif recorded is None and self._ending is None:
            raise Unfinished
        was = "a script" if recorded is None and digest else _callee(recorded)
        _compare(state_id, "call", "the call", was, _callee(request))
        assert recorded is not None
        assert isinstance(request, CallRequest)
        key = "text" if request.kind == "playbook" else "prompt"
        what = f"the {key} for {_callee(request)}"
        was, now = recorded.details[key], request.details[key]
        if request.kind == "judge":  # The reason for a refusal is worded anew in each release.
            was, now = without_reason(was), without_reason(now)
        elif note := recorded.details.get(NOTE):
            was = "".join(was.rsplit(note, 1))
        _compare(state_id, "prompt", what, was, now)
        return port_result(recorded)

    def _take_call(self, call: TracedCall, traced: TracedStep) -> None:
        state_id = traced.key
        if self._parked.get(state_id) is traced:
            self._returned, phase = self._parked.pop(state_id), self.position.phase
            self.move(events.ChildEnded(StepKey(state_id)))
            self.position = replace(self.position, phase=phase)  # It may only have been dismissed.
        if call.finished and call.kind not in ("player", "captain"):
            return
        step = self.position.steps.get(StepKey(state_id))
        if step and step.finished is not None:  # Only Git could say what there is to mend.
            return
        if not call.finished and call.kind != "judge" and step and step.reply is not None:
            # Git contradicted that reply, or it came just as another branch broke the run.
            self.move(events.Breached(step.key, ""))
            self._replayed[state_id] = len(traced.calls) - 1
        with contextlib.suppress(Unfinished):
            if isinstance(event := self._attempt(state_id, None), Replied):
                self.move(event)
                self._replayed[state_id] = len(traced.calls)

    def _take_transition(self, event: Event, payload: JsonObject) -> None:
        source = getattr(event, "key", None) or getattr(event, "state_id", self.position.at)
        if isinstance(event, Chose | Asked | Failed):
            event = self._end_step(event)
            self._move_step(event)
        elif isinstance(event, events.Start):
            try:
                event = replace(event, fields=read_input(self.playbook, event.text))
            except InputError as error:
                raise Divergence(source, "route", "the input", event.text, str(error)) from None
            self._returned = None
            self.move(event)
        else:
            self._check_possible(event)
            if isinstance(event, events.Joined | events.Stopped):
                for branch in self._reader.open_steps.values():
                    if branch.item is None:
                        self._park(branch)
            self._returned = None
            self.move(event)

        questions = to_json(pending_questions(self.playbook, self.position))
        recorded = payload.get("pendingBossQuestions", [])
        was = _place(payload["state"]["value"], recorded)
        now = _place(descriptor(self.position)["value"], questions)
        if was != now:
            why = f" ({self.position.error.message})" if self.position.error else ""
            cause = _label(event)
            raise Divergence(
                source, "route", "the route", f"{cause} → {was}", f"{cause} → {now}{why}"
            )
        if counts := payload["state"].get("items"):
            total = len(self.position.fan.values) if self.position.fan else 0
            _compare(
                self.position.at, "route", "the number of items", f"{counts['total']}", f"{total}"
            )
        for old, new in zip(recorded, questions, strict=True):
            _compare(new["questionId"], "prompt", "the question", old["question"], new["question"])
        self.steps += isinstance(event, Chose | Asked | Failed)
        if "success" in payload:
            success = result_of(self.playbook, self.position).success
            was, now = _ENDINGS[payload["success"]], _ENDINGS[success]
            _compare(self.position.at, "route", "the ending", was, now)
            if "output" in payload:
                self.check_output(payload["output"])

    def _take_item_move(self, move: ItemMove) -> None:
        key, payload = StepKey(move.key), move.payload
        if move.status == "running":
            self._start_item(key, payload)
            return
        self._at_work(key)
        if not move.cause:
            self._park(self._reader.open_steps[key])
            return
        event = msgspec.convert(move.cause, Chose | Asked | Failed | events.Landed)
        if not isinstance(event, events.Landed) and not self._failed_in_git(event):
            event = self._end_step(event)
        self._move_step(event)
        self.steps += 1
        _compare(key, "route", "the item", move.status, _status_of(self.position, payload["item"]))

    def _start_item(self, key: StepKey, payload: JsonObject) -> None:
        """How many items work at once is not compared, so ``concurrency`` is free to change."""
        if self._returned is not None and self._returned.key == key:
            self.position = replace(self.position, phase="busy")
            self.move(events.Recalled(key))
        elif key not in self.position.steps and (fan := self.position.fan):
            self.position = replace(self.position, fan=replace(fan, window=len(fan.values)))
            if has_room(self.playbook, self.position):
                self.move(events.Admitted())
        self._at_work(key)
        assert self.position.fan is not None
        label = label_of(self.position.fan.values[payload["item"]])
        _compare(key, "prompt", "the item", payload["label"], label)

    def _failed_in_git(self, event: Chose | Asked | Failed) -> bool:
        """Whether an item failed in its landing, or while its worktree was made."""
        step, traced = self.position.steps[event.key], self._reader.open_steps[event.key]
        if not isinstance(event, Failed):
            return False
        worked = traced.calls or traced.script_digest or event.fields or self._returned
        return step.finished is not None or event.error.is_a(GitError) or not worked

    def _park(self, traced: TracedStep) -> None:
        if traced.calls and not traced.calls[-1].finished:
            self._parked[traced.key] = traced
            self.move(events.ChildParked(StepKey(traced.key), ParkedChild("", "", "", "")))

    def _move_step(self, event: Event) -> None:
        self.move(event)
        if self._returned is not None:
            self._returned = None
            self.move(events.Continued())

    def _at_work(self, key: str) -> Step:
        if key not in self.position.steps or not self.position.running:
            now = _place(descriptor(self.position)["value"], [])
            raise Divergence(key, "route", "the state at work", key, now)
        return self.position.steps[StepKey(key)]

    def _end_step(self, recorded: Chose | Asked | Failed) -> Event:
        state_id, was = recorded.key, _label(recorded)
        if self._returned is not None:
            self.position = replace(self.position, phase="busy")
        try:
            event = self._attempt(state_id, recorded)
        except AdjudicationError as error:
            if isinstance(recorded, Failed) and recorded.error.is_a(AdjudicationError):
                return recorded  # It fails an item, where it would stop a lone step's run.
            raise Divergence(state_id, "route", "the outcome", was, str(error)) from None
        state = self.playbook.working[self._traced.state_id]
        if isinstance(event, Chose) and isinstance(state, AgentState) and state.changes:
            event = as_git_found(event, recorded, state.commits)
        _compare(state_id, "route", "the outcome", was, _label(event))
        if isinstance(state, ScriptState) and isinstance(event, Chose | Failed):
            # As they were recorded: an earlier release kept a capture's last newline.
            event = replace(event, fields=script_fields(state, recorded))
        if isinstance(event, Failed) and isinstance(recorded, Failed):
            return replace(event, error=recorded.error)
        return event

    def _attempt(self, state_id: str, ending: Event | None) -> Event:
        """Run the step from its start, on the calls that the trace has shown of it so far."""
        step = self._at_work(state_id)
        traced = self._returned or self._reader.open_steps.get(state_id)
        self._traced = traced or TracedStep(step.state_id, item=step.item)
        self._unread = iter(self._traced.calls[self._replayed.get(state_id, 0) :])
        self._ending = ending
        if isinstance(state := self.playbook.working[step.state_id], FunctionState):
            was = "a script" if self._traced.script_digest else _callee(next(self._unread, None))
            _compare(state_id, "call", "the call", was, _NOBODY)
            assert ending is not None
            return as_returned(step, state, ending)
        event = self.attempt(step)
        _compare(state_id, "call", "the call", _callee(next(self._unread, None)), _NOBODY)
        return event

    def _script_result(self, request: ScriptRequest, ending: Event) -> ScriptResult:
        state_id = self._traced.key
        if self._traced.script_digest != digest_of(request):
            script = [*(f"{name}={text}" for name, text in request.env.items()), request.command]
            script += [] if request.stdin is None else [request.stdin]
            was = "(another; a trace keeps only its digest)"
            raise Divergence(state_id, "script", "the command or its env", was, "\n".join(script))
        state = self.playbook.working[request.state_id]
        assert isinstance(state, ScriptState)
        fields = script_fields(state, ending)
        if new := [f"{key}: {name}" for (key, *_), name in state.writes() if name not in fields]:
            raise Divergence(state_id, "script", "what is captured", "nothing", new[0])
        # After exit 0, only a want of JSON fails a step.
        return ScriptResult(
            fields[EXIT_STATUS], stdout="" if isinstance(ending, Failed) else "null"
        )

    def _check_possible(self, event: Event) -> None:
        at = self.position.at
        if isinstance(event, events.Resume):
            _compare(event.state_id, "route", "the state that stopped", event.state_id, at)
        elif isinstance(event, events.TimedOut) and at not in self.playbook.timers:
            raise Divergence(at, "route", "the route", "a timeout", "no timeout")
        elif isinstance(event, events.Jump) and event.state_id not in self.playbook.jumps:
            raise Divergence(at, "route", "the route", f"jump → {event.state_id}", "no such jump")


def _compare(state_id: str, aspect: Aspect, what: str, recorded: str, replayed: str) -> None:
    if recorded != replayed:
        raise Divergence(state_id, aspect, what, recorded, replayed)


def _status_of(position: Position, index: int) -> str:
    if step := position.steps.get(item_key(position.at, index)):
        return "retrying" if step.finished is None else "landing"
    item = position.fan.items.get(index) if position.fan else None
    return item.status if item else "no item"


def _callee(call: Request | TracedCall | None) -> str:
    if call is None or isinstance(call, ScriptRequest):
        return "a script" if call else _NOBODY
    if call.kind == "captain":
        return "the Captain" + " without tools" * ("allowedTools" in call.details)
    if call.kind == "playbook":
        return f"the playbook {call.details['playbookId']}"
    return f"the {call.details['roleId']}" if call.kind == "player" else "the judge"


def _label(event: Event) -> str:
    if isinstance(event, Chose):
        return event.guard
    return NEEDS_REPLY if isinstance(event, Asked) else events.name_of(event)


def _place(value: Json, questions: list[JsonObject]) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    askers = ", ".join(question["questionId"] for question in questions)
    return f"{text} (asked by {askers})" if askers else text


def _as_text(value: Json) -> str:
    return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
