"""A breadth run as text, for the terminal and for docs/breadth.md."""

from pathlib import Path

from benchmarks import page
from benchmarks.breadth.cases import CASES
from benchmarks.table import Results, markdown, number

INTERFACES = {
    "trio": "Trio",
    "asyncio": "asyncio",
    "sync": "Sync",
    "cli": "CLI",
    "harness": "Harness",
}
TOLERANCE = 1.5
"""How much faster than the work the time may grow, for noise, caches and the collector."""

_TOO_SHORT_TO_TELL = 0.05


def outgrows(sizes: list[int], seconds: list[float]) -> bool:
    allowed = seconds[-2] * sizes[-1] / sizes[-2] * TOLERANCE
    return seconds[-1] > max(allowed, _TOO_SHORT_TO_TELL)


def figures(results: Results) -> str:
    lines, flagged = [], []
    for row in results["rows"]:
        name, sizes, cells = f"`{row['name']}`", row["sizes"], dict.fromkeys(INTERFACES, "")
        for interface, seconds in row["seconds"].items():
            growth = f"{seconds[-1] / seconds[-2]:.1f}x"
            if outgrows(sizes, seconds):
                flagged.append(f"{name} ({INTERFACES[interface]}, {growth})")
                growth = f"**{growth}**"
            cells[interface] = f"{' / '.join(number(s * 1000) for s in seconds)} ({growth})"
        title = CASES[row["name"]].title.format(" / ".join(map(number, sizes)))
        lines.append([name, title, *cells.values()])
    parts = []
    if lines:
        parts.append(markdown(["Row", "CPU ms (growth)", *INTERFACES.values()], lines))
        parts.append(f"Grows faster than its work: {', '.join(flagged) or 'nothing'}.\n")
    if startup := results["startup"]:
        lines = [[f"`{name}`", number(seconds * 1000)] for name, seconds in startup.items()]
        parts.append(markdown(["Command", "CPU ms, as a new process"], lines))
    return "\n".join(parts)


def publish(results: Results, docs: Path = page.DOCS) -> None:
    text = f"\n{figures(results)}\n{page.conditions(results)}\n\n"
    page.rewrite(docs / "breadth.md", "benchmarks.breadth", text, results)
