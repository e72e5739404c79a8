"""The keys that stand for a class's attributes in a file."""

import functools
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs
import msgspec

from playcall.ports.wire import camel_case

KeyStyle: TypeAlias = Literal["snake", "camel"]
Shape: TypeAlias = Literal[
    "any", "array", "boolean", "function", "integer", "null", "number", "object", "string"
]

REQUIRED: Mapping[str, bool] = {"playcall.required": True}
"""Field metadata: a file must have this key, though the attribute has a default in Python."""
REST: Mapping[str, bool] = {"playcall.rest": True}
"""Field metadata: this map takes all the keys that no other attribute does."""


class Field(NamedTuple):
    """An attribute of an attrs class or of a msgspec struct."""

    name: str
    type: Any
    default: Any
    """A value, an ``attrs.Factory``, or ``attrs.NOTHING``."""
    required: bool
    rest: bool = False

    def attribute(self) -> "attrs.Attribute[Any]":
        """Describe this field to cattrs, which reads no msgspec struct and no `REQUIRED`."""
        default = attrs.NOTHING if self.required else None
        return _ATTRIBUTE.evolve(name=self.name, alias=self.name, type=self.type, default=default)


_ATTRIBUTE: "attrs.Attribute[Any]" = attrs.fields(attrs.make_class("Template", ["field"]))[0]


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (attrs.has(kind) or issubclass(kind, msgspec.Struct))


@functools.cache
def fields_of(record: Any, style: KeyStyle) -> Mapping[str, Field]:
    """Return the fields by key. A trailing underscore, as in ``from_``, is no part of a key."""
    hints = typing.get_type_hints(record)
    if attrs.has(record):
        fields = [
            Field(
                field.name,
                hints[field.name],
                field.default,
                field.default is attrs.NOTHING or REQUIRED.keys() <= field.metadata.keys(),
                REST.keys() <= field.metadata.keys(),
            )
            for field in attrs.fields(record)
            if field.init
        ]
    else:
        fields = [
            Field(it.name, it.type, attrs.NOTHING if it.required else it.default, it.required)
            for it in msgspec.structs.fields(record)
        ]
    spell = camel_case if style == "camel" else str
    return {spell(field.name.removesuffix("_")): field for field in fields}


def entries_of(record: Any, style: KeyStyle) -> dict[str, Any]:
    """Return a record's values by key, but for those at their default."""
    entries: dict[str, Any] = {}
    for key, name, rest, omitted in _written_fields(record.__class__, style):
        value = getattr(record, name)
        if rest:
            entries |= value
        elif type(value) is not type(omitted) or value != omitted:  # True is not 1.
            entries[key] = value
    return entries


@functools.cache
def _written_fields(record: Any, style: KeyStyle) -> list[tuple[str, str, bool, object]]:
    return [(key, it.name, it.rest, _omitted(it)) for key, it in fields_of(record, style).items()]


def _omitted(field: Field) -> object:
    """The value that need not be written, or ``attrs.NOTHING``."""
    if field.required:
        return attrs.NOTHING
    if type(default := field.default) is attrs.Factory:
        # Any other factory may give another value next time.
        return default.factory() if default.factory in (dict, list, tuple) else attrs.NOTHING
    return default


def is_among(value: object, choices: Iterable[object]) -> bool:
    """Like ``in``, but ``True`` is not ``1``."""
    return any(type(value) is type(choice) and value == choice for choice in choices)


def members_of(kind: Any) -> tuple[Any, ...]:
    """Return the alternatives of a union. Any other type is its only member."""
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def literals_of(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) if typing.get_origin(kind) is Literal else ()


_SHAPES: Mapping[Any, Shape] = {
    **dict.fromkeys((Any, object), "any"),
    bool: "boolean",
    Callable: "function",
    float: "number",
    int: "integer",
    types.NoneType: "null",
    **dict.fromkeys((str, Path), "string"),
    **dict.fromkeys((dict, Mapping), "object"),
    **dict.fromkeys((list, tuple, Sequence, frozenset), "array"),
}


def shape_of(kind: Any) -> Shape:
    """Return the JSON type that stands for a Python type, which is no union or literal."""
    return "object" if is_record(kind) else _SHAPES[typing.get_origin(kind) or kind]
