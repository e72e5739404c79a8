"""Draw a run as one SVG: a small bar chart for each row that has several sides."""

from collections.abc import Iterator
from html import escape

from benchmarks.rows import FLOORS, OURS, SIDES, UNITS
from benchmarks.table import Measured, Results, measured, number

_COLUMNS = 2
_PANEL_WIDTH, _HEADING, _GAP = 450, 36, 22
_LABEL, _LONGEST, _LINE = 112, 250, 18
_COLOURS = dict.fromkeys(OURS, "#0b62d6") | dict.fromkeys(FLOORS, "#d0d5dc")
_PEER = "#7d8794"


def chart(results: Results) -> str:
    rows = [each for each in measured(results).values() if len(each.samples) > 1]
    panels, height = [], 28
    for first in range(0, len(rows), _COLUMNS):
        line = rows[first : first + _COLUMNS]
        for column, each in enumerate(line):
            corner = 20 + column * _PANEL_WIDTH, height
            panels += [f'<g transform="translate{corner}">', *_panel(each), "</g>"]
        height += _HEADING + _LINE * max(len(each.samples) for each in line) + _GAP
    width = _COLUMNS * _PANEL_WIDTH + 20
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*head, *panels, "</svg>\n"])


def _panel(each: Measured) -> Iterator[str]:
    yield f'<text font-size="13" font-weight="600">{escape(each.title.replace("`", ""))}</text>'
    better = "longer" if each.more_is_better else "shorter"
    yield f'<text y="16" fill="#59636e">{UNITS[each.row.figure]}; {better} is better</text>'
    scale = _LONGEST / (max(map(max, each.samples.values())) or 1)
    for index, (side, samples) in enumerate(each.samples.items()):
        y, median = _HEADING + index * _LINE, each.median(side)
        low, high = (_LABEL + scale * end(samples) for end in (min, max))
        yield (
            f'<text y="{y + 4}">{SIDES[side]}</text>'
            f'<rect x="{_LABEL}" y="{y - 7}" width="{scale * median:.1f}" height="14"'
            f' fill="{_COLOURS.get(side, _PEER)}"/>'
            f'<path d="M{low:.1f} {y}H{high:.1f}" stroke="#1f2328"/>'
            f'<text x="{high + 6:.1f}" y="{y + 4}">{number(median)}</text>'
        )
