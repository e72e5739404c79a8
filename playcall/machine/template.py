"""Text with ``{{ dotted.name }}`` placeholders. Everything else in it is left alone."""

import functools
import json
import re
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from playcall.machine.states import IDENTITY, BaseState, JinjaText
from playcall.ports.errors import PlaceholderError
from playcall.ports.wire import Json

Name: TypeAlias = tuple[str, ...]

_MARKUP = re.compile(r"\\\{\{|\{\{[ \t]*+([^\W\d][\w-]*+(?:\.[\w-]++)*+)[ \t]*+\}\}")


class Template(NamedTuple):
    head: str
    rest: tuple[tuple[Name, str], ...]
    """Each placeholder, with the text that follows it."""

    @property
    def names(self) -> list[Name]:
        return [name for name, _ in self.rest]


@functools.lru_cache(maxsize=16384)
def parse(source: str) -> Template:
    texts: list[list[str]] = [[]]
    names: list[Name] = []
    end = 0
    for match in _MARKUP.finditer(source):
        texts[-1].append(source[end : match.start()])
        end = match.end()
        if match[1] is None:
            texts[-1].append("{{")
        else:
            names.append(tuple(match[1].split(".")))
            texts.append([])
    texts[-1].append(source[end:])
    head, *tails = map("".join, texts)
    return Template(head, tuple(zip(names, tails, strict=True)))


class TemplateFault(ValueError):
    """A `JinjaText` cannot be read. ``line`` counts from 0."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


def look_up(name: Name, scope: Mapping[str, Json]) -> Json:
    """Follow a dotted name through objects and lists. What is not set yet is empty text."""
    value: Json = scope
    for part in name:
        if isinstance(value, dict):
            value = value.get(part, "")
        elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            return ""
    return value


class StandIn(str):
    """Text that a dry run puts in place of a value of any type."""

    __slots__ = ()


def check_keys(state: BaseState, scope: Mapping[str, Json]) -> None:
    """Refuse a placeholder that reads a key of a text: its "" would pass for an answer."""
    for _, source in state.templates:
        for name, holder in () if type(source) is JinjaText else _holders(source):
            if type(value := look_up(holder, scope)) is str and value:
                placeholder = f"{{{{ {'.'.join(name)} }}}}"
                raise PlaceholderError(f"{placeholder} reads a key of a text, which has none")


@functools.lru_cache(maxsize=16384)
def _holders(source: str) -> list[tuple[Name, Name]]:
    """Each dotted name, with each value on its way."""
    return [(name, name[:end]) for name in parse(source).names for end in range(1, len(name))]


def as_text(value: Json) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def render(source: str, scope: Mapping[str, Json], identities: Mapping[str, str] = {}) -> str:
    """Fill the placeholders in one pass, so that text which a value brings stays text."""
    head, rest = parse(source)
    parts = [head]
    for name, text in rest:
        value = identities[name[1]] if name[0] == IDENTITY else look_up(name, scope)
        parts += value if type(value) is str else as_text(value), text
    return "".join(parts)


def render_value(source: Json, scope: Mapping[str, Json]) -> Json:
    """Render each string in a JSON value. A lone placeholder keeps its value's type."""
    if isinstance(source, dict):
        return {key: render_value(item, scope) for key, item in source.items()}
    if isinstance(source, list):
        return [render_value(item, scope) for item in source]
    if not isinstance(source, str):
        return source
    match parse(source):
        case ("", [(name, "")]):
            return look_up(name, scope)
        case _:
            return render(source, scope)
