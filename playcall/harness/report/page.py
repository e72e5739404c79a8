"""Writes ``report.html``, a piece at a time."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

import jinja2

from playcall._atomic_write import replacing
from playcall._html import page_environment
from playcall._wording import counted, dollars, shorten
from playcall.harness.evidence.rundir import REPORT_FILE, RunDirectory
from playcall.harness.report import charts, wording
from playcall.harness.report.embedding import Embedding, as_script
from playcall.harness.report.runs import RunComparison
from playcall.harness.report.summary import Summary, survey
from playcall.harness.report.tally import Tally

COMPARISON_FILE = "comparison.html"
MAX_CHANGES = 2_000
"""The cases that a page lists for each pair of actors."""

_TEMPLATES = Path(__file__).with_name("templates")


def write_report(path: str | os.PathLike[str], *, baseline: str | None = None) -> Path:
    """Write ``report.html`` in a run directory, and return its path.

    The page needs no network. It holds no raw frame: it shows those from their files.

    Args:
        baseline: The actor that the others are compared with. The default is the lab's first.

    Raises:
        PlaycallError: The directory is missing or damaged, or has no such actor.
        OSError: The page cannot be written. An earlier one is then left as it was.
    """
    directory = RunDirectory(path)
    return write_page(directory, *survey(directory, baseline))


def write_page(directory: RunDirectory, summary: Summary, tally: Tally) -> Path:
    arms = tally.arms
    pieces = (
        _environment()
        .get_template("page.html")
        .generate(
            summary=summary,
            run=summary.run,
            endings=summary.endings(),
            reach=charts.reach(summary.comparisons),
            durations=charts.histograms(
                [arm.durations for arm in arms], wording.duration_ms, charts.MS_MARKS
            ),
            costs=charts.histograms([arm.costs for arm in arms], dollars, charts.USD_MARKS),
            data=Embedding(directory, summary.run, tally),
        )
    )
    return _write(directory.path / REPORT_FILE, pieces)


def write_comparison(comparison: RunComparison, folder: str | os.PathLike[str]) -> Path:
    """Write ``comparison.html`` in a folder, and return its path. It needs no other file."""
    comparisons = [pair.comparison for pair in comparison.pairs]
    pieces = (
        _environment()
        .get_template("comparison.html")
        .generate(it=comparison, reach=charts.reach(comparisons), most=MAX_CHANGES)
    )
    return _write(Path(folder, COMPARISON_FILE), pieces)


def _write(page: Path, pieces: Iterable[str]) -> Path:
    with (
        replacing(page, mode=0o600) as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        file.writelines(pieces)
    return page


@functools.cache
def _environment() -> jinja2.Environment:
    environment = page_environment(_TEMPLATES, script="page.js")
    environment.filters |= {"as_script": as_script, "shorten": shorten}
    environment.globals |= {"say": wording, "counted": counted}
    return environment
