"""Plain data to typed records and back: nothing is coerced, and every fault is gathered."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

from playcall.files.fields import KeyStyle, entries_of, is_record
from playcall.ports.wire import Json, detach

T = TypeVar("T")

_SCALARS = frozenset((str, int, float, bool, type(None)))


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
        return self._structure(data, kind)

    def unstructure(self, value: object) -> Json:
        """Return the plain data that `structure` reads. Attributes at their default are omitted."""
        if type(value) in _SCALARS:
            return detach(value, "the value")
        if is_record(type(value)):
            value = entries_of(value, self._keys)
        if isinstance(value, dict | Mapping):  # The first is much quicker to check.
            return {key: self.unstructure(item) for key, item in value.items()}
        if isinstance(value, list | tuple | frozenset):
            items = sorted(value) if isinstance(value, frozenset) else value
            return [self.unstructure(item) for item in items]
        return str(value) if isinstance(value, Path) else detach(value, "the value")

    @functools.cached_property
    def _structure(self) -> Callable[[object, Any], Any]:
        # Importing cattrs takes 13 ms, which a program that reads nothing should not pay.
        from playcall.files.strict import StrictHooks

        return StrictHooks(self._keys, self._blank_is_default).structure
