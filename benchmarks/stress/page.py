"""A stress run as text, for the terminal and for docs/stress.md."""

from pathlib import Path

from benchmarks import page
from benchmarks.stress.counters import VIOLATIONS
from benchmarks.stress.scenarios import SCENARIOS
from benchmarks.table import Results, markdown, number

_HEADER = [
    *("Row", "Scenario", "Sessions held", "Steps", "Faults injected"),
    *("Unpaired calls", "Repeated steps", "Lost steps", "Leaked processes", "Seconds"),
]


def failures(results: Results) -> list[str]:
    return [
        f"- `{row['name']}` **failed**: {what} ({count:,})"
        for row in results["rows"]
        for what, count in ({name: row[name] for name in VIOLATIONS} | row["problems"]).items()
        if count
    ]


def figures(results: Results) -> str:
    lines, notes = [], []
    for row in results["rows"]:
        name, title = f"`{row['name']}`", SCENARIOS[row["name"]].title.format(row["size"])
        counts = [row["held"], row["steps"], sum(row["faults"].values())]
        counts += [row[violation] for violation in VIOLATIONS]
        lines.append([name, title, *map(number, counts), number(row["seconds"])])
        faults = ", ".join(f"{count:,} {fault}" for fault, count in sorted(row["faults"].items()))
        others = (f"{what}: {number(value)}" for what, value in row["figures"].items())
        notes.append(f"- {name}: {'; '.join([faults, *others])}.")
    return "\n".join([markdown(_HEADER, lines), *notes, *failures(results)])


def publish(results: Results, docs: Path = page.DOCS) -> None:
    text = f"\n{figures(results)}\n\n{page.conditions(results)} The seed was {results['seed']}.\n\n"
    page.rewrite(docs / "stress.md", "benchmarks.stress", text, results)
