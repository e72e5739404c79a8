"""Jinja's sandboxed expressions, fitted to JSON values."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.environment import TemplateExpression
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from playcall.files.faults import describe
from playcall.machine.template import Name
from playcall.machine.text_values import (
    AgentText,
    QuotedText,
    Text,
    boolean,
    is_number,
    whole,
)
from playcall.ports.wire import Json

MAX_LENGTH = 2000
_WHOLE = "(whole)"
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


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "+"))

    def __init__(self) -> None:
        super().__init__(undefined=_Unset, optimized=False)
        self.globals = {"null": None}
        del self.filters["random"]  # A replay must take the same route.
        for name in _LAZY_FILTERS:
            self.filters[name] = _eager(self.filters[name])
        for name in "int", "float":
            self.filters[name] = _refusing(self.filters[name])
        self.tests["true"] = lambda value: _as_boolean(value) is True
        self.tests["false"] = lambda value: _as_boolean(value) is False
        # For `_Rewrite` alone: an expression cannot spell these names.
        self.filters["(method)"] = self._method
        self.filters[_WHOLE] = whole
        for kind in Text, AgentText, QuotedText:
            self.filters[f"({kind.__name__})"] = functools.partial(_as_text, kind)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """JSON has keys and no attributes: ``a.items`` is data, or else is not set."""
        if isinstance(obj, _Unset | None):
            return _Unset(obj=obj, name=argument)
        is_list = isinstance(obj, list | tuple)
        if not isinstance(obj, dict) and not (is_list and isinstance(argument, int)):
            raise TypeError(f"{describe(obj)} has no key {argument!r}")
        try:
            return _as_text(Text, obj[argument])
        except LookupError:
            return _Unset(obj=obj, name=argument)

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def _method(self, owner: Any, name: str) -> Any:
        if isinstance(owner, _Unset):
            owner = "" if hasattr("", name) else {}
        if not _is_method(name) or not hasattr(owner, name):
            raise TypeError(f"{describe(owner)} has no method {name}()")
        return super().getattr(owner, name)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+":
            if all(isinstance(side, str) and is_number(side) for side in (left, right)):
                raise TypeError("+ would join two numbers that are text; convert them with | int")
            return left + right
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


def _refusing(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja's ``int`` and ``float`` give 0 for what is no number. Only a given default may."""

    def refusing(value: Any, default: Any = None, *args: Any, **kwargs: Any) -> Any:
        result = None if isinstance(value, _Unset) else convert(value, None, *args, **kwargs)
        if result is not None and math.isfinite(result):
            return result
        if default is not None:
            return default
        if isinstance(value, _Unset):
            raise ValueError(value._undefined_message)
        raise ValueError(f"{describe(value)} is not a number")

    return refusing


def _as_text(kind: type[Text], value: Any) -> Any:
    return kind(value) if isinstance(value, str) else value


def _as_boolean(value: Any) -> Any:
    return boolean(value) if isinstance(value, str) else value


class _Rewrite(NodeTransformer):
    """Has each text that is tested or compared become a `Text`, and sets method calls apart.

    Any other use of a value, such as counting in it, needs all of it.
    """

    def __init__(self, agent_fields: frozenset[str]) -> None:
        self._agent_fields = agent_fields

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        match node:
            case nodes.And() | nodes.Or():
                node.left, node.right = self.operand(node.left), self.operand(node.right)
            case nodes.Not() | nodes.Test():
                node.node = self.operand(node.node)
            case nodes.CondExpr():
                node.test = self.operand(node.test)
            case nodes.Compare() | nodes.Operand():
                node.expr = self.operand(node.expr)
            case nodes.Call(node=nodes.Filter(node=nodes.Getattr(node=owner, attr=name))):
                owner = _maybe_cut(owner) if name == "endswith" else owner
                node.node = _filtered(owner, "(method)", nodes.Const(name))
            case nodes.Name() | nodes.Getattr() | nodes.Getitem():
                return _filtered(node, _WHOLE)
        return node

    def operand(self, node: nodes.Expr) -> nodes.Expr:
        if isinstance(node, nodes.And | nodes.Or | nodes.Not | nodes.Compare | nodes.Test):
            return node
        kind = QuotedText if isinstance(node, nodes.Const) else Text
        names = {name.name for name in node.find_all(nodes.Name)}
        if names & self._agent_fields:
            kind = AgentText
        return _filtered(_maybe_cut(node), f"({kind.__name__})")


def _maybe_cut(node: nodes.Expr) -> nodes.Expr:
    """Let a value through even if it was cut, for a use that can tell."""
    match node:
        case nodes.Filter(name=name, node=nodes.Expr() as value) if name == _WHOLE:
            return value
        case nodes.Filter(name="lower" | "upper" | "trim", node=nodes.Expr() as value):
            node.node = _maybe_cut(value)
    return node


def _filtered(node: nodes.Expr, name: str, *args: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(args), [], None, None, lineno=1)


_SANDBOX = _Sandbox()


@functools.lru_cache(maxsize=16384)
def compiled(source: str, agent_fields: frozenset[str]) -> Callable[[Mapping[str, Json]], object]:
    """Return the expression as a function of its scope, or raise ``ValueError`` with the cause."""
    rewrite = _Rewrite(agent_fields)
    try:
        value = rewrite.operand(rewrite.visit(_parsed(source)))
        tree = nodes.Template([nodes.Assign(nodes.Name("result", "store"), value, lineno=1)])
        tree.set_lineno(1).set_environment(_SANDBOX)
        return TemplateExpression(_SANDBOX.from_string(tree), undefined_to_none=True)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(error.message) from None
    except (RecursionError, SyntaxError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def _parsed(source: str) -> nodes.Expr:
    if len(source) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters long")
    parser = Parser(_SANDBOX, source, state="variable")
    expression = parser.parse_expression()
    if not parser.stream.eos:
        raise ValueError(f"unexpected {parser.stream.current.value!r}")
    return expression


def names_in(source: str) -> list[Name]:
    """Return the dotted names that an expression reads, or raise ``ValueError`` with the cause."""
    compiled(source, frozenset())
    return list(_names(_parsed(source)))


def names_tested(source: str) -> set[str]:
    """Return the fields that an expression takes, as they are, for true or false."""
    return set(_tested(_parsed(source)))


def _tested(node: nodes.Node) -> Iterator[str]:
    if isinstance(node, nodes.Name):
        yield node.name
    elif isinstance(node, nodes.And | nodes.Or | nodes.Not):
        for child in node.iter_child_nodes():
            yield from _tested(child)


def _names(node: nodes.Node) -> Iterator[Name]:
    if name := dotted(node):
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


def dotted(node: nodes.Node) -> Name:
    match node:
        case nodes.Name(name=name):
            return (name,)
        case (
            nodes.Getattr(node=owner, attr=key)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key)))
        ) if start := dotted(owner):
            return (*start, key)
        case _:
            return ()
