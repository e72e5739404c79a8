"""The loops of a playbook that no ``max_visits`` ends."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from playcall.machine.conditions import names_read
from playcall.machine.draft import Draft
from playcall.machine.graph import edges, post_order
from playcall.machine.states import OPTIONS, VISITS, AskState, PassingState
from playcall.ports.wire import Json


def unlimited_loops(playbook: Draft) -> list[list[str]]:
    """Return each group of states that can follow one another for ever, in the playbook's order."""
    return _loops(playbook, lambda state_id: True)


def runaway_loops(playbook: Draft, options: Mapping[str, Json], limit: int) -> list[list[str]]:
    """`unlimited_loops`, but for those that wait for the Boss or count to under ``limit``."""
    counting = {
        edge.source
        for edge in edges(playbook)
        if isinstance(edge.when, str) and _counts_to_under(limit, edge.when, options)
    }
    asking = {
        name for name, it in playbook.states.items() if isinstance(it, AskState) and not it.timer
    }
    return _loops(playbook, lambda it: it not in counting and it not in asking)


def _counts_to_under(limit: int, condition: str, options: Mapping[str, Json]) -> bool:
    """Whether a condition reads ``visits``, and has no number or option as large as ``limit``."""
    names = names_read(condition)
    numbers: list[Json] = [int(it) for it in re.findall(r"\b\d+(?:_\d+)*\b", condition)]
    numbers += [options.get(name[-1]) for name in names if name[0] == OPTIONS]
    large = any(isinstance(it, int | float) and it >= limit for it in numbers)
    return not large and any(name[0] == VISITS for name in names)


def _loops(playbook: Draft, leads_on: Callable[[str], bool]) -> list[list[str]]:
    onward: dict[str, list[str]] = defaultdict(list)
    backward: dict[str, list[str]] = defaultdict(list)
    limited = set()
    for edge in edges(playbook):
        state = playbook.states.get(edge.source)
        if not isinstance(state, PassingState):
            continue
        # Sooner or later a state with a limit does no more work, and only leads to `on_limit`.
        if state.max_visits is not None:
            limited.add(edge.source)
        if leads_on(edge.source) if state.max_visits is None else edge.kind == "on_limit":
            onward[edge.source].append(edge.target)
            backward[edge.target].append(edge.source)

    # Kosaraju's algorithm: the second search finds the strongly connected components.
    finished = list(post_order(playbook.states, onward, set()))
    seen: set[str] = set()
    groups = (list(post_order([state_id], backward, seen)) for state_id in reversed(finished))
    place = {state_id: number for number, state_id in enumerate(playbook.states)}
    loops = [
        sorted(set(group) - limited, key=place.__getitem__)
        for group in groups
        if len(group) > 1 or (group and group[0] in onward[group[0]])
    ]
    return sorted(loops, key=lambda loop: place[loop[0]])
