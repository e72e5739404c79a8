"""The graph: each edge leads somewhere, each state is reached, and each leads to an end."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from playcall.files import Fault
from playcall.machine.checks.hints import Hints
from playcall.machine.draft import Draft
from playcall.machine.graph import Edge, edges, exits, post_order
from playcall.machine.states import FAILED, IMPLICIT_STATES, READY, FinalState, PassingState

# Where an edge leads if its target is missing or unknown. No state can have this id.
_ANYWHERE = ""


def check_flow(draft: Draft, doubtful: frozenset[str], hints: Hints) -> Iterator[Fault]:
    groups = {name: str(path[1]) for path, name, _ in draft.walk() if len(path) > 2}
    onward: dict[str, list[str]] = defaultdict(list)
    limits = {}
    for edge in edges(draft):
        target = edge.target
        if target in draft.states:
            if edge.kind == "jump" and isinstance(draft.states[target], FinalState):
                yield Fault(edge.path, f"{target!r} is a final state, which no jump can lead to")
            if edge.kind == "on_limit":
                limits[edge.source] = target
        elif target == FAILED and edge.kind in ("on_error", "on_limit"):
            continue
        else:
            yield _bad_target(edge, draft, groups, hints)
            # Going on with the likely target keeps one slip from cutting off half the graph.
            target = groups.get(target) or hints.match(target, draft.states) or _ANYWHERE
        onward[edge.source].append(target)
    for state_id, state in draft.states.items():
        if isinstance(state, PassingState) and _has_loose_end(state):
            onward[state_id].append(_ANYWHERE)

    for cycle in _cycles(limits):
        yield Fault(("states", cycle[0], "on_limit"), f"goes round in a circle: {_arrows(cycle)}")
    maybe_targets = doubtful.intersection(draft.states)
    reached = set(post_order([READY, *maybe_targets], onward, set()))
    if _ANYWHERE not in reached:
        yield from _unreachable(draft, onward, reached)
    if not maybe_targets:
        yield from _dead_ends(draft, onward, reached)


def _bad_target(edge: Edge, draft: Draft, groups: Mapping[str, str], hints: Hints) -> Fault:
    target = edge.target
    if not target.strip():
        return Fault(edge.path, "is blank")
    if target in groups:
        hint = f"name its parallel state, {groups[target]!r}"
        return Fault(edge.path, f"{target!r} is a branch, which cannot be entered alone", hint)
    if target in IMPLICIT_STATES:
        hint = "lead to a state with `final: failure`" if target == FAILED else "use an `ask` state"
        return Fault(edge.path, f"the built-in state {target!r} cannot be a target here", hint)
    return Fault(edge.path, f"unknown state {target!r}", hints.hint(target, draft.states))


def _has_loose_end(state: PassingState) -> bool:
    routes = [route for _, _, route in exits(state)]
    return any(
        route is None or (not isinstance(route, str) and all(rule.when for rule in route))
        for route in routes
    )


def _unreachable(
    draft: Draft, onward: Mapping[str, list[str]], reached: set[str]
) -> Iterator[Fault]:
    """Report the head of each cut-off part, since joining it up brings in the rest."""
    cut_off = [state_id for state_id in draft.states if state_id not in reached]
    entered = {target for source in cut_off for target in onward[source] if target != source}
    for state_id in sorted(cut_off, key=entered.__contains__):
        if state_id not in reached and state_id not in IMPLICIT_STATES:
            yield Fault(("states", state_id), "is unreachable", "lead a `next` to it, or remove it")
            reached.update(post_order([state_id], onward, reached))


def _dead_ends(draft: Draft, onward: Mapping[str, list[str]], reached: set[str]) -> Iterator[Fault]:
    finals = [name for name, state in draft.states.items() if isinstance(state, FinalState)]
    if not finals:
        yield Fault(("states",), "there is no final state", "add one, as `done: {final: success}`")
        return
    backward = defaultdict(list)
    for source, targets in onward.items():
        for target in targets:
            backward[target].append(source)
    trapped = reached.difference(post_order([*finals, _ANYWHERE], backward, set()))
    for cycle in _cycles({name: onward[name][0] for name in draft.states if name in trapped}):
        yield Fault(("states", cycle[0]), f"has no way to a final state: {_arrows(cycle)}")


def _cycles(successor: Mapping[str, str]) -> Iterator[list[str]]:
    seen = set()
    for node in successor:
        trail = []
        while node in successor and node not in seen:
            seen.add(node)
            trail.append(node)
            node = successor[node]
        if node in trail:
            yield trail[trail.index(node) :]


def _arrows(cycle: list[str]) -> str:
    shown = cycle if len(cycle) <= 8 else [*cycle[:7], "..."]
    return " -> ".join([*shown, cycle[0]])
