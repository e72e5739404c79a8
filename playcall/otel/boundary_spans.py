"""The spans of one boundary: the playbook's, its steps', and their calls'."""

from opentelemetry.trace import Span, Tracer, set_span_in_context

from playcall.agents.cost import Spend
from playcall.otel import attributes
from playcall.otel.attributes import Attributes
from playcall.ports.errors import Aborted, with_subclasses
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import JsonObject
from playcall.trace.reader import TracedCall, TracedStep, TraceReader, child_of

OPENINGS = ("boss.input.received", "apply.started")


class BoundarySpans:
    """Starts and ends spans as it reads the events of one boundary, of which ``event`` is first."""

    def __init__(
        self, tracer: Tracer, event: JsonObject, parent: "BoundarySpans | None", content: bool
    ) -> None:
        self.session_id: str = event["sessionId"]
        self.parent = parent
        self.resumed = event["type"] not in OPENINGS
        """A boundary that a child's result began has no event for its start or its end."""
        self._tracer = tracer
        self._content = content
        self._session = attributes.of_session(event)
        self._reader = TraceReader()
        self._steps: dict[TracedStep | None, Span] = {}
        self._calls: dict[str, tuple[Span, Spend]] = {}
        self._time: int = event["timestamp"] * 1_000_000
        """That of the latest event, here or in a child."""
        self._callers: dict[str, TracedStep | None] = {}
        caller = parent._span_of_caller(event) if parent else None
        name = f"invoke_workflow {event['playbookId']}"
        self._span: Span = self._start(name, caller, attributes.of_boundary(event))
        if content and event["type"] == "boss.input.received":
            attributes.set_input(self._span, event["payload"]["text"])

    @property
    def forked(self) -> bool:
        return any(step and step.group for step in self._steps)

    def read(self, event: JsonObject) -> None:
        boundary: BoundarySpans | None = self
        while boundary:
            boundary._time = max(boundary._time, event["timestamp"] * 1_000_000)
            boundary = boundary.parent
        for seen in self._reader.read(event):
            match seen:
                case TracedStep(outcome=None):
                    group = self._steps.get(seen.group, self._span)
                    kind = "step" if seen.item is None else "land" if seen.landing else "item"
                    place = attributes.of_step(seen, content=self._content)
                    self._steps[seen] = self._start(f"{kind} {seen.state_id}", group, place)
                case TracedStep():
                    self._end_step(self._steps.pop(seen), seen)
                case TracedCall(kind="playbook", finished=False):
                    self._callers[child_of(event) or event["callId"]] = seen.step
                case TracedCall(kind="playbook"):
                    pass
                case TracedCall(finished=False):
                    self._start_call(seen, event)
                case TracedCall():
                    self._end_call(self._calls.pop(event["callId"])[0], seen.details)

    def charge(self, call_id: str, spend: Spend, model: Attributes) -> None:
        """Add to an open call. After a rate limit, each of its tries is charged."""
        if call_id in self._calls:
            span, spent = self._calls[call_id]
            span.set_attributes({**model, **attributes.of_spend(spent + spend)})
            self._calls[call_id] = span, spent + spend

    def end(self, result: JsonObject) -> None:
        """``result`` is a run result in wire form, or as much of one as is known."""
        for span in (*(span for span, _ in self._calls.values()), *reversed(self._steps.values())):
            span.set_attribute("playcall.outcome", result["outcome"])
            span.end(self._time)
        state_id = result.get("stateId")
        ending = {"playcall.outcome": result["outcome"], "playcall.state.id": state_id}
        self._span.set_attributes(attributes.known(ending))
        if result["outcome"] == "failed" or result.get("success") is False:
            attributes.set_error(self._span, result.get("error"), content=self._content)
        if self._content and "output" in result:
            attributes.set_output(self._span, result["output"])
        self._span.end(self._time)

    def _span_of_caller(self, event: JsonObject) -> Span:
        """``event`` is a child's."""
        step = self._callers.pop(event["sessionId"], None)
        step = step or self._callers.pop(event.get("parentCallId", ""), None)
        return self._steps.get(step or next(iter(self._steps), None), self._span)

    def _start_call(self, call: TracedCall, event: JsonObject) -> None:
        agent, step = call.details.get("roleId", call.kind), self._steps.get(call.step, self._span)
        span = self._start(f"invoke_agent {agent}", step, attributes.of_call(event, agent))
        if self._content:
            attributes.set_input(span, call.details["prompt"])
        self._calls[event["callId"]] = span, Spend()

    def _end_call(self, span: Span, details: JsonObject) -> None:
        span.set_attribute("playcall.outcome", details["status"])
        if details["status"] == "error":
            attributes.set_error(span, details.get("error"), content=self._content)
        if self._content and (reply := details.get("finalText", details.get("reply"))):
            attributes.set_output(span, reply)
        span.end(self._time)

    def _end_step(self, span: Span, step: TracedStep) -> None:
        cause, otherwise = step.ending, "stop" if step.item is None else str(step.outcome)
        how = cause.get("guard") or cause.get("type", otherwise)
        for name, count in (step.counts or {}).items():
            if name != "running":
                span.set_attribute(f"playcall.items.{name}", count)
        span.set_attribute("playcall.outcome", how)
        if (status := cause.get("fields", {}).get("exitStatus")) is not None:
            span.set_attribute("process.exit.code", status)
        if "error" in cause and not is_abort(cause["error"]):
            attributes.set_error(span, cause["error"], content=self._content)
        span.end(self._time)

    def _start(self, name: str, parent: Span | None, own: Attributes) -> Span:
        context = None if parent is None else set_span_in_context(parent)
        return self._tracer.start_span(
            name, context, attributes=self._session | own, start_time=self._time
        )


def is_abort(error: JsonObject) -> bool:
    return ErrorInfo(error["name"], "").is_a(KeyboardInterrupt, *with_subclasses(Aborted))
