"""What a participant can do. Positions are pixels of the frame, from its top left corner."""

import re
from collections.abc import Hashable
from typing import Annotated, Literal, TypeAlias

import msgspec

from playcall.ports.wire import Json

_TYPES_A_CHARACTER = re.compile(r"(?:SHIFT\w*\+)?.(?:\+.)*")  # A password can be typed key by key.
_BUCKET = 24

Pixels: TypeAlias = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


# Structs, as msgspec decodes and checks them from a model's reply.
class _Action(msgspec.Struct, frozen=True, tag_field="kind", rename="camel"):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class _At(_Action, frozen=True):
    x: Pixels
    y: Pixels


class Point(msgspec.Struct, frozen=True):
    x: Pixels
    y: Pixels


class Click(_At, frozen=True, tag="click"):
    button: Literal["left", "right", "middle"] = "left"
    held_keys: tuple[str, ...] = ()


class DoubleClick(_At, frozen=True, tag="double_click"):
    held_keys: tuple[str, ...] = ()


class Move(_At, frozen=True, tag="move"):
    held_keys: tuple[str, ...] = ()


class Scroll(_At, frozen=True, tag="scroll"):
    dx: Pixels = 0
    dy: Pixels = 0
    held_keys: tuple[str, ...] = ()


class Drag(_Action, frozen=True, tag="drag"):
    path: Annotated[tuple[Point, ...], msgspec.Meta(min_length=1)]
    held_keys: tuple[str, ...] = ()


class Type(_Action, frozen=True, tag="type"):
    text: str


class Keypress(_Action, frozen=True, tag="keypress"):
    keys: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    """They are pressed together."""


class Speak(_Action, frozen=True, tag="speak"):
    text: str


class Wait(_Action, frozen=True, tag="wait"):
    ms: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 1000


class Screenshot(_Action, frozen=True, tag="screenshot"):
    pass


Pointing: TypeAlias = Click | DoubleClick | Move | Scroll | Drag
Action: TypeAlias = Pointing | Type | Keypress | Speak | Wait | Screenshot


def parse_action(data: Json) -> Action | None:
    """Read ``{"kind": ...}``, in which null counts as absent. What is no action gives None."""
    if not isinstance(data, dict):
        return None
    try:
        given = {key: value for key, value in data.items() if value is not None}
        action: Action = msgspec.convert(given, Action)
    except msgspec.ValidationError:
        return None
    return action


def is_idle(action: Action) -> bool:
    return isinstance(action, Wait | Screenshot)


def title(action: Action) -> str:
    """What evidence says of an action. It gives the length of a text, never the text."""
    match action:
        case Scroll(x, y, dx, dy):
            return f"scroll ({dx:g}, {dy:g}) at ({x:g}, {y:g})"
        case Click(x, y, "right" | "middle" as button):
            return f"click ({x:g}, {y:g}) {button}"
        case Click(x, y) | DoubleClick(x, y) | Move(x, y):
            return f"{action.kind} ({x:g}, {y:g})"
        case Drag(path):
            return f"drag [{len(path)} points]"
        case Type(text) | Speak(text):
            return f"{action.kind} [{len(text)} chars]"
        case Keypress(keys):
            chord = "+".join(keys).upper()
            return (
                "keypress [typed-text]"
                if _TYPES_A_CHARACTER.fullmatch(chord)
                else f"keypress {chord}"
            )
        case Wait() | Screenshot():
            return action.kind


def fingerprint(action: Action) -> Hashable:
    """What two actions share if a person would call them the same attempt."""
    match action:
        case Scroll(x, y, dx, dy):
            return "scroll", x // _BUCKET, y // _BUCKET, (dx > 0) - (dx < 0), (dy > 0) - (dy < 0)
        case Click(x, y) | DoubleClick(x, y) | Move(x, y):
            return action.kind, x // _BUCKET, y // _BUCKET
        case Keypress(keys):
            return "+".join(keys).upper()
        case _:
            return title(action)
