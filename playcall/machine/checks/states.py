"""What each kind of state may and must have."""

import re
from collections.abc import Iterable, Iterator, Mapping

from playcall.files import Fault, KeyPath
from playcall.machine.checks.changes import check_changes
from playcall.machine.draft import Draft
from playcall.machine.graph import exits
from playcall.machine.states import (
    CAPTAINS_OWN,
    AskState,
    BaseState,
    CallState,
    CaptainState,
    Next,
    Outcome,
    ParallelState,
    PassingState,
    PlayerState,
    ScriptState,
    WorkingState,
)
from playcall.ports.wire import Json

MAX_ATTEMPTS = 100


def check_states(draft: Draft) -> Iterator[Fault]:
    for path, _, state in draft.walk():
        faults = [*_blanks(state), *_own_kind(state, draft), *check_changes(state)]
        if isinstance(state, WorkingState):
            faults += _work(state)
        if isinstance(state, PassingState):
            faults += _branch(state) if len(path) > 2 else _ways_on(state)
        yield from (fault.under(*path) for fault in faults)


def _blanks(state: BaseState) -> Iterator[Fault]:
    for key in "prompt", "run", "call", "text", "ask":
        if (text := getattr(state, key, None)) is not None and not text.strip():
            yield Fault((key,), "is blank")


def _own_kind(state: BaseState, draft: Draft) -> Iterable[Fault]:
    match state:
        case CaptainState(adjudicate="marker"):
            return [Fault(("adjudicate",), "only a player state can use a marker")]
        case ScriptState():
            return _script(state)
        case CallState():
            return _call(state, draft)
        case AskState():
            return _ask(state)
        case ParallelState():
            return _parallel(state)
        case _:
            return ()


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


def _ways_on(state: PassingState) -> Iterator[Fault]:
    if state.max_visits is not None and state.max_visits < 1:
        yield Fault(("max_visits",), "must be 1 or more", "leave it out for no limit")
    if state.on_limit is not None and state.max_visits is None:
        yield Fault(("on_limit",), "has no effect without `max_visits`")
    if isinstance(state, CallState) and state.outcomes:
        return
    if isinstance(state, WorkingState) and state.outcomes and state.next is not None:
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


def _branch(state: PassingState) -> Iterator[Fault]:
    paths = [path for path, _, route in exits(state) if route is not None]
    keys = ("on_error", "max_visits", "on_limit")
    paths += [(key,) for key in keys if getattr(state, key) is not None]
    for path in paths:
        yield Fault(path, f"a branch takes no `{path[-1]}`", "put it on the parallel state")


def _script(state: ScriptState) -> Iterator[Fault]:
    if "\0" in state.run:
        yield Fault(("run",), "holds a NUL character")
    if state.capture_json is not None and state.capture_json == state.capture:
        yield Fault(("capture_json",), "`capture` writes this field too", "give each its own field")
    for name in state.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            hint = "use A-Z, a-z, digits and _, and do not start with a digit"
            yield Fault(("env", name), "is not a name that a shell can read", hint)
    for guard in list(state.outcomes)[2:3]:
        hint = "exit 0 takes the first, and any other the second; route on `exitStatus` for more"
        yield Fault(("outcomes", guard), "a script has at most two outcomes", hint)
    for guard, outcome in state.outcomes.items():
        for key in "fields", "verbatim":
            if getattr(outcome, key):
                hint = "`capture` keeps its output"
                yield Fault(("outcomes", guard, key), f"a script takes no `{key}`", hint)


def _call(state: CallState, draft: Draft) -> Iterator[Fault]:
    if state.call.strip() == draft.id:
        yield Fault(("call",), "a playbook cannot call itself")
    if state.outcomes:
        yield Fault(("outcomes",), "a call takes no `outcomes`", "use `next` and `on_error`")


def _ask(state: AskState) -> Iterator[Fault]:
    for key in "timeout", "restart", "idempotent":
        if getattr(state, key):
            yield Fault((key,), f"an ask state takes no `{key}`", "it only waits for the Boss")
    spellings: dict[str, str] = {}
    for guard in state.outcomes:
        if (twin := spellings.setdefault(guard.casefold(), guard)) != guard:
            yield Fault(("outcomes", guard), f"a reply cannot tell this from {twin!r}")


def _parallel(state: ParallelState) -> Iterator[Fault]:
    if not state.parallel:
        yield Fault(("parallel",), "has no branches")
    players: dict[str, str] = {}
    writers: dict[str, str] = {}
    for name, branch in state.parallel.items():
        if isinstance(branch, PlayerState) and players.setdefault(branch.role, name) != name:
            message = f"the branch {players[branch.role]!r} has this role too"
            yield Fault(("parallel", name, "role"), message, "a role does one thing at a time")
        for path, field in branch.writes():
            if writers.setdefault(field, name) != name:
                message = f"the branch {writers[field]!r} writes {field!r} too"
                yield Fault(("parallel", name, *path), message, "give each its own field")
