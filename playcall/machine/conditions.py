"""The ``when`` of a route: a sandboxed expression, or a Python function.

Jinja is slow to import and many playbooks have no conditions, so it waits for the first one.
"""

from collections.abc import Mapping

from playcall.machine.states import Condition
from playcall.machine.template import Name
from playcall.ports.errors import WorkflowError
from playcall.ports.wire import Json, detach


def holds(condition: Condition, scope: Mapping[str, Json]) -> bool:
    """Whether a condition is true of ``scope``: the context fields, ``options`` and ``visits``.

    A function gets a copy, and what it raises is passed on.

    Raises:
        WorkflowError: An expression cannot be evaluated for these values.
    """
    if not isinstance(condition, str):
        return bool(condition({name: detach(value, name) for name, value in scope.items()}))
    from playcall.machine.expressions import compiled

    try:
        return bool(compiled(condition)(scope))
    except Exception as error:
        raise WorkflowError(f"the condition `{condition}` failed: {error}") from error


def names_read(expression: str) -> list[Name]:
    """Return the dotted names in an expression, or raise ``ValueError`` with what is wrong."""
    from playcall.machine.expressions import names_in

    return names_in(expression)
