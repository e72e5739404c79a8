"""Where the boxes and arrows of a playbook's picture go."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import graphlay

from playcall.machine.playbook import Playbook
from playcall.machine.states import READY
from playcall.pages.boxes import Arrow, Box, Point, arrows_of, box_of, tag

MAX_SPAN = 12
"""An arrow over more layers ends in a tag that names its target. Nobody could follow it, and many
such arrows would make the work of the layout grow with the square of the playbook."""
MAX_FAN = 16
"""Beyond this many arrows into or out of one state, a tag stands in for it too."""

_MARGIN = 14
_OPTIONS = {
    "direction": "topbottom",
    "spacing": {"layer_gap": 26, "node_gap": 20, "dummy_gap": 16, "stub": 15},
}


class Drawing(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    corner: Point
    size: Point


class _Route(NamedTuple):
    """The nodes and edges that stand for one arrow, from the top down."""

    edges: list[int]
    label: int | None
    upwards: bool
    returns: bool = False
    """Whether it leads down to its label and back up to the same state."""


def lay_out(playbook: Playbook) -> Drawing:
    arrows = arrows_of(playbook)
    ranks = _ranks(arrows)
    graph, boxes, routes = graphlay.Graph(), {}, []
    leaving, entering = Counter[int](), Counter[int]()

    def add(box: Box) -> int:
        boxes[node := graph.node(width=box.width, height=box.height)] = box
        return node

    nodes = {name: add(box_of(name, playbook.states.get(name))) for name in ranks}
    for arrow in arrows:
        source, target = nodes[arrow.source], nodes[arrow.target]
        span = ranks[arrow.target] - ranks[arrow.source]
        if leaving[source] >= MAX_FAN:
            span, source = 1, add(tag("from", arrow.source))
        if abs(span) > MAX_SPAN or entering[target] >= MAX_FAN:
            span, target = 1, add(tag("to", arrow.target))
        leaving[source] += 1
        entering[target] += 1
        routes.append(_add_arrow(graph, arrow, source, target, span))
    effort = "balanced" if len(boxes) <= 100 else "fast"
    placed = graphlay.layout(graph, options=_OPTIONS | {"effort": effort})

    for node, box in boxes.items():
        centre = _point(placed.nodes[node]["center"])
        box.at = Point(centre.x - box.width / 2, centre.y - box.height / 2)
    for arrow, route in zip(arrows, routes, strict=True):
        parts = [[_point(point) for point in placed.edges[edge]["points"]] for edge in route.edges]
        if route.returns:
            parts[1].reverse()
        arrow.points = [point for part in parts for point in part][:: -1 if route.upwards else 1]
        if route.label is not None:
            arrow.label_at = _point(placed.nodes[route.label]["center"])
    low, high = _point(placed.bounds["min"]), _point(placed.bounds["max"])
    size = Point(high.x - low.x + 2 * _MARGIN, high.y - low.y + 2 * _MARGIN)
    return Drawing(list(boxes.values()), arrows, Point(low.x - _MARGIN, low.y - _MARGIN), size)


def _add_arrow(graph: graphlay.Graph, arrow: Arrow, source: int, target: int, span: int) -> _Route:
    """A label is a node in the middle of its arrow, so that it has room and stays on it.

    A loop is handed over the wrong way round, so that the start stays at the top.
    """
    top, bottom = (target, source) if span < 0 else (source, target)
    weight = 1 if arrow.dotted or span < 0 else 4
    if not arrow.labels:
        return _Route([graph.edge(top, bottom, weight=weight)], None, span < 0)
    label = graph.node(width=arrow.label_size.x, height=arrow.label_size.y)
    halves = [(top, label), (label, bottom) if span else (top, label)]
    return _Route([graph.edge(*half, weight=weight) for half in halves], label, span < 0, span == 0)


def _ranks(arrows: Iterable[Arrow]) -> dict[str, int]:
    """Each state's layer: the longest way to it from ``ready`` that closes no loop."""
    targets = defaultdict(list)
    for arrow in arrows:
        targets[arrow.source].append(arrow.target)
    finished, seen, stack = [], {READY}, [(READY, iter(targets[READY]))]
    while stack:
        if (name := next((it for it in stack[-1][1] if it not in seen), None)) is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(targets[name])))
    ranks = dict.fromkeys(reversed(finished), 0)
    for name in list(ranks):
        seen.remove(name)
        for target in seen.intersection(targets[name]):
            ranks[target] = max(ranks[target], ranks[name] + 1)
    return ranks


def _point(point: Mapping[str, float]) -> Point:
    return Point(round(point["x"], 1), round(point["y"], 1))
