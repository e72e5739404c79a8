"""From trace events to spans. Nothing is kept of a session between its boundaries."""

from typing import Self, final

from opentelemetry.trace import TracerProvider, get_tracer

from playcall.agents.cost import Spend
from playcall.otel.attributes import Attributes
from playcall.otel.turn import Turn, is_abort
from playcall.ports.ports import TRACE_TOPIC
from playcall.ports.wire import JsonObject

_AGENTS = ("player", "captain", "judge")
_OPENINGS = ("boss.input.received", "apply.started")


@final
class Spans:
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
        self._turns: dict[str, Turn] = {}

    def emit(self, topic: str, payload: JsonObject) -> None:
        """Take what ``emit_telemetry`` was given. Topics other than the trace are ignored."""
        if topic != TRACE_TOPIC:
            return
        event, kind, session_id = payload, payload["type"], payload["sessionId"]
        if kind in _OPENINGS or kind == "session.disposed":
            self._end(session_id, {"outcome": "unfinished"})
        if kind in _OPENINGS or (session_id not in self._turns and _resumes(event)):
            parent = self._turns.get(event.get("parentSessionId", ""))
            self._turns[session_id] = Turn(self._tracer, event, parent, content=self._content)
        if turn := self._turns.get(session_id):
            turn.advance(event)
            if result := self._follow(turn, event):
                self._end(session_id, result)
                parked = result["outcome"] in ("quiescent", "suspended", "failed")
                # No event says that a resumed caller is suspended again, but its child's does.
                while parked and (turn := turn.parent) and turn.resumed:
                    self._end(turn.session_id, {"outcome": "suspended"})

    def close(self) -> None:
        """End, as ``unfinished``, what is still open, as after a crash."""
        for session_id in reversed(list(self._turns)):
            self._end(session_id, {"outcome": "unfinished"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _charge(self, session_id: str, call_id: str, spend: Spend, model: Attributes) -> None:
        """Add to an open call. After a rate limit, each of its tries is charged."""
        if (turn := self._turns.get(session_id)) and (call := turn.calls.get(call_id)):
            call.span.set_attributes(model)
            turn.calls[call_id] = call._replace(spend=call.spend + spend)

    def _follow(self, turn: Turn, event: JsonObject) -> JsonObject | None:
        """Return the boundary's result, if this event ends it."""
        details: JsonObject = event["payload"]
        match event["type"].split("."):
            case [kind, "call", "started"] if kind in _AGENTS:
                turn.start_call(kind, event)
            case [kind, "call", "finished"] if kind in _AGENTS:
                turn.finish_call(event)
            case ["fsm", "transition"]:
                turn.transition(details)
                if turn.resumed and details["state"]["quiescent"]:
                    return _result_of_rest(details)
            case ["boss", "input", "settled"]:
                return details
            case ["apply", "finished"]:
                if run := details.get("run"):
                    return {**run, "stateId": run["state"].get("stateId")}
                return _stopped(details["error"]) if "error" in details else {"outcome": "rejected"}
        return None

    def _end(self, session_id: str, result: JsonObject) -> None:
        if turn := self._turns.pop(session_id, None):
            turn.end(result)


def _resumes(event: JsonObject) -> bool:
    """Whether an event outside any open turn shows that a child's result has begun one."""
    cause = event["payload"]["event"]["type"] if event["type"] == "fsm.transition" else None
    return cause in ("outcome", "failure")


def _result_of_rest(transition: JsonObject) -> JsonObject:
    state = transition["state"]
    if state.get("stateId") == "failed":
        return _stopped(transition["event"].get("error"))
    outcome = "terminal" if state["status"] == "done" else "quiescent"
    success = transition.get("success")
    return {"outcome": outcome, "stateId": state.get("stateId"), "success": success}


def _stopped(error: JsonObject | None) -> JsonObject:
    return {"outcome": "aborted" if error and is_abort(error) else "failed", "error": error}
