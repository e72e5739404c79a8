"""cattrs, set up to coerce nothing and to word its errors for someone who writes YAML.

cattrs walks the data, builds the records and collections, and gathers the errors. Left alone it
would read "1" as 1 and "ab" as a list, so each value's JSON type is checked before cattrs has it.
"""

import functools
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import cattrs
from cattrs.cols import list_structure_factory, mapping_structure_factory
from cattrs.gen import make_dict_structure_fn_from_attrs

from playcall.files.faults import Fault, ValidationError, describe, did_you_mean, near_match
from playcall.files.fields import (
    Field,
    KeyStyle,
    Shape,
    entries_of,
    fields_of,
    is_among,
    is_record,
    literals_of,
    members_of,
    shape_of,
)
from playcall.ports.wire import detach

Builder: TypeAlias = Callable[[Any], Any]

_SHAPES: Mapping[Shape, tuple[str, Callable[[Any], bool]]] = {
    "any": ("anything", lambda value: True),
    "array": ("a list", lambda value: type(value) in (list, tuple)),
    "boolean": ("true or false", lambda value: type(value) is bool),
    "function": ("", callable),
    "integer": ("a whole number", lambda value: type(value) is int),
    "null": ("", lambda value: value is None),
    "number": ("a number", lambda value: type(value) in (int, float)),
    "object": ("a map", lambda value: isinstance(value, Mapping)),
    "string": ("text", lambda value: isinstance(value, str)),
}


class StrictHooks:
    """A cattrs converter with the hooks that make it strict. The arguments are `Converter`'s."""

    def __init__(self, keys: KeyStyle, blank_is_default: bool) -> None:
        self._keys = keys
        self._blank_is_default = blank_is_default
        self._builder: Callable[[Any], Builder] = functools.cache(self._make_builder)
        self._cattrs = converter = cattrs.BaseConverter()
        self._fixed_tuple = converter.get_structure_hook(tuple[int, int])
        converter.register_structure_hook_factory(lambda kind: True, self._strict_hook)
        converter.register_structure_hook_func(lambda kind: kind is Hashable, lambda key, _: key)
        # cattrs looks these up before it asks a factory.
        for kind in (str, int, bool, float, Path):
            converter.register_structure_hook(kind, self._strict_hook(kind))

    def structure(self, data: object, kind: Any) -> Any:
        try:
            return self._cattrs.structure(data, kind)
        except (cattrs.BaseValidationError, ValueError) as error:
            raise ValidationError(_faults(error, self._keys)) from None

    def _strict_hook(self, kind: Any) -> Callable[[Any, Any], Any]:
        """Make the hook that finds which member of ``kind`` a value is, and builds that."""
        members = members_of(kind)
        literals = [literal for member in members for literal in literals_of(member)]
        shaped = [(each, *_SHAPES[shape_of(each)]) for each in members if not literals_of(each)]
        records = [member for member in members if is_record(member)]

        def hook(value: Any, _: Any) -> Any:
            if literals and is_among(value, literals):
                return value
            if type(value) in records:
                return self._builder(type(value))(entries_of(value, self._keys))
            for member, _, fits in shaped:
                if fits(value):
                    chosen = self._likeliest(value, records) if member in records else member
                    return self._builder(chosen)(value)
            if records and is_record(type(value)):
                wanted = " or ".join(record.__name__ for record in records)
                raise ValueError(f"must be a {wanted}, not {describe(value)}")
            raise ValidationError([_mismatch(value, literals, [words for _, words, _ in shaped])])

        return hook

    def _make_builder(self, kind: Any) -> Builder:
        """Make the function that builds a ``kind`` from a value of the right JSON type."""
        if is_record(kind):
            return self._record_builder(kind)
        origin = typing.get_origin(kind) or kind
        # cattrs would neither check nor copy the items of a collection of `Any`.
        args: Any = [object if it is Any else it for it in typing.get_args(kind)] or [object] * 2
        match shape_of(kind):
            case "object":
                mapping = mapping_structure_factory(dict[Hashable, args[1]], self._cattrs)
                return lambda value: mapping(_with_text_keys(value), kind)
            case "array" if origin is tuple and args[-1] is not ...:
                return lambda value: self._fixed_tuple(_with_length(value, len(args)), kind)
            case "array":
                items = list_structure_factory(list[args[0]], self._cattrs)
                collection = origin if origin in (list, frozenset) else tuple
                return lambda value: collection(items(value, kind))
            case "function":
                return lambda value: value
        if kind is Path:
            return lambda value: Path(detach(value, "the value"))
        return lambda value: detach(value, "the value")

    def _record_builder(self, record: Any) -> Builder:
        fields = fields_of(record, self._keys)
        rest = next((key for key, field in fields.items() if field.rest), None)
        named = fields.keys() - {rest}
        may_be_blank = {key for key in named if self._may_be_blank(fields[key])}
        options: dict[str, Any] = {
            it.name: cattrs.override(rename=key) for key, it in fields.items()
        }
        attributes = [field.attribute() for field in fields.values()]
        build = make_dict_structure_fn_from_attrs(
            attributes, record, self._cattrs, _cattrs_forbid_extra_keys=True, **options
        )

        def builder(value: Mapping[str, Any]) -> Any:
            items = _with_text_keys(value).items()
            data = {key: it for key, it in items if it is not None or key not in may_be_blank}
            if rest:
                data[rest] = {key: data.pop(key) for key in list(data) if key not in named}
            return build(data, record)

        return builder

    def _may_be_blank(self, field: Field) -> bool:
        takes_none = field.type is Any or type(None) in members_of(field.type)
        return self._blank_is_default and not field.required and not takes_none

    def _likeliest(self, data: Mapping[str, Any], records: list[Any]) -> Any:
        def misfit(record: Any) -> tuple[int, int]:
            fields = fields_of(record, self._keys)
            wrong_tags = sum(
                key in data and bool(tags := literals_of(f.type)) and not is_among(data[key], tags)
                for key, f in fields.items()
            )
            missing = sum(field.required and key not in data for key, field in fields.items())
            unknown = len(data.keys() - fields.keys())
            return wrong_tags + missing + unknown, wrong_tags

        return records[0] if len(records) == 1 else min(records, key=misfit)


def _with_text_keys(data: Mapping[Any, Any]) -> Mapping[str, Any]:
    for key in data:
        if not isinstance(key, str):
            raise ValueError(f"a key must be text, not {describe(key)}")
    return data


def _with_length(items: list[Any], length: int) -> list[Any]:
    if len(items) != length:
        raise ValueError(f"must be a list of {length} values")
    return items


def _faults(error: Exception, style: KeyStyle) -> Iterator[Fault]:
    """Word a tree of cattrs' errors. One that names no bad value is a bug, and is raised."""
    match error:
        case ValidationError():
            yield from error.faults
        case cattrs.IterableValidationError():
            for inner, note in error.group_exceptions()[0]:
                yield from (fault.under(note.index) for fault in _faults(inner, style))
        case cattrs.ClassValidationError():
            yield from _record_faults(error, style)
        case ValueError():
            # attrs' validators put more than the message in ``args``.
            yield Fault((), str(next(iter(error.args), error)))
        case _:
            raise error


def _record_faults(error: cattrs.ClassValidationError, style: KeyStyle) -> Iterator[Fault]:
    fields = fields_of(error.cl, style)
    of_fields, of_record = error.group_exceptions()
    meant = set()
    for inner in of_record:
        if not isinstance(inner, cattrs.ForbiddenExtraKeysError):
            yield from _faults(inner, style)
            continue
        for key in sorted(inner.extra_fields):
            meant.add(match := near_match(key, fields))
            hint = did_you_mean(key, fields)
            yield Fault((key,), "unknown key", hint, unknown_key=True, meant=match)
    keys = {field.name: key for key, field in fields.items()}
    for inner, note in of_fields:
        field = fields[key := keys[note.name]]
        if not isinstance(inner, KeyError):
            yield from (it if field.rest else it.under(key) for it in _faults(inner, style))
        elif key not in meant:
            hint = f"add `{key}: {field.default}`" if type(field.default) in (int, str) else None
            yield Fault((key,), "is missing", hint)


def _mismatch(value: object, literals: list[Any], shapes: list[str]) -> Fault:
    words = [literal for literal in literals if isinstance(literal, str)]
    wanted = [str(each).lower() if isinstance(each, bool) else repr(each) for each in literals]
    *others, last = dict.fromkeys(filter(None, wanted + shapes)) or ["empty"]
    hint = None
    if isinstance(value, str) and near_match(value, words):
        hint = did_you_mean(value, words)
    elif isinstance(value, int | float) and "text" in shapes:
        hint = "put it in quotes"
    elif isinstance(value, list | dict) and list(filter(None, shapes)) == ["text"]:
        hint = "text that starts with a bracket or holds ': ' needs quotes"
    elif isinstance(value, str) and value.isdecimal() and "number" in " ".join(shapes):
        hint = "remove the quotes"
    elif isinstance(value, str) and "a list" in shapes:
        hint = "put it in [brackets]"
    choices = " or ".join(filter(None, (", ".join(others), last)))
    return Fault((), f"must be {choices}, not {describe(value)}", hint)
