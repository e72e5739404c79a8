"""The JSON Schema of a reply that picks one of several objects."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from playcall.ports.wire import JsonObject

TEXT: JsonObject = {"type": "string"}

Choices: TypeAlias = Iterable[tuple[str, Mapping[str, JsonObject]]]
"""The name of each choice, and the schema of each of its fields."""


def choice_schema(tag: str, choices: Choices) -> JsonObject:
    """Describe one object whose member ``tag`` names the choice.

    Vendors' strict modes take no union at the root and no optional member. So the object has
    every field of every choice, and a field that the choice does not use is null.
    """
    names: dict[str, None] = {}
    kinds: dict[str, list[JsonObject]] = {}
    for name, fields in choices:
        names[name] = None
        for field, schema in fields.items():
            if schema not in kinds.setdefault(field, []):
                kinds[field].append(schema)
    properties = {tag: {**TEXT, "enum": list(names)}}
    properties |= {field: {"anyOf": [*each, {"type": "null"}]} for field, each in kinds.items()}
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def without_nulls(reply: JsonObject) -> JsonObject:
    """Drop the members that a reply has only because `choice_schema` requires them."""
    return {key: value for key, value in reply.items() if value is not None}
