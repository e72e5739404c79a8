"""Prompts that are whole Jinja templates, rendered in Jinja's sandbox."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from playcall.machine.expressions import dotted
from playcall.machine.template import Name, StandIn, TemplateFault, as_text
from playcall.ports.errors import PlaceholderError
from playcall.ports.wire import Json

MAX_LENGTH = 16_000_000


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            undefined=jinja2.ChainableUndefined,
            finalize=_printed,
            extensions=["jinja2.ext.loopcontrols"],
        )
        del self.filters["random"], self.globals["lipsum"]  # A replay must give the same prompt.

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A key comes before a method, so that ``report.items`` is data."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if type(obj) is StandIn and not hasattr("", attribute):
            return obj
        if type(obj) is str and obj and not hasattr("", attribute):
            raise TypeError(f".{attribute} reads a key of a text, which has none")
        return super().getattr(obj, attribute)


def _printed(value: Any) -> str:
    """As a plain placeholder gives it. Filters such as ``map`` give iterators."""
    if isinstance(value, jinja2.Undefined):
        return ""
    return as_text(list(value) if isinstance(value, Iterator) else value)


_SANDBOX = _Sandbox()


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> jinja2.Template:
    return _SANDBOX.from_string(source)


def render(source: str, scope: Mapping[str, Json]) -> str:
    parts, length = [], 0
    try:
        for part in _compiled(source).generate(scope):
            if (length := length + len(part)) > MAX_LENGTH:
                raise ValueError(f"it gives over {MAX_LENGTH:,} characters")
            parts.append(part)
    except Exception as error:
        raise PlaceholderError(f"the template in `prompt_file` failed: {error}") from error
    return "".join(parts)


@functools.lru_cache(maxsize=1024)
def names_in(source: str) -> Mapping[Name, int]:
    """As `prompts.names_in`, less the names that the template sets itself."""
    try:
        _compiled(source)
        tree = _SANDBOX.parse(source)
        free = meta.find_undeclared_variables(tree) - {
            it.name for it in tree.find_all(nodes.Name) if it.ctx == "store"
        }
        lines: dict[Name, int] = {}
        for name, line in _names(tree):
            if name[0] in free:
                lines.setdefault(name, line - 1)
    except jinja2.TemplateSyntaxError as error:
        raise TemplateFault(str(error.message), error.lineno - 1) from None
    except (RecursionError, SyntaxError, MemoryError):
        raise TemplateFault("it is nested too deeply", 0) from None
    return lines


def _names(node: nodes.Node) -> Iterator[tuple[Name, int]]:
    if name := dotted(node):
        yield name, node.lineno
        return
    children = list(node.iter_child_nodes())
    match node:
        case nodes.Call(node=nodes.Getattr(node=owner)):
            children[0] = owner
        case nodes.Include() | nodes.Import() | nodes.FromImport() | nodes.Extends():
            why = "it reads another file, which a session would not keep"
            raise TemplateFault(why, node.lineno - 1)
        # Inside an `if`, Jinja would miss these only when it got there.
        case nodes.Filter(name=word) if word not in _SANDBOX.filters:
            raise TemplateFault(f"there is no filter {word!r}", node.lineno - 1)
        case nodes.Test(name=word) if word not in _SANDBOX.tests:
            raise TemplateFault(f"there is no test {word!r}", node.lineno - 1)
    for child in children:
        yield from _names(child)
