"""The ``when`` of a route: a sandboxed expression, or a Python function.

Jinja is slow to import and many playbooks have no conditions, so it waits for the first one.
"""

from collections.abc import Iterator, Mapping

from playcall.machine.states import Condition
from playcall.machine.template import Name
from playcall.machine.worded import Worded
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


def holds(condition: Condition, scope: Mapping[str, Json], worded: Worded = frozenset()) -> bool:
    """Whether a condition is true of ``scope``: the context fields, ``options`` and ``visits``.

    A function gets copies, and what it raises is passed on.

    Raises:
        ConditionError: An expression cannot be evaluated for these values.
    """
    if not isinstance(condition, str):
        return bool(condition(_Copies(scope)))
    from playcall.machine.expressions import compiled

    try:
        return bool(compiled(condition, worded)(scope))
    except Exception as error:
        raise ConditionError(f"the condition `{condition}` failed: {error}") from error


def names_read(expression: str) -> list[Name]:
    """Return the dotted names in an expression, or raise ``ValueError`` with what is wrong."""
    from playcall.machine.expressions import names_in

    return names_in(expression)
