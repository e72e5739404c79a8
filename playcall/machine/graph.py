"""A playbook as a graph: its edges as data, and as a Mermaid drawing."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from playcall.files import KeyPath
from playcall.machine.draft import Draft
from playcall.machine.states import (
    FAILED,
    READY,
    BaseState,
    Condition,
    Next,
    PassingState,
    WorkingState,
)

_LABEL_WIDTH = 48
# Symbols, an underscore at the edge of a word, and `direction TB`, which acts even in quotes.
_MARKUP = re.compile(r"[^\w ,.?/=-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ")


class Edge(NamedTuple):
    """One way from a state to another. ``start`` and ``jump`` edges leave from ``ready``."""

    source: str
    target: str
    kind: Literal["start", "jump", "next", "on_error", "on_limit", "on_timeout"]
    path: KeyPath
    """The key that names the target."""
    outcome: str | None = None
    when: Condition | None = None
    otherwise: bool = False
    """Whether this is the default at the end of several routes."""

    @property
    def label(self) -> str:
        if self.kind not in ("start", "next"):
            return self.kind.replace("_", " ")
        rule = "otherwise" if self.otherwise else None
        if self.when is not None:
            name = getattr(self.when, "__name__", "function")
            rule = f"if {self.when}" if isinstance(self.when, str) else f"if {name}()"
        return ", ".join(filter(None, (self.outcome, rule)))


def edges(playbook: Draft) -> list[Edge]:
    """Return the edges that the playbook spells out. Those of a branch belong to its group."""
    found = [Edge(READY, playbook.start, "start", ("start",))]
    found += (Edge(READY, to, "jump", ("jumps", index)) for index, to in enumerate(playbook.jumps))
    for source, state in playbook.states.items():
        if not isinstance(state, PassingState):
            continue
        for key, guard, route in exits(state):
            path = ("states", source, *key)
            if isinstance(route, str):
                found.append(Edge(source, route, "next", path, guard))
                continue
            for index, rule in enumerate(route or ()):
                to, otherwise = (*path, index, "to"), index > 0 and rule.when is None
                found.append(Edge(source, rule.to, "next", to, guard, rule.when, otherwise))
        for kind in "on_error", "on_limit", "on_timeout":
            if (target := getattr(state, kind, None)) is not None:
                found.append(Edge(source, target, kind, ("states", source, kind)))
    return found


def exits(state: PassingState) -> Iterator[tuple[KeyPath, str | None, Next | None]]:
    """Yield each ``next`` that a state has or lacks, with its path and its outcome."""
    outcomes = state.outcomes if isinstance(state, WorkingState) else {}
    if state.next is not None or not outcomes:
        yield ("next",), None, state.next
    for guard, outcome in outcomes.items():
        yield ("outcomes", guard, "next"), guard, outcome.next


def post_order(
    starts: Iterable[str], graph: Mapping[str, list[str]], seen: set[str]
) -> Iterator[str]:
    """Search depth first, without recursion, and yield each new node after those it leads to."""
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(starts))]
    while stack:
        node, successors = stack[-1]
        if (successor := next((it for it in successors if it not in seen), None)) is not None:
            seen.add(successor)
            stack.append((successor, iter(graph.get(successor, ()))))
        else:
            stack.pop()
            if node is not None:
                yield node


def mermaid(playbook: Draft) -> str:
    """Return a Mermaid flowchart. Dotted arrows are jumps, errors, limits and timeouts."""
    arrows = edges(playbook)
    # Nodes are numbered, since an id may be anything, such as Mermaid's keyword `end`.
    nodes = {state_id: f"s{index}" for index, (_, state_id, _) in enumerate(playbook.walk())}
    nodes |= {READY: READY, FAILED: FAILED}
    lines = [f'{READY}(("{READY}"))']
    for state_id, state in playbook.states.items():
        if state.branches:
            lines.append(f'subgraph {nodes[state_id]}["{_escape(state_id)}"]')
            lines += (f"    {nodes[name]}{_box(name, it)}" for name, it in state.branches.items())
            lines.append("end")
        else:
            lines.append(nodes[state_id] + _box(state_id, state))
    if any(edge.target == FAILED for edge in arrows):
        lines.append(f'{FAILED}(("{FAILED}"))')
    for edge in arrows:
        arrow = "-->" if edge.kind in ("start", "next") else "-.->"
        label = f'|"{_escape(edge.label)}"|' if edge.label else ""
        lines.append(f"{nodes[edge.source]} {arrow}{label} {nodes[edge.target]}")
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in lines)


def _box(state_id: str, state: BaseState) -> str:
    lines = (state_id, state.summary, *[", ".join(state.settings)] * bool(state.settings))
    return state.shape.format(f'"{"<br>".join(map(_escape, lines))}"')


def _escape(text: str) -> str:
    """Shorten a label, and write as an entity whatever Mermaid, Markdown or HTML might act on."""
    text = " ".join(text.split())
    if len(text) > _LABEL_WIDTH:
        text = text[: _LABEL_WIDTH - 3] + "..."
    return _MARKUP.sub(lambda match: f"#{ord(match[0])};", text)
