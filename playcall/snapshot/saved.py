"""All that a session needs in order to go on elsewhere, and its form in JSON."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import attrs

from playcall.files import Converter, ValidationError
from playcall.machine.position import FanOut, Item, ItemLog, Phase, Position, Record, Step, StepKey
from playcall.ports.errors import SnapshotError
from playcall.ports.values import ErrorInfo, Identity
from playcall.ports.wire import JsonObject, to_json

T = TypeVar("T")

FORMAT = 3
"""Each version only adds optional members, so the earlier ones are read as they are."""

_converter = Converter("camel")


class UnsentEvent(Record, frozen=True):
    """A trace event that a process died before emitting. The next boundary emits it."""

    type: str
    payload: dict[str, Any]
    turn_id: int | None = None
    call_id: str | None = None


class SavedSession(Record, frozen=True):
    """A session as data, whether it comes from a snapshot or from a store."""

    identity: Identity
    position: Position
    tokens: Mapping[str, str]
    sequences: dict[str, int]
    unsent: tuple[UnsentEvent, ...] = ()


@attrs.frozen
class Sequences:
    """The last number used for trace events, for turns and for each kind of call."""

    trace: int
    turn: int
    judge_call: int
    player_call: int
    playbook_call: int
    captain_call: int

    def __attrs_post_init__(self) -> None:
        if min(attrs.astuple(self)) < 0:
            raise ValueError("a sequence cannot be negative")


NO_SEQUENCES: Mapping[str, int] = to_json(Sequences(0, 0, 0, 0, 0, 0))


@attrs.frozen
class StoredFanOut:
    """The small members of a `FanOut` that do not follow from the rest."""

    number: int
    started: int
    round: int
    waiting: int
    succeeded: int
    failed: int
    directive: str | None = None


_FAN_OUT_MEMBERS = tuple(attrs.fields_dict(StoredFanOut))


@attrs.frozen
class StoredMachine:
    """The part of a snapshot that is opaque to hosts."""

    format: Literal[1, 2, 3]
    identity: Identity
    at: str
    phase: Phase
    serial: int
    steps: dict[str, Step]
    context: dict[str, Any]
    visits: dict[str, int]
    error: ErrorInfo | None = None
    unsent: tuple[UnsentEvent, ...] = ()
    fan: StoredFanOut | None = None
    values: list[Any] = attrs.Factory(list)
    items: dict[str, Item] = attrs.Factory(dict)

    def saved(self, tokens: Mapping[str, str], sequences: Sequences) -> SavedSession:
        steps = {StepKey(key): step for key, step in self.steps.items()}
        fan = None
        if self.fan is not None:
            log = ItemLog(self.items.values())
            fan = FanOut(values=self.values, items=log, **attrs.asdict(self.fan))
        position = Position(
            self.at, self.phase, steps, self.context, self.visits, self.serial, self.error, fan
        )
        return SavedSession(self.identity, position, tokens, to_json(sequences), self.unsent)


def head_json(position: Position) -> JsonObject:
    """The members of ``StoredMachine`` that are small, and change at nearly every step."""
    head = {"format": FORMAT, "at": position.at, "phase": position.phase, "serial": position.serial}
    if position.error is not None:
        head["error"] = to_json(position.error)
    if position.fan is not None:
        head["fan"] = {name: getattr(position.fan, name) for name in _FAN_OUT_MEMBERS}
    return head


def decode(data: object, kind: type[T], what: str) -> T:
    try:
        return _converter.structure(data, kind)
    except ValidationError as error:
        raise SnapshotError(f"{what} is damaged:\n{error}") from None


def require_format(machine: object, what: str) -> None:
    if isinstance(machine, dict) and machine.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise SnapshotError(
            f"{what} has the format {machine['format']!r}, and this playcall reads up to {FORMAT}"
        )
