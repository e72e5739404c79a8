"""Plain data to typed records and back: nothing is coerced, and every fault is gathered."""

import functools
import itertools
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import attrs

from playcall.files.faults import Fault, ValidationError, describe, did_you_mean, near_match
from playcall.files.fields import (
    Field,
    KeyStyle,
    Shape,
    fields_of,
    is_record,
    literals_of,
    members_of,
    shape_of,
)
from playcall.ports.errors import NotJsonError
from playcall.ports.wire import Json, detach

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")
Hook: TypeAlias = Callable[[Any, Any], Any]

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


class Converter:
    """Converts between JSON values and records: attrs classes and msgspec structs, both as objects.

    Attributes may be ``str``, ``int``, ``float``, ``bool``, ``None``, ``Path``, ``Literal``,
    ``Any`` (any JSON), ``list``, ``tuple``, ``Sequence`` (read as a tuple), ``frozenset``,
    ``dict`` or ``Mapping`` with text keys, a record, or a union of these. Of several records in
    a union, the one whose literal fields and keys fit best is taken. A record may check itself
    when it is built, by raising ``ValueError``, or `ValidationError` with paths of its own.

    Args:
        keys: Whether ``idle_timeout`` is written so, or as ``idleTimeout``.
        blank_is_default: Whether a key with no value, as people leave it, counts as absent.
    """

    def __init__(self, keys: KeyStyle = "snake", *, blank_is_default: bool = False) -> None:
        self._keys = keys
        self._blank_is_default = blank_is_default

    @overload
    def structure(self, data: object, kind: type[T]) -> T: ...
    @overload
    def structure(self, data: object, kind: object) -> Any: ...
    def structure(self, data: object, kind: Any) -> Any:
        """Return a ``kind`` that shares nothing with ``data``, or raise `ValidationError`.

        A record that is already built is checked and copied in the same way.
        """
        return self._cattrs.structure(data, kind)

    def unstructure(self, value: object) -> Json:
        """Return the plain data that `structure` reads. Attributes at their default are omitted."""
        if is_record(type(value)):
            return self.unstructure(self._entries(value))
        if isinstance(value, Mapping):
            return {key: self.unstructure(item) for key, item in value.items()}
        if isinstance(value, list | tuple | frozenset):
            items = sorted(value) if isinstance(value, frozenset) else value
            return [self.unstructure(item) for item in items]
        return str(value) if isinstance(value, Path) else detach(value, "the value")

    @functools.cached_property
    def _cattrs(self) -> "cattrs.BaseConverter":
        import cattrs

        converter = cattrs.BaseConverter()
        converter.register_structure_hook_factory(lambda kind: True, self._hook)
        # cattrs looks these up before it asks a factory, and its own hooks for them coerce.
        for kind in (str, int, bool, float, Path):
            converter.register_structure_hook(kind, self._hook(kind))
        return converter

    def _hook(self, kind: Any) -> Hook:
        """Make the hook that finds which member of ``kind`` a value is, and builds that."""
        members = members_of(kind)
        literals = [literal for member in members for literal in literals_of(member)]
        shaped = [(each, *_SHAPES[shape_of(each)]) for each in members if not literals_of(each)]
        records = [member for member in members if is_record(member)]

        def hook(value: Any, _: Any) -> Any:
            if _is_among(value, literals):
                return value
            if type(value) in records:
                return self._record(self._entries(value), type(value))
            for member, _, fits in shaped:
                if not fits(value):
                    continue
                if member in records:
                    return self._record(value, self._likeliest(value, records))
                return self._plain(value, member)
            if records and is_record(type(value)):
                wanted = " or ".join(record.__name__ for record in records)
                raise ValidationError([Fault((), f"must be a {wanted}, not {describe(value)}")])
            raise ValidationError([_mismatch(value, literals, [words for _, words, _ in shaped])])

        return hook

    def _plain(self, value: Any, kind: Any) -> Any:
        shape, args = shape_of(kind), typing.get_args(kind)
        if shape == "object":
            _require_text_keys(value)
            item = args[1] if args else Any
            return self._gather(((key, each, item) for key, each in value.items()), [])
        if shape == "array":
            origin = typing.get_origin(kind) or kind
            fixed = origin is tuple and args and args[-1] is not ...
            if fixed and len(value) != len(args):
                raise ValidationError([Fault((), f"must be a list of {len(args)} values")])
            kinds = args if fixed else itertools.repeat(args[0] if args else Any)
            items = self._gather(zip(itertools.count(), value, kinds), []).values()
            return origin(items) if origin in (list, frozenset) else tuple(items)
        if shape == "function":
            return value
        try:
            value = detach(value, "the value")
        except NotJsonError as error:
            raise ValidationError([Fault((), str(error))]) from None
        return Path(value) if kind is Path else value

    def _record(self, data: Mapping[str, Any], record: Any) -> Any:
        _require_text_keys(data)
        every = fields_of(record, self._keys)
        fields = {key: field for key, field in every.items() if not field.rest}
        given = {
            key: value
            for key, value in data.items()
            if key in fields and not (value is None and self._may_be_blank(fields[key]))
        }
        others = {key: value for key, value in data.items() if key not in fields}
        rest = next((field for field in every.values() if field.rest), None)
        meant = {} if rest else {key: near_match(key, fields) for key in others}
        faults = [
            Fault((key,), "unknown key", did_you_mean(key, fields), unknown_key=True, meant=match)
            for key, match in meant.items()
        ]
        faults += [
            Fault((key,), "is missing", _usual_value(key, field))
            for key, field in fields.items()
            if field.required and key not in given and key not in meant.values()
        ]
        values = self._gather(((key, given[key], fields[key].type) for key in given), faults)
        arguments = {fields[key].name: value for key, value in values.items()}
        if rest:
            arguments[rest.name] = self.structure(others, rest.type)
        try:
            return record(**arguments)
        except ValidationError:
            raise
        except ValueError as error:
            # attrs' validators put more than the message in ``args``.
            raise ValidationError([Fault((), str(next(iter(error.args), error)))]) from None

    def _gather(self, items: Iterable[tuple[Any, Any, Any]], faults: list[Fault]) -> dict[Any, Any]:
        """Structure each (key, value, type), and raise their faults together with ``faults``."""
        values = {}
        for key, value, kind in items:
            try:
                values[key] = self.structure(value, kind)
            except ValidationError as error:
                faults += [fault.under(key) for fault in error.faults]
        if faults:
            raise ValidationError(faults)
        return values

    def _may_be_blank(self, field: Field) -> bool:
        takes_none = field.type is Any or type(None) in members_of(field.type)
        return self._blank_is_default and not field.required and not takes_none

    def _likeliest(self, data: Mapping[str, Any], records: list[Any]) -> Any:
        def misfit(record: Any) -> tuple[int, int]:
            fields = fields_of(record, self._keys)
            wrong_tags = sum(
                key in data and bool(tags := literals_of(f.type)) and not _is_among(data[key], tags)
                for key, f in fields.items()
            )
            missing = sum(field.required and key not in data for key, field in fields.items())
            unknown = len(data.keys() - fields.keys())
            return wrong_tags + missing + unknown, wrong_tags

        return records[0] if len(records) == 1 else min(records, key=misfit)

    def _entries(self, record: Any) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, field in fields_of(record.__class__, self._keys).items():
            value = getattr(record, field.name)
            if field.rest:
                entries |= value
            elif field.required or not _is_default(value, field.default):
                entries[key] = value
        return entries


def _is_among(value: object, choices: Iterable[object]) -> bool:
    """Like ``in``, but ``True`` is not ``1``."""
    return any(type(value) is type(choice) and value == choice for choice in choices)


def _is_default(value: object, default: Any) -> bool:
    if type(default) is attrs.Factory:
        # Any other factory may give another value next time.
        return default.factory in (dict, list, tuple) and _is_among(value, [default.factory()])
    return _is_among(value, [default])


def _usual_value(key: str, field: Field) -> str | None:
    return f"add `{key}: {field.default}`" if type(field.default) in (int, str) else None


def _require_text_keys(data: Mapping[Any, Any]) -> None:
    for key in data:
        if not isinstance(key, str):
            raise ValidationError([Fault((), f"a key must be text, not {describe(key)}")])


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
