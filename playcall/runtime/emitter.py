"""The order of all that a session emits."""

import time
from collections.abc import Awaitable
from typing import Any

from playcall.ports.ports import TRACE_TOPIC, Ports
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject, to_json
from playcall.runtime.buffered import BufferedPorts, Emission
from playcall.snapshot.checkpoints import Checkpointer

TRACE_SCHEMA = 3
NOTICE = "notice"


def emit(ports: Ports, topic: str | None, payload: Any) -> Awaitable[None]:
    """Call the sink that an `Emission` is for."""
    if topic is None:
        return ports.emit_status(*payload)
    if topic is NOTICE:
        return ports.emit_notice(*payload)
    return ports.emit_telemetry(topic, payload)


class Emitter:
    """Numbers a session's trace events, and queues them with its statuses for delivery.

    Adding never waits, so a transition and all that it emits are one indivisible act.
    The queue stays short, because whoever adds to it then waits for ``Boundary.drain``.
    """

    __slots__ = (
        "_header",
        "_queue",
        "checkpointer",
        "has_sinks",
        "heard",
        "is_drained",
        "sequences",
        "wants_telemetry",
    )

    def __init__(
        self, identity: Identity, sequences: dict[str, int], checkpointer: Checkpointer | None
    ) -> None:
        self._header = {"schemaVersion": TRACE_SCHEMA, **to_json(identity)}
        # With their places kept, an event is a copy that never has to grow.
        self._header |= dict.fromkeys(("sequence", "timestamp", "type", "callId", "payload"))
        self.sequences = sequences
        self.checkpointer = checkpointer
        self.has_sinks = self.wants_telemetry = True
        self.heard = True
        """Whether a sink or a store takes the trace. If not, its events are only numbered."""
        self.is_drained = True
        self._queue: list[Emission] = []

    @property
    def turn_id(self) -> int | None:
        turn_id: int | None = self._header.get("turnId")
        return turn_id

    def set_turn(self, turn_id: int | None) -> None:
        if turn_id is None:
            self._header.pop("turnId", None)
        else:
            self._header["turnId"] = turn_id

    def connect(self, ports: Ports) -> None:
        self.wants_telemetry = (
            isinstance(ports, BufferedPorts)
            or getattr(ports.emit_telemetry, "__func__", None) is not Ports.emit_telemetry
        )
        self.has_sinks = self.wants_telemetry or not (
            getattr(ports.emit_status, "__func__", None) is Ports.emit_status
            and getattr(ports.emit_notice, "__func__", None) is Ports.emit_notice
        )
        self.heard = self.wants_telemetry or self.checkpointer is not None

    def count(self, sequence: str) -> int:
        self.sequences[sequence] = number = self.sequences[sequence] + 1
        return number

    def put(self, topic: str | None, payload: object) -> None:
        if self.has_sinks:
            self._queue.append((topic, payload))
            self.is_drained = False

    def take_queue(self) -> list[Emission]:
        queue, self._queue, self.is_drained = self._queue, [], True
        return queue

    def trace(self, kind: str, payload: JsonObject, call_id: str | None = None) -> None:
        self.sequences["trace"] = sequence = self.sequences["trace"] + 1
        if not self.heard:
            return
        event = self._header.copy()
        event["sequence"] = sequence
        event["timestamp"] = time.time_ns() // 1_000_000
        event["type"] = kind
        event["payload"] = payload
        if call_id is None:
            del event["callId"]
        else:
            event["callId"] = call_id
        if self.checkpointer is not None:
            self.checkpointer.record(event)
        if self.wants_telemetry:
            self._queue.append((TRACE_TOPIC, event))
            self.is_drained = False

    def trace_in_turn(
        self, turn_id: int | None, kind: str, payload: JsonObject, call_id: str | None
    ) -> None:
        """Trace the end of something that an earlier turn began."""
        current = self.turn_id
        self.set_turn(turn_id)
        self.trace(kind, payload, call_id)
        self.set_turn(current)
