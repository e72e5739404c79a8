"""Spans with the token usage that `playcall.host` knows: as it runs, or from its store."""

from collections import defaultdict, deque
from collections.abc import Iterable

from opentelemetry.trace import TracerProvider

from playcall.agents.contract import Reply
from playcall.agents.cost import Spend
from playcall.host import AgentCall, CallRecord, Observer
from playcall.otel.attributes import of_model
from playcall.otel.spans import Spans
from playcall.ports.ports import TRACE_TOPIC
from playcall.ports.wire import JsonObject


class SpanObserver(Observer):
    """An observer for any number of runs, under any host. The arguments are those of `Spans`."""

    def __init__(
        self, tracer_provider: TracerProvider | None = None, *, content: bool = False
    ) -> None:
        self.spans = Spans(tracer_provider, content=content)

    async def telemetry(self, topic: str, payload: JsonObject) -> None:
        self.spans.emit(topic, payload)

    async def call_finished(self, call: AgentCall, reply: Reply, spend: Spend) -> None:
        if call.identity is not None:
            model = of_model(call.agent.adapter, call.agent.model, reply.usage.model)
            self.spans._charge(call.identity.session_id, call.kind, call.role, spend, model)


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
        calls: The run's ``calls``, for tokens and cost. They are matched to the trace's calls of
            the same state in order.
    """
    records: defaultdict[tuple[str | None, ...], deque[CallRecord]] = defaultdict(deque)
    for record in calls:
        records[record.kind, record.playbook_id, record.state_id].append(record)
    with Spans(tracer_provider, content=content) as spans:
        for event in events:
            kind, _, phase = event["type"].partition(".call.")
            if phase == "finished":
                details = event["payload"]
                waiting = records[kind, event["playbookId"], details.get("stateId")]
                for record in _take(waiting, details["status"]):
                    model, role = of_model(None, None, record.model), details.get("roleId")
                    spans._charge(event["sessionId"], kind, role, record.spend, model)
            spans.emit(TRACE_TOPIC, event)


def _take(records: deque[CallRecord], status: str) -> list[CallRecord]:
    """A traced call has a record for each try at a rate limit, and none if a cap prevented it."""
    taken = []
    while records and not (status == "aborted" and records[0].status == "ok"):
        taken.append(records.popleft())
        if status != "ok" or taken[-1].status == "ok":
            break
    return taken
