"""The spans of one boundary: the playbook's, its steps', and their calls'."""

from typing import NamedTuple

from opentelemetry.trace import Span, Tracer, set_span_in_context

from playcall.agents.cost import Spend
from playcall.machine.states import AWAIT_REPLY
from playcall.otel import attributes
from playcall.otel.attributes import Attributes
from playcall.ports.wire import JsonObject

_ABORTS = ("Aborted", "KeyboardInterrupt", "LimitReached", "RateLimited", "SpendCapReached")


class OpenCall(NamedTuple):
    span: Span
    spend: Spend


class Turn:
    def __init__(
        self, tracer: Tracer, event: JsonObject, parent: "Turn | None", *, content: bool
    ) -> None:
        self.session_id: str = event["sessionId"]
        self.time = 0
        """That of the latest event, here or in a child."""
        self.parent = parent
        self.resumed = event["type"] not in ("boss.input.received", "apply.started")
        """A boundary that a child's result began has no event for its start or its end."""
        self.calls: dict[str, OpenCall] = {}
        self._tracer = tracer
        self._content = content
        self._session = attributes.of_session(event)
        self._steps: dict[str, Span] = {}
        self.advance(event)
        # A nested call is never a branch, so it is its caller's only step.
        caller = next(iter(parent._steps.values()), parent._span) if parent else None
        name = f"invoke_workflow {event['playbookId']}"
        self._span: Span = self._start(name, caller, attributes.of_turn(event))
        if content and event["type"] == "boss.input.received":
            attributes.set_input(self._span, event["payload"]["text"])

    def advance(self, event: JsonObject) -> None:
        turn: Turn | None = self
        while turn:
            turn.time = max(turn.time, event["timestamp"] * 1_000_000)
            turn = turn.parent

    def start_call(self, kind: str, event: JsonObject) -> None:
        details = event["payload"]
        agent = details.get("roleId", kind)
        step = self._steps.get(details.get("stateId"), self._span)
        span = self._start(f"invoke_agent {agent}", step, attributes.of_call(event, agent))
        if self._content:
            attributes.set_input(span, details["prompt"])
        self.calls[event["callId"]] = OpenCall(span, Spend())

    def finish_call(self, event: JsonObject) -> None:
        if (call := self.calls.pop(event["callId"], None)) is None:
            return
        span, details = call.span, event["payload"]
        span.set_attributes({"playcall.outcome": details["status"]})
        span.set_attributes(attributes.of_spend(call.spend))
        if details["status"] == "error":
            self._fail(span, details.get("error"))
        if self._content and (reply := details.get("finalText", details.get("reply"))):
            attributes.set_output(span, reply)
        span.end(self.time)

    def transition(self, details: JsonObject) -> None:
        cause, running = details["event"], _running(details["state"])
        if span := self._steps.pop(cause.get("stateId"), None):
            self._end_step(span, cause)
        for state_id in [each for each in reversed(self._steps) if each not in running]:
            self._end_step(self._steps.pop(state_id), cause if cause["type"] == "stop" else {})
        for state_id in running:
            if state_id not in self._steps:
                parent = self._span if state_id == running[0] else self._steps[running[0]]
                place: Attributes = {"playcall.state.id": state_id}
                self._steps[state_id] = self._start(f"step {state_id}", parent, place)

    def end(self, result: JsonObject) -> None:
        """``result`` is a run result in wire form, or as much of one as is known."""
        for call in self.calls.values():
            call.span.set_attributes(attributes.of_spend(call.spend))
        for span in (*(call.span for call in self.calls.values()), *reversed(self._steps.values())):
            span.set_attribute("playcall.outcome", result["outcome"])
            span.end(self.time)
        state_id = result.get("stateId")
        ending = {"playcall.outcome": result["outcome"], "playcall.state.id": state_id}
        self._span.set_attributes(attributes.known(ending))
        if result["outcome"] == "failed" or result.get("success") is False:
            self._fail(self._span, result.get("error"))
        if self._content and "output" in result:
            attributes.set_output(self._span, result["output"])
        self._span.end(self.time)

    def _end_step(self, span: Span, cause: JsonObject) -> None:
        how = cause.get("guard") or cause.get("type", "stop")
        span.set_attribute("playcall.outcome", how)
        if (status := cause.get("fields", {}).get("exitStatus")) is not None:
            span.set_attribute("process.exit.code", status)
        if "error" in cause and not is_abort(cause["error"]):
            self._fail(span, cause["error"])
        span.end(self.time)

    def _start(self, name: str, parent: Span | None, own: Attributes) -> Span:
        context = None if parent is None else set_span_in_context(parent)
        return self._tracer.start_span(
            name, context, attributes=self._session | own, start_time=self.time
        )

    def _fail(self, span: Span, error: JsonObject | None) -> None:
        attributes.set_error(span, error, content=self._content)


def is_abort(error: JsonObject) -> bool:
    return error["name"] in _ABORTS


def _running(state: JsonObject) -> list[str]:
    """The states that are at work: one, or a parallel state and then its branches."""
    if state["quiescent"]:
        return []
    active: list[str] = state["activeStateIds"]
    branches = state["value"][active[0]] if isinstance(state["value"], dict) else {}
    return [state_id for state_id in active if branches.get(state_id) != AWAIT_REPLY]
