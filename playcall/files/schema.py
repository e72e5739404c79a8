"""JSON Schemas for editors, made from the classes that a file is read into."""

import ast
import inspect
import itertools
import textwrap
import typing
from typing import Any

from playcall.files.fields import KeyStyle, fields_of, is_record, literals_of, members_of, shape_of
from playcall.ports.wire import JsonObject


def json_schema(record: type, *, keys: KeyStyle = "snake") -> JsonObject:
    """Describe the files that fit a class. Docstrings of attributes become descriptions."""
    builder = _Builder(keys)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": record.__name__,
        **builder.record(record),
        "$defs": builder.definitions,
    }


class _Builder:
    def __init__(self, keys: KeyStyle) -> None:
        self.definitions: JsonObject = {}
        self._keys = keys
        self._names: dict[type, str] = {}

    def record(self, record: type) -> JsonObject:
        notes = _attribute_docstrings(record)
        schema: JsonObject = {"properties": {}, "required": [], "additionalProperties": False}
        for key, field in fields_of(record, self._keys).items():
            member = self._union(field.type)
            if field.rest:
                schema["additionalProperties"] = member["additionalProperties"]
                continue
            if field.name in notes:
                member["description"] = notes[field.name]
            if field.required:
                schema["required"].append(key)
            elif isinstance(field.default, str | int | float):
                member["default"] = field.default
            schema["properties"][key] = member
        return {"type": "object", **schema}

    def _union(self, kind: Any) -> JsonObject:
        choices = [
            self._single(member)
            for member in members_of(kind)
            if literals_of(member) or shape_of(member) != "function"
        ]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}

    def _single(self, kind: Any) -> JsonObject:
        if literals_of(kind):
            return {"enum": list(literals_of(kind))}
        if is_record(kind):
            return {"$ref": f"#/$defs/{self._define(kind)}"}
        args = typing.get_args(kind)
        match shape_of(kind):
            case "any":
                return {}
            case "object":
                values = self._union(args[1] if args else Any)
                return {"type": "object", "additionalProperties": values}
            case "array" if typing.get_origin(kind) is tuple and args[-1] is not ...:
                length = {"minItems": len(args), "maxItems": len(args)}
                return {"type": "array", "prefixItems": list(map(self._union, args)), **length}
            case "array":
                return {"type": "array", "items": self._union(args[0] if args else Any)}
            case shape:
                return {"type": shape}

    def _define(self, record: type) -> str:
        if record not in self._names:
            name = record.__name__
            while name in self._names.values():
                name += "_"
            self._names[record] = name
            self.definitions[name] = self.record(record)
        return self._names[record]


def _attribute_docstrings(record: type) -> dict[str, str]:
    """Python keeps no docstring of an attribute, so they are read from the source."""
    notes = {}
    for base in reversed(record.__mro__):
        try:
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        except (OSError, TypeError):
            continue
        for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    notes[name] = " ".join(text.replace("``", "`").split())
    return notes
