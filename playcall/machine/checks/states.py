"""The rules that kinds of state share. Those of one kind are in its class."""

from collections.abc import Iterable, Iterator, Mapping

from playcall.files import Fault, KeyPath
from playcall.machine.draft import Draft
from playcall.machine.graph import exits
from playcall.machine.states import (
    CAPTAINS_OWN,
    AgentState,
    BaseState,
    CaptainState,
    Next,
    Outcome,
    PassingState,
    WorkingState,
    changes_of,
)
from playcall.ports.wire import Json

MAX_ATTEMPTS = 100


def check_states(draft: Draft) -> Iterator[Fault]:
    for path, _, state in draft.walk():
        faults = [*_blanks(state), *state.faults(draft.id)]
        if isinstance(work := state.work, WorkingState):
            faults += [*_changes(work), *_work(work)]
            if work is not state:
                faults += _item_routes(work)
        if isinstance(state, PassingState):
            faults += _branch(state) if len(path) > 2 else _transitions(state)
        yield from (fault.under(*path) for fault in faults)


def _blanks(state: BaseState) -> Iterator[Fault]:
    # A blank role is reported as an unknown one.
    for key in dict.fromkeys(("prompt", state.kind, state.work.kind, "text")):
        text = getattr(state, key, None)
        if key != "role" and isinstance(text, str) and not text.strip():
            yield Fault((key,), "is blank")


def _changes(state: WorkingState) -> Iterator[Fault]:
    if changes_of(state) == "commit":
        return
    for guard, outcome in state.outcomes.items():
        if outcome.changes is not None:
            message = "only makes an exception to the state's `changes: commit`"
            yield Fault(("outcomes", guard, "changes"), message, "put it on an agent's state")
    if isinstance(state, AgentState) and state.commits is not None:
        yield Fault(("commits",), "needs `changes: commit`")


def _work(state: WorkingState) -> Iterator[Fault]:
    if state.timeout is not None and state.timeout <= 0:
        yield Fault(("timeout",), "must be more than 0 seconds", "leave it out for no limit")
    if state.restart and not 1 <= state.restart.attempts <= MAX_ATTEMPTS:
        hint = "the first attempt counts"
        yield Fault(("restart", "attempts"), f"must be from 1 to {MAX_ATTEMPTS}", hint)
    if state.restart and state.restart.backoff < 0:
        yield Fault(("restart", "backoff"), "must be 0 seconds or more")
    for guard, outcome in state.outcomes.items():
        for name, schema in outcome.fields.items():
            if not isinstance(schema, str):
                faults = _typed_field(state, outcome, name, schema)
                yield from (fault.under("outcomes", guard, "fields", name) for fault in faults)


def _typed_field(
    state: WorkingState, outcome: Outcome, name: str, schema: Mapping[str, Json]
) -> Iterable[Fault]:
    from playcall.machine.field_types import schema_faults

    if name in outcome.verbatim or (isinstance(state, CaptainState) and name in CAPTAINS_OWN):
        return [Fault((), "takes the whole reply, which is text, so it can have no schema")]
    return schema_faults(schema)


def _transitions(state: PassingState) -> Iterator[Fault]:
    if state.max_visits is not None and state.max_visits < 1:
        yield Fault(("max_visits",), "must be 1 or more", "leave it out for no limit")
    if state.on_limit is not None and state.max_visits is None:
        yield Fault(("on_limit",), "has no effect without `max_visits`")
    if isinstance(state, WorkingState) and state.outcomes:
        if state.nests:  # It takes no outcomes, and has said so.
            return
        if state.next is not None:
            yield Fault(("next",), "cannot stand beside `outcomes`", "give each outcome its `next`")
            return
    for path, _, route in exits(state):
        yield from _route(path, route)


def _route(path: KeyPath, route: Next | None) -> Iterator[Fault]:
    if route is None:
        yield Fault(path[:-1], "has no `next`")
    elif not isinstance(route, str):
        default = next((index for index, rule in enumerate(route) if rule.when is None), None)
        if default is None:
            yield Fault(path, "has no default", "end the list with a `to` that has no `when`")
        elif default + 1 < len(route):
            message = "has no `when`, so the routes after it are never tried"
            yield Fault((*path, default), message, "put the default last")


def _item_routes(work: WorkingState) -> Iterator[Fault]:
    for path, _, route in exits(work):
        if route is not None:
            yield Fault(path, "an item's outcome takes no `next`", "put it on the each state")


def _branch(state: PassingState) -> Iterator[Fault]:
    paths = [path for path, _, route in exits(state) if route is not None]
    keys = ("on_error", "max_visits", "on_limit")
    paths += [(key,) for key in keys if getattr(state, key) is not None]
    for path in paths:
        yield Fault(path, f"a branch takes no `{path[-1]}`", "put it on the parallel state")
