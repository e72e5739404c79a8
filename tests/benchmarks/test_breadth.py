"""Every case at a tiny size. Nothing here depends on how long one takes."""

import dataclasses
import json

import pytest

from benchmarks.breadth import __main__ as command
from benchmarks.breadth import commands, labs, library, page, works
from benchmarks.breadth.cases import CASES, once
from benchmarks.work import WrongResult

# The three libraries share each case's code, so the cases take turns among them.
LIBRARIES = ("trio", "asyncio", "sync")
CELLS = [
    (name, interface)
    for turn, (name, case) in enumerate(CASES.items())
    for shared in [[it for it in LIBRARIES if it in case.interfaces]]
    for interface in case.interfaces
    if interface not in shared or interface == shared[turn % len(shared)]
]


@pytest.mark.parametrize(("name", "interface"), CELLS)
def test_a_case_times_its_work_and_passes_its_own_checks(name, interface, tmp_path):
    assert once(CASES[name].interfaces[interface], 2, tmp_path) > 0


def test_a_long_loop_is_not_stopped_by_the_hosts_limit(tmp_path):
    assert once(CASES["steps"].interfaces["cli"], 101, tmp_path) > 0


def test_the_largest_size_is_ten_times_the_one_before():
    assert {case.sizes[2] / case.sizes[1] for case in CASES.values()} == {10}


@pytest.mark.parametrize("interface", page.INTERFACES)
def test_a_case_that_skips_work_gives_no_figure(interface, tmp_path):
    def short(size, folder):
        return dataclasses.replace(works.states(size - 1, folder), calls=size)

    runs = library.through_each(library.run(short))
    runs |= {"cli": commands.run(short), "harness": labs.run(short)}
    with pytest.raises(WrongResult, match="agent calls"):
        once(runs[interface], 3, tmp_path)


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [
        ([0.01, 0.1, 1.2], "nothing"),
        ([0.01, 0.1, 3.0], "`states` (CLI, 30.0x)"),
        ([0.0001, 0.0001, 0.01], "nothing"),
    ],
)
def test_growth_beyond_the_work_is_flagged(seconds, verdict):
    row = {"name": "states", "sizes": [20, 200, 2000], "seconds": {"cli": seconds}}
    text = page.figures({"rows": [row], "startup": {}})
    assert f"Grows faster than its work: {verdict}." in text


def test_picked_rows_are_measured_and_written(tmp_path, capsys):
    out = tmp_path / "out"
    command.main(["branches", "startup", "--quick", "--interfaces", "cli", "--json", str(out)])
    results = json.loads(out.read_text())
    (row,) = results["rows"]
    assert (row["sizes"], len(row["seconds"]["cli"])) == ([2, 20], 2)
    assert {"run", "reply", "eval", "verify"} <= set(results["startup"])
    assert "Run 2 / 20 parallel branches" in capsys.readouterr().out
