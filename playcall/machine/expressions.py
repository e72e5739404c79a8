"""Jinja's sandboxed expressions, fitted to JSON values."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from playcall.files.faults import describe
from playcall.machine.template import Name
from playcall.ports.wire import Json

MAX_LENGTH = 2000
MAX_BITS = 1024

# These give generators, which are true even when empty.
_LAZY_FILTERS = ("items", "map", "reject", "rejectattr", "select", "selectattr", "unique")


class _Unset(jinja2.ChainableUndefined):
    """What is not set yet: false, empty, and equal to both ``''`` and ``none``."""

    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        return f"{self._undefined_name!r} is not set"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unset | None) or other == ""

    def __hash__(self) -> int:
        return hash("")

    def __int__(self) -> int:  # type: ignore[override]
        return 0

    def __float__(self) -> float:  # type: ignore[override]
        return 0.0


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def __init__(self) -> None:
        super().__init__(undefined=_Unset, optimized=False)
        self.globals = {"null": None}
        del self.filters["random"]  # A replay must take the same route.
        for name in _LAZY_FILTERS:
            self.filters[name] = _eager(self.filters[name])

    def getitem(self, obj: Any, argument: Any) -> Any:
        """JSON has keys and no attributes: ``a.items`` is data, or else is not set."""
        if not isinstance(obj, _Unset):
            with contextlib.suppress(LookupError, TypeError):
                return obj[argument]
        return _Unset(obj=obj, name=argument)

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Only a name that is called, as in ``a.items()``, means a method."""
        if isinstance(callee, _Unset) and isinstance(callee._undefined_name, str):
            owner, name = callee._undefined_obj, callee._undefined_name
            if isinstance(owner, _Unset):
                owner = "" if hasattr("", name) else {}
            if not _is_method(name) or not hasattr(owner, name):
                raise TypeError(f"{describe(owner)} has no method {name}()")
            callee = super().getattr(owner, name)
        return super().call(context, callee, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            raise TypeError(f"{operator} takes two numbers")
        if operator == "**" and abs(right) > MAX_BITS:
            raise OverflowError("the exponent is too large")
        result = super().call_binop(context, operator, left, right)
        if isinstance(result, int) and result.bit_length() > MAX_BITS:
            raise OverflowError("the result is too large")
        return result


def _is_method(name: str) -> bool:
    """Whether a condition may call this: any method of text, and those that read a map."""
    return name in ("get", "items", "keys", "values") or (name[:1] != "_" and hasattr("", name))


def _eager(lazy: Callable[..., Any]) -> Callable[..., list[Any]]:
    @functools.wraps(lazy)
    def eager(*args: Any, **kwargs: Any) -> list[Any]:
        return list(lazy(*args, **kwargs))

    return eager


_SANDBOX = _Sandbox()


@functools.lru_cache(maxsize=16384)
def compiled(source: str) -> Callable[[Mapping[str, Json]], object]:
    """Return the expression as a function of its scope, or raise ``ValueError`` with the cause."""
    if len(source) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters long")
    try:
        return _SANDBOX.compile_expression(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(error.message) from None
    except (RecursionError, SyntaxError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def names_in(source: str) -> list[Name]:
    """Return the dotted names that an expression reads, or raise ``ValueError`` with the cause."""
    compiled(source)
    return list(_names(Parser(_SANDBOX, source, state="variable").parse_expression()))


def _names(node: nodes.Node) -> Iterator[Name]:
    if name := _dotted(node):
        if name[0] not in _SANDBOX.globals:
            yield name
        return
    children = list(node.iter_child_nodes())
    match node:
        case nodes.Call(node=nodes.Getattr(node=owner, attr=method)):
            if not _is_method(method):
                raise ValueError(f"there is no method {method}()")
            children[0] = owner
        case nodes.Call():
            raise ValueError("it calls a function; use a filter, as in `items | length`")
        # Inside `a if b else c`, Jinja would miss these only when it got there.
        case nodes.Filter(name=word) if word not in _SANDBOX.filters:
            raise ValueError(f"there is no filter {word!r}")
        case nodes.Test(name=word) if word not in _SANDBOX.tests:
            raise ValueError(f"there is no test {word!r}")
    for child in children:
        yield from _names(child)


def _dotted(node: nodes.Node) -> Name:
    match node:
        case nodes.Name(name=name):
            return (name,)
        case (
            nodes.Getattr(node=owner, attr=key)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key)))
        ) if start := _dotted(owner):
            return (*start, key)
        case _:
            return ()
