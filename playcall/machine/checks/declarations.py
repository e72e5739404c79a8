"""The names that a playbook gives to itself, its roles, fields, options and states."""

import re
from collections.abc import Iterator

from playcall.files import Fault
from playcall.machine.draft import SCHEMA, Draft
from playcall.machine.each import EachState
from playcall.machine.states import (
    EXIT_STATUS,
    IDENTITY,
    IMPLICIT_STATES,
    LAST_ERROR,
    NEEDS_REPLY,
    OPTIONS,
    VISITS,
    WorkingState,
)

_NAME = re.compile(r"[^\W\d][\w-]*")
_NAME_HINT = "use letters, digits, _ and -, and start with a letter"
_RESERVED_FIELDS = (OPTIONS, IDENTITY, VISITS, "guard")


def check_declarations(draft: Draft) -> Iterator[Fault]:
    if draft.schema != SCHEMA:
        yield unsupported_schema(draft.schema)
    if not re.fullmatch(r"\w[\w.-]*", draft.id):
        yield Fault(("id",), f"{draft.id!r} is not an id", "use letters, digits, _, - and .")
    elif draft.id.casefold() == "captain":
        yield Fault(("id",), f"{draft.id!r} is reserved")
    yield from _roles(draft)
    yield from _fields(draft)
    yield from _item_names(draft)
    yield from _state_ids(draft)
    for option in draft.options:
        if not _NAME.fullmatch(option):
            yield Fault(("options", option), "is not an option name", _NAME_HINT)
    for key, names in ("roles", draft.roles), ("visible", draft.visible), ("jumps", draft.jumps):
        seen = set()
        for index, name in enumerate(names):
            if name in seen:
                yield Fault((key, index), f"{name!r} is listed twice")
            seen.add(name)


def unsupported_schema(version: int) -> Fault:
    hint = "upgrade playcall" if version > SCHEMA else f"write `schema: {SCHEMA}`"
    return Fault(("schema",), f"is {version}, but this playcall reads schema {SCHEMA}", hint)


def _roles(draft: Draft) -> Iterator[Fault]:
    for index, role in enumerate(draft.roles):
        path = ("roles", index)
        if role.casefold() == "captain":
            yield Fault(path, f"{role!r} is reserved", "a Captain state has `captain: true`")
        elif "=" in role or "|" in role:
            hint = "give each role one name; the config binds roles to players"
            yield Fault(path, f"{role!r} is an alias, not a role", hint)
        elif not _NAME.fullmatch(role):
            yield Fault(path, f"{role!r} is not a role name", _NAME_HINT)


def _fields(draft: Draft) -> Iterator[Fault]:
    for path, field in draft.declarations():
        if field in _RESERVED_FIELDS:
            yield Fault(path, f"the field name {field!r} is reserved")
        elif field in (EXIT_STATUS, LAST_ERROR) and path[0] != "context":
            yield Fault(path, f"only playcall writes the field {field!r}")
        elif not _NAME.fullmatch(field):
            yield Fault(path, f"{field!r} is not a field name", _NAME_HINT)


def _item_names(draft: Draft) -> Iterator[Fault]:
    fields = {field for _, field in draft.declarations()}
    for path, _, state in draft.walk():
        if isinstance(state, EachState):
            where, name = (*path, "as"), state.as_
            if name in (*_RESERVED_FIELDS, EXIT_STATUS, LAST_ERROR):
                yield Fault(where, f"the name {name!r} is reserved")
            elif name in fields:
                hint = "name the item otherwise with `as`"
                yield Fault(where, f"the item's name would hide the field {name!r}", hint)
            elif not _NAME.fullmatch(name):
                yield Fault(where, f"{name!r} is not a name", _NAME_HINT)


def _state_ids(draft: Draft) -> Iterator[Fault]:
    taken = set(draft.states)
    for path, state_id, state in draft.walk():
        if state_id in IMPLICIT_STATES:
            yield Fault(
                path, f"the id {state_id!r} is reserved for a state that all playbooks have"
            )
        elif not _is_label(state_id):
            yield Fault(path, "an id must be one line of text, with no space around it")
        elif len(path) > 2 and state_id in taken:
            yield Fault(path, f"another state or branch has the id {state_id!r}")
        taken.add(state_id)
        for guard in state.work.outcomes if isinstance(state.work, WorkingState) else ():
            where = (*path, "outcomes", guard)
            if guard == NEEDS_REPLY:
                yield Fault(where, "is reserved: an agent can always ask the Boss")
            elif not _is_label(guard):
                yield Fault(where, "a name must be one line of text, with no space around it")


def _is_label(name: str) -> bool:
    return bool(name) and name == name.strip() and name.isprintable()
