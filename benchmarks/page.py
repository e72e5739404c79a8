"""Put a run into docs/performance.md: ``python -m benchmarks.page [RESULTS.json]``.

Only the text between the two markers is written here, and all the page's figures are in it.
"""

import json
import sys
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.runner import ROOT
from benchmarks.table import Results, goal_lines, loss_lines, table

DOCS = ROOT / "docs"
_END = "<!-- end of figures -->\n"


def publish(results: Results, docs: Path = DOCS) -> None:
    rewrite(docs / "performance.md", "benchmarks.page", _figures(results), results)
    (docs / "performance.svg").write_text(chart(results))


def rewrite(page: Path, writer: str, figures: str, results: Results) -> None:
    """Replace the text between the page's markers, and keep the results beside the page."""
    begin = f"<!-- figures: written by {writer} -->\n"
    before, rest = page.read_text().split(begin)
    _, after = rest.split(_END)
    page.write_text(before + begin + figures + _END + after)
    page.with_suffix(".json").write_text(json.dumps(results, indent=1) + "\n")


def conditions(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return f"""\
Run on {results["date"]}: {machine["processor"]}, {machine["cores"]} cores, \
{machine["memory_gib"]} GiB, {machine["system"]}, files on {machine["file_system"]}.
The load average was {machine["load"]} at the start.
{versions}."""


def _figures(results: Results) -> str:
    goals = "\n".join(goal_lines(results))
    losses = "\n".join(loss_lines(results)) or "No peer has a better median in any row."
    return f"""
![The table below, as bar charts](performance.svg)

{table(results)}
Each cell is the median, with the lowest and highest samples; [performance.json](performance.json)
has them all. A blank cell is not measured.

{conditions(results)}

### Goals

{goals}

### Rows that we lose

{losses}

"""


if __name__ == "__main__":
    source = Path(sys.argv[1]) if sys.argv[1:] else DOCS / "performance.json"
    publish(json.loads(source.read_text()))
