"""Where the boxes and arrows of a playbook's picture go."""

import itertools
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import graphlay

from playcall.machine.graph import edges, kind_of, summary
from playcall.machine.playbook import Playbook
from playcall.machine.states import READY, BaseState, FinalState, ParallelState

MAX_SPAN = 12
"""An arrow over more layers ends in a tag that names its target. Nobody could follow it, and many
such arrows would make the work of the layout grow with the square of the playbook."""
MAX_FAN = 16
"""So does each arrow into a state, beyond this many."""

_MARGIN, _GAP, _HEADING, _LINE = 14, 10, 26, 14
_BRANCHES_IN_A_ROW = 4
_OPTIONS = {
    "direction": "topbottom",
    "spacing": {"layer_gap": 34, "node_gap": 26, "dummy_gap": 16, "edge_label_margin": 10},
}


class Point(NamedTuple):
    x: float
    y: float


@attrs.define
class Box:
    state_id: str
    kind: str
    title: str
    detail: str
    tip: str
    width: float
    height: float
    at: Point = Point(0, 0)  # noqa: RUF009 (immutable)
    """The top left corner; that of a branch is counted from its group's."""
    branches: Sequence["Box"] = ()


@attrs.define
class Arrow:
    """All the edges from one state to another."""

    source: str
    target: str
    labels: list[str]
    tip: str
    dotted: bool
    points: Sequence[Point] = ()
    label_at: Point = Point(0, 0)  # noqa: RUF009 (immutable)

    @property
    def label_size(self) -> Point:
        widest = max((_width(label, 6.1) for label in self.labels), default=0)
        return Point(widest + 8, _LINE * len(self.labels) + 2)


class Drawing(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    corner: Point
    size: Point


def lay_out(playbook: Playbook) -> Drawing:
    arrows = _arrows(playbook)
    ranks = _ranks(arrows)
    boxes = [_box(name, playbook.states.get(name)) for name in ranks]
    index = {name: number for number, name in enumerate(ranks)}
    links, fan = [], defaultdict[str, int](int)
    for arrow in arrows:
        ends = [index[arrow.source], index[arrow.target]]
        span = ranks[arrow.target] - ranks[arrow.source]
        fan[arrow.target] += abs(span) <= MAX_SPAN
        if abs(span) > MAX_SPAN or fan[arrow.target] > MAX_FAN:
            ends[1], span = len(boxes), 1
            boxes.append(_tag(arrow.target))
        # Loops are handed over the wrong way round, so that the start stays at the top.
        links.append((ends[::-1] if span < 0 else ends, span < 0))

    graph = graphlay.Graph()
    for box in boxes:
        graph.node(width=box.width, height=box.height)
    for arrow, (ends, back) in zip(arrows, links, strict=True):
        size = dict(zip(("width", "height"), arrow.label_size, strict=True))
        label = {"label_size": size} if arrow.labels else {}
        graph.edge(*ends, weight=1 if arrow.dotted or back else 4, **label)
    effort = "balanced" if len(boxes) <= 100 else "fast"
    placed = graphlay.layout(graph, options=_OPTIONS | {"effort": effort})

    corners = []
    for box, node in zip(boxes, placed.nodes, strict=True):
        corners += _corners(_point(node["center"]), Point(box.width, box.height))
        box.at = corners[-2]
    for arrow, (_, back), edge in zip(arrows, links, placed.edges, strict=True):
        arrow.points = [_point(point) for point in edge["points"]][:: -1 if back else 1]
        corners += arrow.points
        if arrow.labels:
            arrow.label_at = _point(edge["label_anchor"])
            if arrow.source == arrow.target:
                arrow.label_at = _beside(arrow)
            corners += _corners(arrow.label_at, arrow.label_size)
    xs, ys = zip(*corners, strict=True)
    size_in_all = Point(max(xs) - min(xs) + 2 * _MARGIN, max(ys) - min(ys) + 2 * _MARGIN)
    return Drawing(boxes, arrows, Point(min(xs) - _MARGIN, min(ys) - _MARGIN), size_in_all)


def _arrows(playbook: Playbook) -> list[Arrow]:
    pairs = defaultdict(list)
    for edge in edges(playbook):
        pairs[edge.source, edge.target].append(edge)
    arrows = []
    for (source, target), between in pairs.items():
        labels = list(dict.fromkeys(edge.label for edge in between if edge.label))
        shown = [_short(label, 30) for label in labels[:4]] + ["…"] * (len(labels) > 4)
        dotted = all(edge.kind not in ("start", "next") for edge in between)
        arrows.append(Arrow(source, target, shown, _printable("\n".join(labels)), dotted))
    return arrows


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


def _box(state_id: str, state: BaseState | None) -> Box:
    if state is None:
        return Box(state_id, state_id, state_id, "", state_id, 66, 26)
    kind = state.final if isinstance(state, FinalState) else kind_of(state)
    title, detail = _short(state_id, 30), _short(summary(state), 26)
    tip = "\n".join(filter(None, (state_id, state.description, summary(state)[:2000])))
    width = max(_width(title, 7.9), _width(detail, 6.6), 60) + 26
    box = Box(state_id, kind, title, detail, _printable(tip), width, 44)
    if isinstance(state, ParallelState):
        box.branches = [_box(name, branch) for name, branch in state.parallel.items()]
        cell = max(branch.width for branch in box.branches)
        columns = min(len(box.branches), _BRANCHES_IN_A_ROW)
        for number, branch in enumerate(box.branches):
            row, column = divmod(number, columns)
            branch.width = cell
            branch.at = Point(_GAP + column * (cell + _GAP), _HEADING + row * (44 + _GAP))
        box.width = max(width, _GAP + columns * (cell + _GAP))
        box.height = box.branches[-1].at.y + 44 + _GAP
    return box


def _tag(target: str) -> Box:
    title = f"to {_short(target, 30)}"
    return Box(target, "tag", title, "", title, _width(title, 6.4) + 20, 22)


def _beside(loop: Arrow) -> Point:
    """The label of a loop onto one state is placed by its near end."""
    side = math.copysign(1, loop.label_at.x - loop.points[0].x)
    return Point(loop.points[1].x + side * (loop.label_size.x / 2 + 3), loop.label_at.y)


def rounded(points: Sequence[Point], radius: float = 8) -> str:
    """An SVG path through the points, with its corners rounded."""

    def towards(corner: Point, other: Point) -> str:
        share = min(radius / (math.dist(corner, other) or 1), 0.5)
        x, y = (start + (end - start) * share for start, end in zip(corner, other, strict=True))
        return f"{x:.1f},{y:.1f}"

    bends = (
        f"L{towards(corner, before)} Q{corner.x},{corner.y} {towards(corner, after)}"
        for (before, corner), (_, after) in itertools.pairwise(itertools.pairwise(points))
    )
    return " ".join([f"M{points[0].x},{points[0].y}", *bends, f"L{points[-1].x},{points[-1].y}"])


def _point(point: Mapping[str, Any]) -> Point:
    return Point(round(point["x"], 1), round(point["y"], 1))


def _corners(centre: Point, size: Point) -> list[Point]:
    return [Point(centre.x + side * size.x / 2, centre.y + side * size.y / 2) for side in (-1, 1)]


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def _short(text: str, length: int) -> str:
    text = " ".join(_printable(text[: length * 20]).split())
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _width(text: str, letter: float) -> int:
    """A guess, since the font is the viewer's."""
    cells = sum(1.8 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
    return math.ceil(cells * letter)
