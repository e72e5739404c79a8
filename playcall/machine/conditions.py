"""The ``when`` of a route: a sandboxed expression, or a Python function.

Jinja is slow to import and many playbooks have no conditions, so it waits for the first one.
"""

from collections.abc import Iterator, Mapping

from playcall.files import Fault
from playcall.machine.draft import Draft
from playcall.machine.graph import edges
from playcall.machine.states import Condition
from playcall.machine.template import Name
from playcall.ports.errors import ConditionError
from playcall.ports.wire import Json, detach


class _Copies(Mapping[str, Json]):
    """Copies only the fields that are read, so that a large context costs nothing."""

    def __init__(self, scope: Mapping[str, Json]) -> None:
        self._scope = scope

    def __getitem__(self, name: str) -> Json:
        return detach(self._scope[name], name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._scope)

    def __len__(self) -> int:
        return len(self._scope)


def holds(
    condition: Condition, scope: Mapping[str, Json], agent_fields: frozenset[str] = frozenset()
) -> bool:
    """Whether a condition is true of ``scope``: the context fields, ``options`` and ``visits``.

    A function gets copies, and what it raises is passed on.

    Raises:
        ConditionError: An expression cannot be evaluated for these values.
    """
    if not isinstance(condition, str):
        return bool(condition(_Copies(scope)))
    from playcall.machine.expressions import compiled

    try:
        return bool(compiled(condition, agent_fields)(scope))
    except Exception as error:
        raise ConditionError(f"the condition `{condition}` failed: {error}") from error


def value_of(expression: str, scope: Mapping[str, Json]) -> object:
    """Return what an expression gives, or ``None`` if that is not set. Raises as `holds` does."""
    from playcall.machine.expressions import compiled

    try:
        return compiled(expression, frozenset())(scope)
    except Exception as error:
        raise ConditionError(f"the expression `{expression}` failed: {error}") from error


def names_read(expression: str) -> list[Name]:
    """Return the dotted names in an expression, or raise ``ValueError`` with what is wrong."""
    from playcall.machine.expressions import names_in

    return names_in(expression)


def prose_as_boolean(draft: Draft) -> Iterator[Fault]:
    """Point at each condition that takes a plain text field for true or false."""
    prose = {name for it in draft.outcomes() for name in it.verbatim}
    prose |= {k for it in draft.outcomes() for k, kind in it.fields.items() if type(kind) is str}
    for edge in edges(draft):
        if prose and isinstance(edge.when, str):
            from playcall.machine.expressions import names_tested

            for name in sorted(prose & names_tested(edge.when)):
                message = f"`{edge.when}` stops the run unless the text {name} says true or false"
                hint = f"give it `type: boolean`, or write {name} != '' to ask if there is any text"
                yield Fault(("states", edge.source), message, hint)
