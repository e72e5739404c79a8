"""The items of an `each` state: their list, what their placeholders see, and their results."""

import json
from collections.abc import Mapping, Sequence

from playcall._wording import counted, shorten
from playcall.files.faults import describe
from playcall.machine.conditions import value_of
from playcall.machine.each import MAX_CONCURRENCY, MAX_ITEMS, EachState
from playcall.machine.playbook import Playbook
from playcall.machine.position import FanOut, Position, Step, expression_scope, item_key
from playcall.machine.template import as_text
from playcall.ports.errors import ItemsFailed, ListError
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import Json, JsonObject, to_json

_LABEL_LENGTH = 80
_ERRORS_NAMED = 3
_ERROR_LENGTH = 500


def each_at(playbook: Playbook, position: Position) -> tuple[EachState, FanOut]:
    """The state and the fan-out of a position that is known to have one."""
    state = playbook.states[position.at]
    assert type(state) is EachState
    assert position.fan is not None
    return state, position.fan


def list_items(playbook: Playbook, position: Position, state: EachState) -> Sequence[Json]:
    """Raises `ListError`, or `ConditionError` if the expression cannot be evaluated."""
    values = _evaluate(playbook, position, state.each)
    what = f"`each: {state.each}`" if isinstance(state.each, str) else "`each`"
    if not isinstance(values, list | tuple):
        found = "is not set" if values is None else f"gives {describe(values)}"
        fix = "; give its field `type: array`, or split it with .splitlines()"
        raise ListError(f"{what} {found}, and must be a list{fix * isinstance(values, str)}")
    if len(values) > MAX_ITEMS:
        raise ListError(f"{what} gives {len(values):,} items, and the limit is {MAX_ITEMS:,}")
    try:  # An expression may give tuples, its own kinds of text, and values that are not set.
        plain: list[Json] = json.loads(json.dumps(values, allow_nan=False))
    except (TypeError, ValueError):
        raise ListError(f"{what} gives an item that is not set, or is not JSON") from None
    return plain


def window_of(playbook: Playbook, position: Position, state: EachState) -> int:
    """How many items may work at once. Raises as `list_items` does."""
    window = _evaluate(playbook, position, state.concurrency)
    if type(window) is not int or not 1 <= window <= MAX_CONCURRENCY:
        raise ListError(
            f"`concurrency: {state.concurrency}` gives {describe(window)}, "
            f"and must be a whole number from 1 to {MAX_CONCURRENCY:,}"
        )
    return window


def _evaluate(playbook: Playbook, position: Position, given: object) -> object:
    if not isinstance(given, str):
        return given
    return value_of(given, expression_scope(playbook, position))


def scope_of(playbook: Playbook, position: Position, step: Step) -> Mapping[str, Json]:
    """What a step's placeholders read: the context and, if it is an item's, the item."""
    if step.item is None:
        return position.context
    state, fan = each_at(playbook, position)
    return {**position.context, state.as_: fan.values[step.item]}


def label_of(value: Json) -> str:
    """An item in one short line. An object goes by its title, name or id, if it has one."""
    if isinstance(value, dict):
        value = next((value[key] for key in ("title", "name", "id") if value.get(key)), value)
    return shorten(" ".join(as_text(value)[: 4 * _LABEL_LENGTH].split()), _LABEL_LENGTH)


def results_of(position: Position) -> list[JsonObject]:
    """One result for each item, in order. Those that have not ended count as cancelled."""
    assert position.fan is not None
    fan, results = position.fan, []
    for index, value in enumerate(fan.values):
        result = {"item": value, "status": "cancelled", "output": None, "error": None}
        notes: Mapping[str, Json] = {}
        if step := position.steps.get(item_key(position.at, index)):
            notes = step.notes
        elif item := fan.items.get(index):
            notes = item.step.notes if item.step else item.notes
            if item.ended(fan.round):
                result.update(status=item.status, output=item.output, error=to_json(item.error))
        result.update(branch=notes.get("branch"), commit=notes.get("commit"))
        results.append(result)
    return results


def failure_of(position: Position, results: Sequence[JsonObject]) -> ErrorInfo:
    """Say how many items failed, and why the first few did."""
    failed = [(index, it) for index, it in enumerate(results) if it["status"] == "failed"]
    reasons = [
        f"{item_key(position.at, index)} ({label_of(it['item'])}): "
        + shorten(it["error"]["message"], _ERROR_LENGTH)
        for index, it in failed[:_ERRORS_NAMED]
    ]
    if more := len(failed) - len(reasons):
        reasons.append(f"and {more:,} more")
    count = f"{len(failed):,} of {counted(len(results), 'item')}"
    return ErrorInfo.of(ItemsFailed(f"{count} failed: {'; '.join(reasons)}"))
