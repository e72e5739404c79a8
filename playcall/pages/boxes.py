"""The boxes and arrows of a playbook's picture: their words and sizes, before they are placed."""

import itertools
import math
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from playcall._wording import shorten
from playcall.machine.graph import edges
from playcall.machine.playbook import Playbook
from playcall.machine.states import BaseState, FinalState

_GAP, _HEADING, _LINE, _HEIGHT = 10, 26, 14, 44
_BRANCHES_IN_A_ROW = 4
_LABEL_LINES = 6


class Point(NamedTuple):
    x: float
    y: float


_ORIGIN = Point(0, 0)


@attrs.define
class Box:
    state_id: str
    kind: str
    title: str
    detail: str
    tip: str
    width: float
    height: float
    at: Point = _ORIGIN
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
    label_at: Point = _ORIGIN

    @property
    def label_size(self) -> Point:
        widest = max((_width(label, 6.1) for label in self.labels), default=0)
        return Point(widest + 8, _LINE * len(self.labels) + 2)


def arrows_of(playbook: Playbook) -> list[Arrow]:
    pairs = defaultdict(list)
    for edge in edges(playbook):
        if edge.kind != "jump" or edge.target != playbook.start:
            pairs[edge.source, edge.target].append(edge)
    arrows = []
    for (source, target), between in pairs.items():
        labels = list(dict.fromkeys(edge.label for edge in between if edge.label))
        lines = [line for label in labels for line in textwrap.wrap(_short(label, 72), 26)]
        shown = lines[:_LABEL_LINES] + ["…"] * (len(lines) > _LABEL_LINES)
        dotted = all(edge.kind not in ("start", "next") for edge in between)
        arrows.append(Arrow(source, target, shown, _printable("\n".join(labels)), dotted))
    return arrows


def box_of(state_id: str, state: BaseState | None) -> Box:
    if state is None:
        return Box(state_id, state_id, state_id, "", state_id, 66, 26)
    kind = state.final if isinstance(state, FinalState) else state.kind
    title, detail = _short(state_id, 30), _short(state.summary, 26)
    facts = state_id, state.description, state.summary[:2000], ", ".join(state.settings)
    tip = "\n".join(filter(None, facts))
    width = max(_width(title, 7.9), _width(detail, 6.6), 60) + 26
    box = Box(state_id, kind, title, detail, _printable(tip), width, _HEIGHT)
    if state.branches:
        box.branches = [box_of(name, branch) for name, branch in state.branches.items()]
        cell = max(branch.width for branch in box.branches)
        columns = min(len(box.branches), _BRANCHES_IN_A_ROW)
        for number, branch in enumerate(box.branches):
            row, column = divmod(number, columns)
            branch.width = cell
            branch.at = Point(_GAP + column * (cell + _GAP), _HEADING + row * (_HEIGHT + _GAP))
        box.width = max(width, _GAP + columns * (cell + _GAP))
        box.height = box.branches[-1].at.y + _HEIGHT + _GAP
    return box


def tag(word: str, state_id: str) -> Box:
    title = f"{word} {_short(state_id, 30)}"
    return Box(state_id, "tag", title, "", title, _width(title, 6.4) + 20, 22)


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


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def _short(text: str, length: int) -> str:
    return shorten(" ".join(_printable(text[: length * 20]).split()), length)


def _width(text: str, letter: float) -> int:
    """A guess, since the font is the viewer's."""
    cells = sum(1.8 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
    return math.ceil(cells * letter)
