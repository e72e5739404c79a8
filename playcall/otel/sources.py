"""Spans with the token usage that `playcall.host` knows: as it runs, or from its store."""

from collections import defaultdict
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
