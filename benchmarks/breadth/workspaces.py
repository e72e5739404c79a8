"""The harness's cases that have a workspace, a sandbox and a check."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import trio

from benchmarks.breadth.commands import answer, playcall
from benchmarks.breadth.labs import EVAL
from benchmarks.breadth.library import Library
from benchmarks.breadth.watch import Timed, Watch
from benchmarks.documents import write_lab
from benchmarks.work import expect
from playcall import harness

WriteLab: TypeAlias = Callable[[int, Path], int]
"""Writes a lab of a size, and returns how many trials it has."""

_SANDBOXED = {"concurrency": 2, "sandbox": "bubblewrap"}


def trials(size: int, folder: Path, check: str = "test -s note") -> int:
    return _write(folder, size, "echo done >note", check)


def files(size: int, folder: Path) -> int:
    script = f"for n in $(seq {size}); do echo $n >file-$n; done"
    return _write(folder, 1, script, f'test "$(ls file-* | wc -l)" -eq {size}')


def function(write: WriteLab) -> Timed:
    def timed(size: int, folder: Path, watch: Watch) -> None:
        count = write(size, folder)
        with watch:
            trio.run(harness.evaluate, folder / "lab.yaml", folder / "out")
        _check(folder, "pass", count)

    return timed


def command(write: WriteLab) -> Timed:
    def timed(size: int, folder: Path, watch: Watch) -> None:
        count = write(size, folder)
        playcall(folder, watch, *EVAL)
        _check(folder, "pass", count)

    return timed


def rescore(size: int, folder: Path, watch: Watch) -> None:
    function(trials)(size, folder, Watch())
    trials(size, folder, "test -s other")
    with watch:
        trio.run(harness.rescore, folder / "out")
    _check(folder, "fail", size)


async def rescore_through(library: Library, size: int, folder: Path, watch: Watch) -> None:
    trials(size, folder)
    await library.call("evaluate", folder / "lab.yaml", folder / "out")
    trials(size, folder, "test -s other")
    with watch:
        await library.call("rescore", folder / "out")
    _check(folder, "fail", size)


def rescore_command(size: int, folder: Path, watch: Watch) -> None:
    function(trials)(size, folder, Watch())
    trials(size, folder, "test -s other")
    playcall(folder, watch, "rescore", "out", code=2)
    _check(folder, "fail", size)


def suite(size: int, folder: Path, watch: Watch) -> None:
    _write_suite(size, folder)
    with watch:
        found = trio.run(harness.validate, folder / "lab.yaml", folder / "out")
    expect("valid, and cases", (found.ok, found.cases), (True, size))


def suite_command(size: int, folder: Path, watch: Watch) -> None:
    _write_suite(size, folder)
    found = answer(folder, watch, *EVAL, "--validate")
    expect("valid, and cases", (found["ok"], found["cases"]), (True, size))


def _write(folder: Path, cases: int, script: str, check: str) -> int:
    actor = {"type": "agent", "agent": {"adapter": "command", "command": ["sh", "-c", script]}}
    scenario = {"mode": "live", "cases": "cases.jsonl", "check": check}
    write_lab(folder, actor, cases, 2, scenario=scenario, execution=_SANDBOXED)
    return cases


def _write_suite(size: int, folder: Path) -> None:
    problems = (
        {
            "task_id": f"Plus/{n}",
            "prompt": f'def plus(x):\n    """Add {n}."""\n',
            "entry_point": "plus",
            "canonical_solution": f"    return x + {n}\n",
            "test": f"def check(candidate):\n    assert candidate(1) == {n + 1}\n",
        }
        for n in range(size)
    )
    (folder / "problems.jsonl").write_text("\n".join(map(json.dumps, problems)))
    scenario = {"mode": "live", "suite": {"format": "humaneval", "path": "problems.jsonl"}}
    write_lab(folder, {"type": "nop"}, 0, 2, scenario=scenario, execution=_SANDBOXED)


def _check(folder: Path, verdict: str, count: int) -> None:
    rows = harness.RunDirectory(folder / "out").rows()
    expect("verdicts", [row.verdict for row in rows], [verdict] * count)
