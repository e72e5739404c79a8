"""JSON values, and the camelCase wire form of the public ones."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import attrs

from playcall.ports.errors import NotJsonError

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Json]

MAX_DEPTH = 100


@functools.cache
def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def to_json(value: object) -> Json:
    """Return the wire form of a public value, as new plain dicts and lists.

    Attribute names become camelCase, and attributes that are ``None`` are left out.
    """
    if value is None or isinstance(value, (str, int, float)):
        return value
    if type(value) is dict:  # Most of a large value, whose leaves are not worth a call each.
        return {k: it if it is None or type(it) is str else to_json(it) for k, it in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    kind: type = type(value)
    if (keys := _wire_keys(kind)) is not None:
        return {
            key: member if type(member) is str else to_json(member)
            for name, key in keys
            if (member := getattr(value, name)) is not None
        }
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    raise NotJsonError(f"a {kind.__name__} has no JSON form")


@functools.lru_cache(maxsize=1024)
def _wire_keys(kind: Any) -> list[tuple[str, str]] | None:
    if not attrs.has(kind):
        return None
    return [(field.name, camel_case(field.name)) for field in attrs.fields(kind)]


def detach(value: object, path: str) -> Json:
    """Return a deep copy of a value that would survive a trip through JSON unchanged.

    Raises:
        NotJsonError: It would not. The message names the member, starting from ``path``.
    """
    return _detach(value, path, MAX_DEPTH)


def _detach(value: Any, path: str, room: int) -> Json:
    # Exact types only: a tuple, an enum or a dict subclass would come back as something else.
    kind = type(value)
    if kind is str:
        return checked_text(value, path)
    if value is None or kind is bool:
        return value
    if kind is int or kind is float:
        if not -math.inf < value < math.inf or (kind is int and value.bit_length() > 1024):
            raise NotJsonError(f"{path} is not a finite number that JSON can hold")
        return value
    if kind is not list and kind is not dict:
        raise NotJsonError(f"{path} is a {kind.__name__}, which JSON cannot hold")
    if not room:
        raise NotJsonError(f"{path} contains itself or is nested over {MAX_DEPTH} levels deep")
    if kind is list:
        return [_detach(item, f"{path}[{index}]", room - 1) for index, item in enumerate(value)]
    return {
        checked_text(key, f"the key {key!r} of {path}"): _detach(item, f"{path}.{key}", room - 1)
        for key, item in value.items()
    }


def checked_text(value: object, path: str) -> str:
    """Return ``value`` as a plain string that UTF-8 can encode, or raise NotJsonError."""
    if type(value) is not str:
        if not isinstance(value, str):
            raise NotJsonError(f"{path} must be a string, not {type(value).__name__}")
        value = str.__str__(value)  # Model libraries return subclasses, which encoders refuse.
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise NotJsonError(f"{path} is not valid Unicode at offset {error.start}") from None
    return value


def check_texts(record: object, names: Iterable[str]) -> None:
    """Put each of these attributes of a frozen record, if it is set, through ``checked_text``."""
    for name in names:
        text = getattr(record, name)
        if text is not None and not (type(text) is str and text.isascii()):
            object.__setattr__(record, name, checked_text(text, name))
