import json
import shutil
from xml.etree import ElementTree

import pytest

from benchmarks import page
from benchmarks.rows import ROWS
from benchmarks.table import goal_lines, loss_lines, table


def results(**rows):
    return {
        "rows": [
            {"name": name, "job": {"count": 100}, "samples": samples}
            for name, samples in rows.items()
        ]
    }


def test_a_cell_is_the_median_with_its_spread():
    text = table(results(step={"playcall": [50, 1200, 40], "floor": [20]}))
    assert text.splitlines()[-1].endswith("| **50** (40-1,200) | **20** |")


@pytest.mark.parametrize(
    ("name", "samples", "verdict"),
    [
        ("step", {"playcall": [50], "langgraph": [200]}, "4x as good as LangGraph is met (4.00x)"),
        (
            "step",
            {"sync": [50], "langgraph": [40]},
            "sync: ahead of LangGraph is **not met** (0.80x)",
        ),
        ("step", {"playcall": [50], "floor": [20]}, "2x of bare Trio is **not met** (2.50x)"),
        ("quiet", {"playcall": [50], "burr": [40]}, "ahead of Burr is **not met** (0.80x)"),
        ("durable", {"playcall": [900], "burr": [300]}, "2x as good as Burr is met (3.00x)"),
        ("durable", {"playcall": [300], "burr": [900]}, "Burr is **not met** (0.33x)"),
        ("shell", {"playcall": [1]}, "at most 0 is **not met** (1)"),
    ],
)
def test_a_goal_is_judged_in_the_direction_of_its_figure(name, samples, verdict):
    (line,) = goal_lines(results(**{name: samples}))
    assert line.endswith(f"{verdict}.")


def test_two_workers_are_compared_with_one():
    run = results(trials={"playcall": [1000]}, workers={"playcall": [1500]})
    assert list(goal_lines(run)) == [
        "- `workers`: 1.6x as good as `trials` is **not met** (1.50x)."
    ]


def test_every_peer_that_is_ahead_is_named():
    run = results(
        abort={"playcall": [2], "floor": [0.5], "burr": [1], "langgraph": [3]},
        durable={"playcall": [900], "asyncio": [200], "burr": [300]},
        shell={"playcall": [0], "burr": [3], "xstate": [0]},
    )
    assert list(loss_lines(run)) == [
        "- `abort`: Burr is 2.00x as good.",
        "- `durable`, asyncio: Burr is 1.50x as good.",
    ]


def test_the_page_and_chart_show_the_published_run(tmp_path):
    published = json.loads((page.DOCS / "performance.json").read_text())
    assert {row["name"] for row in published["rows"]} >= {row.name for row in ROWS}
    shutil.copy(page.DOCS / "performance.md", tmp_path)
    page.publish(published, tmp_path)
    for name in ("performance.md", "performance.svg"):
        assert (tmp_path / name).read_text() == (page.DOCS / name).read_text()
    assert "LangGraph" in set(ElementTree.parse(tmp_path / "performance.svg").getroot().itertext())
