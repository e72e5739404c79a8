"""The cases of the harness, from Python and from the command."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import trio

from benchmarks.breadth import works
from benchmarks.breadth.commands import answer, playcall
from benchmarks.breadth.library import Library
from benchmarks.breadth.watch import Timed, Watch
from benchmarks.breadth.works import Work
from benchmarks.documents import write_lab
from benchmarks.work import TRIALS_AT_ONCE, expect
from playcall import harness

EVAL = ("eval", "lab.yaml", "--out", "out")

_ACTOR = {"type": "playbook", "playbook": "main.yaml", "config": "team.yaml"}


def write(work: Work, folder: Path, cases: int) -> None:
    work.write(folder)
    write_lab(folder, _ACTOR, cases, TRIALS_AT_ONCE)


def run(make: Callable[[int, Path], Work]) -> Timed:
    """One trial of a playbook."""

    def timed(size: int, folder: Path, watch: Watch) -> None:
        write(work := make(size, folder), folder, 1)
        with watch:
            out = _evaluate(folder)
        (row,) = out.rows()
        expect(f"the verdict ({row.reason})", row.verdict, "pass")
        work.check(folder, row.usage.calls)
        files = (path for path in out.path.rglob("*") if path.is_file())
        expect("secrets kept", sum(path.read_text().count(works.SECRET) for path in files), 0)

    return timed


def trials(size: int, folder: Path, watch: Watch) -> None:
    write(works.states(2, folder), folder, size)
    with watch:
        _evaluate(folder)
    _check_rows(folder, size)


async def trials_through(library: Library, size: int, folder: Path, watch: Watch) -> None:
    write(works.states(2, folder), folder, size)
    with watch:
        await library.call("evaluate", folder / "lab.yaml", folder / "out")
    _check_rows(folder, size)


def trials_command(size: int, folder: Path, watch: Watch) -> None:
    write(works.states(2, folder), folder, size)
    playcall(folder, watch, *EVAL)
    _check_rows(folder, size)


def resume(size: int, folder: Path, watch: Watch) -> None:
    """Go on with an evaluation whose last row was never written."""
    trials(size, folder, Watch())
    results = folder / "out/results.jsonl"
    results.write_bytes(results.read_bytes()[:-1])
    with watch:
        _evaluate(folder)
    _check_rows(folder, size)


def report(size: int, folder: Path, watch: Watch) -> None:
    page = _without_page(size, folder)
    with watch:
        harness.write_report(folder / "out")
    expect("the page is written", page.stat().st_size > size, True)


def report_command(size: int, folder: Path, watch: Watch) -> None:
    page = _without_page(size, folder)
    printed = playcall(folder, watch, "report", "out")
    expect("the count and the page", (f"{size:,}/{size:,}" in printed, page.exists()), (True, True))


def verify(size: int, folder: Path, watch: Watch) -> None:
    trials(size, folder, Watch())
    with watch:
        found = harness.verify_run(folder / "out")
    expect("verified", found.ok, True)


def verify_command(size: int, folder: Path, watch: Watch) -> None:
    trials(size, folder, Watch())
    expect("verified", answer(folder, watch, "verify", "out")["ok"], True)


def compare(size: int, folder: Path, watch: Watch) -> None:
    _two_runs(size, folder)
    with watch:
        found = harness.compare_runs(folder / "out", folder / "later")
        page = harness.write_comparison(found, folder / "later")
    expect("pairs, and the page", (len(found.pairs), page.exists()), (1, True))


def compare_command(size: int, folder: Path, watch: Watch) -> None:
    _two_runs(size, folder)
    found = answer(folder, watch, "report", "out", "later")
    expect("runs and pairs", (len(found["runs"]), len(found["pairs"])), (2, 1))


def export(size: int, folder: Path, watch: Watch) -> None:
    trials(size, folder, Watch())
    with watch:
        written = harness.export_trajectories(folder / "out", folder / "atif")
    expect("trajectories", len(written), size)


def export_command(size: int, folder: Path, watch: Watch) -> None:
    trials(size, folder, Watch())
    playcall(folder, watch, "export", "out", "--format", "atif", "--out", "atif")
    expect("trajectories", len(list((folder / "atif").rglob("*.json"))), size)


def _two_runs(size: int, folder: Path) -> None:
    trials(size, folder, Watch())
    shutil.copytree(folder / "out", folder / "later", copy_function=os.link)


def _evaluate(folder: Path) -> harness.RunDirectory:
    return trio.run(harness.evaluate, folder / "lab.yaml", folder / "out")


def _without_page(size: int, folder: Path) -> Path:
    trials(size, folder, Watch())
    (page := folder / "out/report.html").unlink()
    return page


def _check_rows(folder: Path, size: int) -> None:
    rows = harness.RunDirectory(folder / "out").rows()
    expect("verdicts and calls", [(r.verdict, r.usage.calls) for r in rows], [("pass", 2)] * size)
