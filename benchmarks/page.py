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
_BEGIN, _END = "<!-- figures: written by benchmarks.page -->\n", "<!-- end of figures -->\n"


def publish(results: Results, docs: Path = DOCS) -> None:
    page = docs / "performance.md"
    before, rest = page.read_text().split(_BEGIN)
    _, after = rest.split(_END)
    page.write_text(before + _BEGIN + _figures(results) + _END + after)
    (docs / "performance.svg").write_text(chart(results))
    (docs / "performance.json").write_text(json.dumps(results, indent=1) + "\n")


def _figures(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    goals = "\n".join(goal_lines(results))
    losses = "\n".join(loss_lines(results)) or "No peer has a better median in any row."
    return f"""
![The table below, as bar charts](performance.svg)

{table(results)}
Each cell is the median, with the lowest and highest samples; [performance.json](performance.json)
has them all. A blank cell is not measured.

Run on {results["date"]}: {machine["processor"]}, {machine["cores"]} cores, \
{machine["memory_gib"]} GiB, {machine["system"]}, files on {machine["file_system"]}.
The load average was {machine["load"]} at the start.
{versions}.

### Goals

{goals}

### Rows that we lose

{losses}

"""


if __name__ == "__main__":
    source = Path(sys.argv[1]) if sys.argv[1:] else DOCS / "performance.json"
    publish(json.loads(source.read_text()))
