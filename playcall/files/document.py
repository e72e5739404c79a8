"""Plain data that remembers the file and line of each of its values."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import attrs

from playcall.files.convert import Converter
from playcall.files.faults import Fault, KeyPath, ValidationError, describe
from playcall.files.fields import KeyStyle
from playcall.ports.wire import Json

T = TypeVar("T")

_CONVERTERS = {
    "snake": Converter("snake", blank_is_default=True),
    "camel": Converter("camel", blank_is_default=True),
}


class Place(NamedTuple):
    file: str | None
    line: int | None
    literal: bool = False
    """Whether a ``|`` block follows, whose lines are those of the file."""


@attrs.frozen
class Document:
    """JSON ``data`` and where it was written. ``Document(data)`` wraps data that has no file."""

    data: Json
    places: Mapping[KeyPath, Place] = attrs.field(factory=dict, repr=False)

    def place(self, path: KeyPath) -> Place:
        """Return the ``file`` and ``line`` of a path, or of the nearest value that holds it."""
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, Place(None, None))

    def locate(self, fault: Fault) -> Fault:
        """Return the fault with its file and line."""
        if fault.file is not None:
            return fault
        file, line, literal = self.place(fault.path)
        if line and literal and fault.text_line is not None:
            line += 1 + fault.text_line
        return attrs.evolve(fault, file=file, line=line)

    def error(self, faults: Iterable[Fault]) -> ValidationError:
        """Return the error that reports these faults, located and in the order of their lines."""
        located = dict.fromkeys(map(self.locate, faults))
        return ValidationError(sorted(located, key=lambda each: (each.file or "", each.line or 0)))

    def refuse(self, faults: Iterable[Fault]) -> None:
        """Raise `error` if there is any fault."""
        if (error := self.error(faults)).faults:
            raise error

    def structure(
        self,
        kind: type[T],
        *,
        keys: KeyStyle = "snake",
        on_unknown: Callable[[Fault], object] | None = None,
    ) -> T:
        """Return the data as a ``kind``, or raise `ValidationError`. See `Converter`.

        With ``on_unknown``, each unknown key is handed to it as a warning, and ignored.
        """
        try:
            return _CONVERTERS[keys].structure(self.data, kind)
        except ValidationError as error:
            faults = error.faults
        unknown = [fault for fault in faults if fault.unknown_key]
        if on_unknown is None or not unknown:
            raise self.error(faults)
        for fault in unknown:
            on_unknown(self.locate(fault))
        return self.without(fault.path for fault in unknown).structure(kind, keys=keys)

    def without(self, paths: Iterable[KeyPath]) -> "Document":
        """Return a copy that lacks these keys. A path that leads to no key is passed over."""
        data = copy.deepcopy(self.data)
        for path in paths:
            if path and isinstance(holder := follow(data, path[:-1]), dict):
                holder.pop(path[-1], None)
        return attrs.evolve(self, data=data)

    def get(self, *path: str | int) -> Json:
        """Return the value at a path, or ``None``."""
        return follow(self.data, path)


def merge(*layers: Document) -> Document:
    """Lay each document over those before it: maps merge, and any other value replaces.

    Raises:
        ValidationError: A layer is not a map. An empty file counts as an empty map.
    """
    faults = [
        layer.locate(Fault((), f"must be a map, not {describe(layer.data)}"))
        for layer in layers
        if not isinstance(layer.data, dict | None)
    ]
    if faults:
        raise ValidationError(faults)
    data: Json = functools.reduce(_overlay, (layer.data or {} for layer in layers), {})
    places = {path: place for layer in layers for path, place in layer.places.items()}
    if layers:
        places[()] = layers[0].place(())
    return Document(data, places)


def _overlay(under: Json, over: Json) -> Json:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _overlay(under.get(key), value) for key, value in over.items()}
    return over


def follow(data: Json, path: KeyPath) -> Json:
    """Return the value at a path, or ``None``."""
    for key in path:
        if isinstance(data, dict):
            data = data.get(key)
        elif isinstance(data, list) and isinstance(key, int) and key < len(data):
            data = data[key]
        else:
            return None
    return data
