"""Structured input: a task that is a JSON object, for a playbook whose ``input`` is a map.

It travels as text, like any task, so a person, a caller's ``text`` and a queue can all give it.
"""

from collections.abc import Iterator, Mapping

import msgspec

from playcall.files import Fault, did_you_mean
from playcall.files.faults import describe
from playcall.machine.draft import Draft
from playcall.machine.states import FieldType
from playcall.machine.template import as_text
from playcall.ports.errors import InputError
from playcall.ports.wire import Json, JsonObject, checked_text, detach


def input_text(task: str | Mapping[str, Json], what: str = "the task") -> str:
    """Return a task as text. Raises ``NotJsonError``."""
    if isinstance(task, Mapping):
        return as_text(detach(dict(task), what))
    return checked_text(task, what)


def read_input(playbook: Draft, text: str) -> JsonObject:
    """Return the typed fields that a task fills, which is none if the playbook takes plain text.

    Raises:
        InputError: The task does not fit. The message has every fault.
    """
    if not (kinds := playbook.input_fields):
        return {}
    try:
        given = detach(msgspec.json.decode(text.removeprefix("\N{BYTE ORDER MARK}")), "it")
        found = None if isinstance(given, dict) else f"this is {describe(given)}"
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        found = f"this is not one ({error})"
    if found:
        raise InputError(f"{playbook.id} takes a JSON object with {', '.join(kinds)}, but {found}")
    faults = [
        str(Fault((name,), "is not an input", did_you_mean(name, kinds)))
        for name in given
        if name not in kinds
    ]
    fields = {}
    for name, kind in kinds.items():
        try:
            fields[name] = _value(playbook, given, name, kind)
        except ValueError as error:
            faults.append(str(error))
    if faults:
        raise InputError(f"the input does not fit {playbook.id}: {'; '.join(faults)}")
    return fields


def own_task(playbook: Draft, context: Mapping[str, Json]) -> str:
    """The run's task as text, from its input fields as they are now. It is blank if it has none."""
    if isinstance(playbook.input, str):
        return as_text(context.get(playbook.input, ""))
    fields = {name: context[name] for name in playbook.input_fields if name in context}
    return as_text(fields) if fields else ""


def input_faults(playbook: Draft) -> Iterator[Fault]:
    for name, kind in playbook.input_fields.items():
        if not isinstance(kind, str):
            from playcall.machine.field_types import schema_faults

            faults = list(schema_faults(kind))
            yield from (fault.under("input", name) for fault in faults)
            try:
                if not faults and "default" in kind:
                    _value(playbook, {}, name, kind)
            except ValueError as error:
                yield Fault(("input", name, "default"), f"does not fit its own type: {error}")


def _value(playbook: Draft, given: JsonObject, name: str, kind: FieldType) -> Json:
    if name not in given and (isinstance(kind, str) or "default" not in kind):
        if name not in playbook.context:
            raise ValueError(f"{name} is missing")
        return playbook.context[name]
    if not isinstance(kind, str):
        from playcall.machine.field_types import typed_value

        return typed_value(given.get(name, kind.get("default")), kind, name)
    if not isinstance(given[name], str):
        raise ValueError(f"{name}: must be text, not {describe(given[name])}")
    return given[name]
