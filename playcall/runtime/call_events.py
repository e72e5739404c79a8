"""A call's pair of trace events."""

from collections.abc import Awaitable
from types import TracebackType
from typing import Self

from playcall.ports.current import PortKind
from playcall.ports.wire import JsonObject
from playcall.runtime.boundary import Boundary
from playcall.runtime.payloads import error_ending
from playcall.supervision import clock

_LONGEST_DELIVERY = 60.0
_NAMES = {
    kind: (f"{kind}Call", f"{kind}.call.started", f"{kind}.call.finished")
    for kind in ("player", "captain", "judge", "playbook")
}


class CallEvents:
    """Traces a block as a call of a port: a start, and exactly one finish however it ends.

    A chain uses one for all its calls. Each object that is made for a call, and lives while its
    port waits, brings the next pass of the garbage collector nearer.

    Attributes:
        moved: Whether the chain has moved the machine since it last drained. With no sink to tell,
            it waits for its own moves to be stored, and for nothing else.
    """

    __slots__ = ("_boundary", "_emitter", "_finish", "_finished", "_id", "_refused", "moved")

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self._emitter = boundary.engine.emitter
        self.moved = False

    def begin(self, kind: PortKind, start: JsonObject, finish: JsonObject) -> Self:
        emitter = self._emitter
        sequence, started, self._finished = _NAMES[kind]
        self._finish = finish
        self._id = f"{kind}-{emitter.count(sequence)}"
        emitter.trace(started, start, self._id)
        return self

    async def __aenter__(self) -> str:
        # A child's checkpoints name the call that made it, so that call is stored before them.
        save = self._finished == "playbook.call.finished"
        if save or self.moved or self._emitter.has_sinks:
            await self.drain(save)
        self._refused = bool(self._boundary.errors)
        return self._id

    async def add(self, kind: str, payload: JsonObject) -> None:
        place = {key: self._finish[key] for key in ("stateId", "item") if key in self._finish}
        self._emitter.trace(kind, place | payload, self._id)
        # The port that asks for this can be cancelled, and a delivery must not be.
        with clock.move_on_after(_LONGEST_DELIVERY, shield=True):
            await self._boundary.drain(save=True)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        failure: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if failure is not None:
            self._finish |= self._ending(failure)
        if "status" in self._finish:
            self._emitter.trace(self._finished, self._finish, self._id)
        if self.moved or self._emitter.has_sinks:
            await self.drain()

    def drain(self, save: bool = False) -> Awaitable[None]:
        self.moved = False
        return self._boundary.drain(save)

    def _ending(self, failure: BaseException) -> JsonObject:
        boundary = self._boundary
        if boundary.is_step_failure(failure) or boundary.absorb(failure):
            return error_ending(failure)
        if self._refused:
            return error_ending(boundary.cause)
        return {"status": "aborted"}
