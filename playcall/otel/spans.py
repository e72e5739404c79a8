"""From trace events to spans. Nothing is kept of a session between its boundaries."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import final

from opentelemetry.trace import TracerProvider, get_tracer

from playcall.agents.contract import Reply
from playcall.agents.cost import Spend
from playcall.host import AgentCall, CallRecord, Observer
from playcall.otel.attributes import Attributes, of_model
from playcall.otel.boundary_spans import OPENINGS, BoundarySpans, is_abort
from playcall.ports.ports import TRACE_TOPIC
from playcall.ports.wire import JsonObject


@final
class Spans(AbstractContextManager["Spans"]):
    """A sink for the telemetry of any number of sessions. Give a child its parent's.

    A root session's boundary is a child of the span that is current where it is emitted.

    Args:
        tracer_provider: The default is the global one.
        content: Whether to record prompts, replies, outputs and the messages of errors.
    """

    def __init__(
        self, tracer_provider: TracerProvider | None = None, *, content: bool = False
    ) -> None:
        self._tracer = get_tracer("playcall", tracer_provider=tracer_provider)
        self._content = content
        self._open: dict[str, BoundarySpans] = {}

    def emit(self, topic: str, payload: JsonObject) -> None:
        """Take what ``emit_telemetry`` was given. Topics other than the trace are ignored."""
        if topic != TRACE_TOPIC:
            return
        event, kind, session_id = payload, payload["type"], payload["sessionId"]
        if kind in OPENINGS or kind == "session.disposed":
            self._end(session_id, {"outcome": "unfinished"})
        if kind in OPENINGS or (session_id not in self._open and _resumes(event)):
            parent = self._open.get(event.get("parentSessionId", ""))
            self._open[session_id] = BoundarySpans(self._tracer, event, parent, self._content)
        if boundary := self._open.get(session_id):
            boundary.read(event)
            if result := _result(event, resumed=boundary.resumed):
                self._end(session_id, result)
                parked = result["outcome"] in ("quiescent", "suspended", "failed")
                # No event says that a resumed caller is suspended again, but its child's does.
                while parked and (boundary := boundary.parent) and boundary.resumed:
                    if boundary.forked:  # Its join will say so.
                        break
                    self._end(boundary.session_id, {"outcome": "suspended"})

    def close(self) -> None:
        """End, as ``unfinished``, what is still open, as after a crash."""
        for session_id in reversed(list(self._open)):
            self._end(session_id, {"outcome": "unfinished"})

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _charge(self, session_id: str, call_id: str, spend: Spend, model: Attributes) -> None:
        if boundary := self._open.get(session_id):
            boundary.charge(call_id, spend, model)

    def _end(self, session_id: str, result: JsonObject) -> None:
        if boundary := self._open.pop(session_id, None):
            boundary.end(result)


class SpanObserver(Observer):
    """An observer for any number of runs, under any host. The arguments are those of `Spans`."""

    def __init__(
        self, tracer_provider: TracerProvider | None = None, *, content: bool = False
    ) -> None:
        self.spans = Spans(tracer_provider, content=content)

    async def telemetry(self, topic: str, payload: JsonObject) -> None:
        self.spans.emit(topic, payload)

    async def call_finished(self, call: AgentCall, reply: Reply, spend: Spend) -> None:
        if call.identity is not None and call.call_id is not None:
            model = of_model(call.agent.adapter, call.agent.model, reply.usage.model)
            self.spans._charge(call.identity.session_id, call.call_id, spend, model)


def export(
    events: Iterable[JsonObject],
    tracer_provider: TracerProvider | None = None,
    *,
    calls: Iterable[CallRecord] = (),
    content: bool = False,
) -> None:
    """Make the spans of a recorded trace, with the times at which things happened.

    Args:
        events: From ``store.trace(session_id, nested=True)``, or the lines of a trace file.
        calls: The run's ``calls``, for tokens and cost.
    """
    records: defaultdict[tuple[str | None, str | None], list[CallRecord]] = defaultdict(list)
    for record in calls:
        records[record.session_id, record.call_id].append(record)
    with Spans(tracer_provider, content=content) as spans:
        for event in events:
            spans.emit(TRACE_TOPIC, event)
            if event["type"].endswith(".call.started"):
                call = event["sessionId"], event["callId"]
                for record in records.pop(call, ()):
                    spans._charge(*call, record.spend, of_model(None, None, record.model))


def _result(event: JsonObject, *, resumed: bool) -> JsonObject | None:
    """Return the boundary's result, if this event ends it."""
    details: JsonObject = event["payload"]
    match event["type"]:
        case "fsm.transition" if resumed and details["state"]["quiescent"]:
            return _quiescent_result(details)
        case "boss.input.settled":
            return details
        case "apply.finished":
            if run := details.get("run"):
                return {**run, "stateId": run["state"].get("stateId")}
            return _stopped(details["error"]) if "error" in details else {"outcome": "rejected"}
    return None


def _resumes(event: JsonObject) -> bool:
    """Whether an event outside any open boundary shows that a child's result has begun one."""
    cause = event["payload"]["event"]["type"] if event["type"] == "fsm.transition" else None
    return cause in ("outcome", "failure") or event["type"] == "item.started"


def _quiescent_result(transition: JsonObject) -> JsonObject:
    state = transition["state"]
    if state.get("stateId") == "failed":
        return _stopped(transition["event"].get("error"))
    outcome = "terminal" if state["status"] == "done" else "quiescent"
    success = transition.get("success")
    return {"outcome": outcome, "stateId": state.get("stateId"), "success": success}


def _stopped(error: JsonObject | None) -> JsonObject:
    return {"outcome": "aborted" if error and is_abort(error) else "failed", "error": error}
