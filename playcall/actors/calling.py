"""Makes a call known to `playcall.current_call` while its port runs."""

from playcall.actors.context import Stage
from playcall.machine.position import Step
from playcall.machine.states import PlayerState, changes_of
from playcall.ports.current import CallInfo, PortKind, active_call
from playcall.ports.wire import JsonObject, to_json


class Calling:
    """The context manager around one call of a port."""

    __slots__ = ("_call_id", "_kind", "_schema", "_stage", "_step", "_token")

    def __init__(
        self,
        stage: Stage,
        kind: PortKind,
        step: Step | None,
        call_id: str | None = None,
        reply_schema: JsonObject | None = None,
    ) -> None:
        self._stage = stage
        self._kind = kind
        self._step = step
        self._call_id = call_id
        self._schema = reply_schema

    def __enter__(self) -> None:
        self._token = active_call.set(self)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        active_call.reset(self._token)

    def info(self) -> CallInfo:
        stage, step = self._stage, self._step
        state = stage.playbook.working[step.state_id] if step else None
        return CallInfo(
            kind=self._kind,
            identity=stage.identity,
            step_id=step.number if step else None,
            state_id=step.state_id if step else None,
            role=state.role if self._kind == "player" and type(state) is PlayerState else None,
            attempt=step.attempt if step else 1,
            cwd=stage.cwd,
            changes=changes_of(state),
            call_id=self._call_id,
            reply_schema=to_json(self._schema),
        )
