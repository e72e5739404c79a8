"""Read a run's results: the table, the verdict on each goal, and the rows that we lose."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.rows import FLOORS, OURS, ROWS, SIDES, UNITS, AtMost, Beat, Finish, Goal, Near, Row

Results = dict[str, Any]


@dataclass(frozen=True)
class Measured:
    row: Row
    title: str
    samples: dict[str, list[float]]

    @property
    def more_is_better(self) -> bool:
        return self.row.figure == "per_second"

    def median(self, side: str) -> float:
        return statistics.median(self.samples[side])

    def advantage(self, ours: float, theirs: float) -> float:
        """How many times as good one figure is as another."""
        above, below = (ours, theirs) if self.more_is_better else (theirs, ours)
        return above / below if below else float("inf") if above else 1


def measured(results: Results) -> dict[str, Measured]:
    rows = {row.name: row for row in ROWS}
    return {
        each["name"]: Measured(row, row.title.format(**each["job"]), each["samples"])
        for each in results["rows"]
        for row in [rows[each["name"]]]
    }


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(results: Results) -> str:
    rows = measured(results).values()
    sides = [side for side in SIDES if any(side in each.samples for each in rows)]
    lines = []
    for each in rows:
        title = f"{each.title} ({UNITS[each.row.figure]})"
        lines.append([f"`{each.row.name}`", title, *(_cell(each, side) for side in sides)])
    return markdown(["Row", "Measure", *(SIDES[side] for side in sides)], lines)


def markdown(header: list[str], lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *lines])


def _cell(each: Measured, side: str) -> str:
    if not (samples := each.samples.get(side)):
        return ""
    low, high = number(min(samples)), number(max(samples))
    return f"**{number(each.median(side))}**" + (f" ({low}-{high})" if low != high else "")


def goal_lines(results: Results) -> Iterator[str]:
    rows = measured(results)
    for name, each in rows.items():
        for ours in OURS:
            verdicts = [_verdict(goal, each, rows) for goal in each.row.goals if goal.ours == ours]
            if any(verdicts):
                yield f"- {_through(name, ours)}: {'; '.join(filter(None, verdicts))}."


def _through(name: str, ours: str) -> str:
    return f"`{name}`" + ("" if ours == "playcall" else f", {SIDES[ours].partition(', ')[2]}")


def _verdict(goal: Goal, each: Measured, rows: dict[str, Measured]) -> str | None:
    """Say how a goal stands, unless the run left out something that it needs."""
    if goal.ours not in each.samples:
        return None
    ours = each.median(goal.ours)
    match goal:
        case Beat(side, times, name):
            other = rows.get(name or each.row.name)
            if other is None or side not in other.samples:
                return None
            ratio = each.advantage(ours, other.median(side))
            whom = f"`{name}`" if name else SIDES[side]
            wanted = f"ahead of {whom}" if times == 1 else f"{times:g}x as good as {whom}"
            return _said(wanted, ratio >= times, f"{ratio:.2f}x")
        case Near(times, floor) if floor in each.samples:
            ratio = ours / each.median(floor)
            whom = SIDES[floor].replace("Bare", "bare")
            return _said(f"within {times:g}x of {whom}", ratio <= times, f"{ratio:.2f}x")
        case AtMost(limit):
            return _said(f"at most {limit:g}", ours <= limit, number(ours))
        case Finish():
            return "all held in one process, then aborted, is met"
    return None


def _said(wanted: str, met: bool, found: str) -> str:
    return f"{wanted} is {'met' if met else '**not met**'} ({found})"


def loss_lines(results: Results) -> Iterator[str]:
    """Name every peer whose median is better than ours. A floor is no peer."""
    for name, each in measured(results).items():
        peers = [side for side in each.samples if side not in (*OURS, *FLOORS)]
        for ours in filter(OURS.__contains__, each.samples):
            ahead = [
                f"{SIDES[side]} is {ratio:.2f}x as good"
                for side in peers
                if (ratio := each.advantage(each.median(side), each.median(ours))) > 1
            ]
            if ahead:
                yield f"- {_through(name, ours)}: {'; '.join(ahead)}."
