"""A whole playbook."""

import functools
import re
from collections.abc import Iterator, Mapping

import attrs

from playcall.files import Converter, Fault, ValidationError, did_you_mean
from playcall.files.faults import describe
from playcall.machine.checks import find_faults
from playcall.machine.conditions import names_read
from playcall.machine.draft import Draft
from playcall.machine.each import EachState
from playcall.machine.graph import edges
from playcall.machine.loops import unlimited_loops
from playcall.machine.prompts import names_in
from playcall.machine.states import (
    EXIT_STATUS,
    LAST_ERROR,
    VISITS,
    Changes,
    Condition,
    PassingState,
    WorkingState,
    changes_of,
)
from playcall.ports.wire import Json, JsonObject, detach

_CONVERTER = Converter()


@attrs.frozen(kw_only=True, slots=False)
class Playbook(Draft):
    """Who acts, in what order and when to stop. It keeps copies of what it is built from.

    Raises:
        ValidationError: The playbook has faults. The error lists them all.
    """

    def __attrs_post_init__(self) -> None:
        copy = _CONVERTER.structure(attrs.asdict(self, recurse=False), Draft)
        for name, value in attrs.asdict(copy, recurse=False).items():
            object.__setattr__(self, name, value)
        if faults := find_faults(self):
            raise ValidationError(faults)

    @functools.cached_property
    def working(self) -> Mapping[str, WorkingState]:
        """Every state that can be a step, by id: branches too, and the work of `each` states."""
        return {name: it.work for _, name, it in self.walk() if isinstance(it.work, WorkingState)}

    @functools.cached_property
    def fields(self) -> frozenset[str]:
        """Every field that the context can hold."""
        return frozenset(field for _, field in self.declarations()) | {EXIT_STATUS, LAST_ERROR}

    @functools.cached_property
    def timers(self) -> Mapping[str, float]:
        """The seconds that each state with a deadline allows."""
        return {name: it.timer for name, it in self.working.items() if it.timer is not None}

    @functools.cached_property
    def changes(self) -> frozenset[Changes]:
        """The rules that its states have. With any, it runs only in a Git working tree."""
        rules = [changes_of(state) for state in self.working.values()]
        for state in self.states.values():
            if isinstance(state, EachState) and state.worktree:
                rules.append("commit" if state.land else "none")
        return frozenset(filter(None, rules))

    @functools.cached_property
    def agent_fields(self) -> frozenset[str]:
        """Those that may hold an agent's or the Boss's words, which conditions read strictly."""
        passed_on = (name for _, _, it in self.walk() if it.work.nests for _, name in it.writes())
        return frozenset(passed_on).union(*({*it.verbatim, *it.fields} for it in self.outcomes()))

    @functools.cached_property
    def counted(self) -> frozenset[str]:
        """The states whose visits matter: those with a limit, and those that a condition reads."""
        counted = {
            state_id
            for state_id, state in self.states.items()
            if isinstance(state, PassingState) and state.max_visits is not None
        }
        read: list[Condition] = [edge.when for edge in edges(self) if edge.when is not None]
        for state in self.states.values():
            read += state.expressions.values()
        for condition in read:
            names = names_read(condition) if isinstance(condition, str) else [(VISITS,)]
            if (VISITS,) in names:
                return frozenset(self.states)
            counted.update(name[1] for name in names if name[0] == VISITS)
        return frozenset(counted)

    @functools.cached_property
    def looping(self) -> frozenset[str]:
        """The states, and their branches, that a run could enter any number of times."""
        states = {state_id for loop in unlimited_loops(self) for state_id in loop}
        return frozenset(name for path, name, _ in self.walk() if path[1] in states)

    def split_key(self, key: str) -> tuple[str, int | None]:
        """Return the state and the item of a step's key. A state's own id may hold brackets."""
        item = None if key in self.working else re.fullmatch(r"(.+)\[([0-9]+)\]", key)
        return (item[1], int(item[2])) if item else (key, None)

    def needs(self, state_id: str) -> frozenset[str]:
        """Return the context fields that the placeholders of a state or its branches name."""
        state = self.states.get(state_id) or self.working[state_id]
        texts = (text for part in (state, *state.branches.values()) for _, text in part.templates)
        return self.fields.intersection(name[0] for text in texts for name in names_in(text))


def checked_options(playbook: Playbook, given: Mapping[str, Json]) -> JsonObject:
    """Return a copy of the options that a caller passes for one run.

    Raises:
        NotJsonError: A value is not JSON.
        ValidationError: An option is not declared, or lacks the JSON type of its default. A
            default of null allows any type.
    """
    options: JsonObject = detach(dict(given), "options")
    if faults := list(_option_faults(playbook, options)):
        raise ValidationError(faults)
    return options


def _option_faults(playbook: Playbook, options: JsonObject) -> Iterator[Fault]:
    for name, value in options.items():
        if name not in playbook.options:
            hint = did_you_mean(name, playbook.options) if playbook.options else "it has none"
            yield Fault(("options", name), f"is not an option of {playbook.id!r}", hint)
            continue
        default = playbook.options[name]
        kinds = {type(default), type(value)}
        if default is not None and len(kinds) > 1 and kinds != {int, float}:
            message = f"must have the type of its default, {describe(default)}"
            yield Fault(("options", name), f"{message}, but is {describe(value)}")
