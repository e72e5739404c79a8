"""Where the boxes and arrows of a playbook's picture go: a layered (Sugiyama) drawing.

States stand in the even layers. An arrow has a node in each layer that it passes, and one of those
holds its label, so that nothing can overlap. Each layer is then ordered and placed by its
neighbours, and the arrows turn in the gaps between layers.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median_low
from typing import NamedTuple

import attrs

from playcall.machine.graph import post_order
from playcall.machine.playbook import Playbook
from playcall.machine.states import READY
from playcall.pages.boxes import Arrow, Box, Point, arrows_of, box_of, tag

MAX_SPAN = 12
"""An arrow over more layers ends in a tag that names its target. Nobody could follow it, and many
such arrows would make the work of the layout grow with the square of the playbook."""
MAX_FAN = 16
"""Beyond this many arrows into or out of one state, a tag stands in for it too."""

_MARGIN, _NODE_GAP, _LAYER_GAP, _LINE_GAP = 14, 20, 16, 12
_SWEEPS = 11


class Drawing(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    corner: Point
    size: Point


@attrs.define(eq=False)
class _Node:
    """A box, a label or, with no size, a point that an arrow passes. ``x`` is its centre."""

    layer: int
    size: Point
    box: Box | None = None
    x: float = 0
    y: float = 0
    above: list["_Link"] = attrs.Factory(list)
    below: list["_Link"] = attrs.Factory(list)


@attrs.define(eq=False)
class _Link:
    """The part of an arrow between two layers. It runs down, across at ``turn``, and down."""

    top: _Node
    bottom: _Node
    weight: int
    """How much it matters that it is straight."""
    top_x: float = 0
    bottom_x: float = 0
    turn: float = 0

    def points(self, start: _Node) -> list[Point]:
        top, bottom = self.top, self.bottom
        down = [Point(self.top_x, top.y + top.size.y / 2)]
        if self.top_x != self.bottom_x:
            down += [Point(self.top_x, self.turn), Point(self.bottom_x, self.turn)]
        down.append(Point(self.bottom_x, bottom.y - bottom.size.y / 2))
        return down if start is top else down[::-1]


def lay_out(playbook: Playbook) -> Drawing:
    arrows = arrows_of(playbook)
    layers, routes = defaultdict[int, list[_Node]](list), []
    leaving, entering = Counter[_Node](), Counter[_Node]()

    def add(layer: int, box: Box | None = None) -> _Node:
        node = _Node(layer, Point(box.width, box.height) if box else Point(0, 0), box)
        layers[layer].append(node)
        return node

    ranks = _ranks(arrows)
    states = {name: add(2 * ranks[name], box_of(name, playbook.states.get(name))) for name in ranks}
    for arrow in arrows:
        source, target = states[arrow.source], states[arrow.target]
        if leaving[source] >= MAX_FAN:
            source = add(target.layer - 2, tag("from", arrow.source))
        if abs(target.layer - source.layer) > 2 * MAX_SPAN or entering[target] >= MAX_FAN:
            target = add(source.layer + 2, tag("to", arrow.target))
        leaving[source] += 1
        entering[target] += 1
        step = -1 if target.layer < source.layer else 1
        between = range(source.layer + step, target.layer, step) or [source.layer + 1]
        nodes = [source, *map(add, between), target]
        if arrow.labels:
            nodes[1].size = arrow.label_size
        weight = 1 if arrow.dotted or target.layer <= source.layer else 2
        routes.append((nodes, [_link(*pair, weight) for pair in itertools.pairwise(nodes)]))

    rows = [layers[layer] for layer in sorted(layers)]
    _place_across(rows)
    _straighten(rows, [nodes[1:-1] for nodes, _ in routes])
    height = _place_down(rows)
    for arrow, (nodes, links) in zip(arrows, routes, strict=True):
        arrow.points = [
            it for link, node in zip(links, nodes, strict=False) for it in link.points(node)
        ]
        arrow.label_at = Point(nodes[1].x, nodes[1].y)
    boxes = []
    for node in itertools.chain(*rows):
        if node.box:
            node.box.at = Point(node.x - node.size.x / 2, node.y - node.size.y / 2)
            boxes.append(node.box)
    left = min(row[0].x - row[0].size.x / 2 for row in rows) - _MARGIN
    right = max(row[-1].x + row[-1].size.x / 2 for row in rows) + _MARGIN
    return Drawing(boxes, arrows, Point(left, -_MARGIN), Point(right - left, height + _MARGIN))


def _link(one: _Node, other: _Node, weight: int) -> _Link:
    top, bottom = (one, other) if one.layer < other.layer else (other, one)
    link = _Link(top, bottom, weight * (1 if top.box or bottom.box else 4))
    top.below.append(link)
    bottom.above.append(link)
    return link


def _place_across(rows: list[list[_Node]]) -> None:
    """Sweep down and up, moving each node towards those that it is linked to in the last row."""
    for sweep in range(_SWEEPS):
        upwards = sweep % 2
        for row in reversed(rows) if upwards else rows:
            pulls = {}
            for node in row:
                links = node.below if upwards else node.above
                ends = ([(it.bottom if upwards else it.top).x] * it.weight for it in links)
                pulls[node] = [*itertools.chain(*ends)] or [node.x]
            row.sort(key=lambda node: fmean(set(pulls[node])))
            places = _spread([(node.size.x + _NODE_GAP, pulls[node]) for node in row])
            for node, x in zip(row, places, strict=True):
                node.x = x


def _straighten(rows: list[list[_Node]], runs: list[list[_Node]]) -> None:
    """Line up the nodes of each run, if their neighbours leave room. One may make room for more."""
    pairs = [pair for row in rows for pair in itertools.pairwise(row)]
    left, right = {b: a for a, b in pairs}, dict(pairs)

    def beside(node: _Node, other: _Node | None, side: int) -> float:
        if other is None:
            return side * math.inf
        return other.x - side * ((node.size.x + other.size.x) / 2 + _NODE_GAP)

    for run in runs * 3:
        least = max(beside(node, left.get(node), -1) for node in run)
        most = min(beside(node, right.get(node), 1) for node in run)
        if least <= most:
            x = min(max(median_low(node.x for node in run), least), most)
            for node in run:
                node.x = x


def _spread(items: Sequence[tuple[float, list[float]]]) -> list[float]:
    """Give each (width, pulls) a centre, in order and with no overlap, as near its pulls as can be.

    Items that would overlap join into a block, which stands at the median of all their pulls.
    """
    edges = [0, *itertools.accumulate(width for width, _ in items)]
    offsets = [(left + right) / 2 for left, right in itertools.pairwise(edges)]
    blocks: list[tuple[int, list[float]]] = []
    for (_, pulls), offset in zip(items, offsets, strict=True):
        count, shifts = 1, [x - offset for x in pulls]
        while blocks and median_low(blocks[-1][1]) > median_low(shifts):
            joined, earlier = blocks.pop()
            count, shifts = count + joined, sorted(earlier + shifts)
        blocks.append((count, shifts))
    moves = (move for count, shifts in blocks for move in [median_low(shifts)] * count)
    return [offset + move for offset, move in zip(offsets, moves, strict=True)]


def _attach(node: _Node, towards: dict[_Link, float]) -> Iterable[tuple[_Link, float]]:
    """Say where each link meets one side of a node: as nearly straight as there is room for."""
    links = sorted(towards, key=towards.__getitem__)
    room = node.size.x - 2 * _NODE_GAP if node.box else _LINE_GAP * (len(links) - 1)
    gap = min(_LINE_GAP, room / (len(links) or 1)) if node.box else _LINE_GAP
    for number, x in enumerate(_spread([(gap, [towards[link]]) for link in links])):
        least = node.x - room / 2 + gap * number
        most = node.x + room / 2 - gap * (len(links) - 1 - number)
        yield links[number], round(min(max(x, least), most), 1)


def _place_down(rows: list[list[_Node]]) -> float:
    """Stack the rows, with room under each for its links to turn. Return the height."""
    y = 0.0
    for row in rows:
        height = max(node.size.y for node in row)
        for node in row:
            node.y = y + height / 2
            for link, x in _attach(node, {it: it.bottom.x for it in node.below}):
                link.top_x = x
        links = [link for node in row for link in node.below]
        for node in {link.bottom for link in links}:
            for link, x in _attach(node, {it: it.top_x for it in node.above}):
                link.bottom_x = x
        y = _turn(links, y + height + _LAYER_GAP / 2) + _LAYER_GAP / 2
    return y


def _turn(links: list[_Link], y: float) -> float:
    """Give links that would run along each other a level each, from ``y``. Return the lowest."""
    bent = [link for link in links if link.top_x != link.bottom_x]
    groups: list[list[_Link]] = []
    reach = -math.inf
    for link in sorted(bent, key=lambda it: min(it.top_x, it.bottom_x)):
        if min(link.top_x, link.bottom_x) > reach:
            groups.append([])
        groups[-1].append(link)
        reach = max(reach, link.top_x, link.bottom_x)
    for group in groups:
        # The link that leads the way turns first, or it would cross those behind it.
        group.sort(key=lambda it: it.top_x if it.bottom_x < it.top_x else -it.top_x)
        for level, link in enumerate(group):
            link.turn = y + (level + 0.5) * _LINE_GAP
    return y + max(map(len, groups), default=0) * _LINE_GAP


def _ranks(arrows: Iterable[Arrow]) -> dict[str, int]:
    """Each state's layer: the longest way to it from ``ready`` that closes no loop."""
    targets = defaultdict(list)
    for arrow in arrows:
        targets[arrow.source].append(arrow.target)
    seen: set[str] = set()
    ranks = dict.fromkeys(reversed(list(post_order([READY], targets, seen))), 0)
    for name in list(ranks):
        seen.remove(name)
        for target in seen.intersection(targets[name]):
            ranks[target] = max(ranks[target], ranks[name] + 1)
    return ranks
