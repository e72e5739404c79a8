"""Writes ``report.html``, a piece at a time."""

import base64
import functools
import hashlib
import os
import uuid
from pathlib import Path

import jinja2
from markupsafe import Markup

from playcall.harness.evidence import shorten
from playcall.harness.outcomes import HARNESS_FAILURES, RUN_AGAIN
from playcall.harness.report import charts, wording
from playcall.harness.report.embedding import Embedding, as_script
from playcall.harness.report.summary import Summary, survey
from playcall.harness.report.tally import Tally
from playcall.harness.rundir import REPORT_FILE, RunDirectory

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
    pieces = _template().generate(
        summary=summary,
        run=summary.run,
        endings=summary.endings(),
        reach=charts.reach(summary.comparisons),
        durations=charts.histograms(
            [arm.durations for arm in arms], wording.duration, charts.MS_MARKS
        ),
        costs=charts.histograms([arm.costs for arm in arms], wording.dollars, charts.USD_MARKS),
        data=Embedding(directory, summary.run, tally),
    )
    page = directory.path / REPORT_FILE
    draft = page.with_name(f"{REPORT_FILE}.{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            file.writelines(pieces)
        return draft.replace(page)
    finally:
        draft.unlink(missing_ok=True)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = ((_TEMPLATES / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment.filters |= {"as_script": as_script, "shorten": shorten}
    environment.globals |= {
        "say": wording,
        "style": Markup(style),
        "script": Markup(script),
        # The page's policy lets this script run, and no other.
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "harness_failures": HARNESS_FAILURES,
        "run_again": RUN_AGAIN,
    }
    return environment.get_template("page.html")
