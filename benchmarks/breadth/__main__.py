"""Time each feature through each interface, and flag what grows faster than its work."""

import argparse
import contextlib
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import options, runner, setting
from benchmarks.breadth import page
from benchmarks.breadth.cases import CASES, measure
from benchmarks.work import WrongResult
from tests.support.network import confine

_ROWS = [*CASES, "startup"]
_INTERFACES = list(page.INTERFACES)


def parse(words: list[str]) -> argparse.Namespace:
    parser = options.parser_for("benchmarks.breadth", __doc__, _ROWS)
    parser.add_argument(
        "--interfaces", nargs="+", choices=_INTERFACES, default=_INTERFACES, help="only these"
    )
    return options.parsed(parser, words, _ROWS, "interfaces")


def _cell(name: str, interface: str, sizes: list[int]) -> list[float]:
    """Measure in a new process. It is forked, as importing again would double the run."""
    with _folder() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_measure_in, Path(folder), name, interface, sizes).result()


def _measure_in(folder: Path, name: str, interface: str, sizes: list[int]) -> list[float]:
    environment = runner.environment(folder)
    with mock.patch.dict(os.environ, environment, clear=True), contextlib.chdir(folder):
        return measure(CASES[name].interfaces[interface], sizes, folder)


def _start_up(samples: int) -> Any:
    command = [sys.executable, "-m", "benchmarks.breadth.startup", str(samples)]
    with _folder() as folder:
        return json.loads(runner.output_of(command, Path(folder)))


def _folder() -> tempfile.TemporaryDirectory[str]:
    runner.SCRATCH.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=runner.SCRATCH)


def _row(name: str, interfaces: list[str], quick: bool) -> dict[str, Any]:
    usual, large, _ = sizes = CASES[name].sizes
    seconds, chosen = {}, [usual, large] if quick else list(sizes)
    for interface in filter(interfaces.__contains__, CASES[name].interfaces):
        seconds[interface] = _cell(name, interface, chosen)
        print(f"{name}, {interface}: {seconds[interface][-1]:.3g} s", file=sys.stderr)
    return {"name": name, "sizes": chosen, "seconds": seconds}


def main(words: list[str]) -> None:
    arguments = parse(words)
    names, interfaces, quick = arguments.rows or _ROWS, arguments.interfaces, arguments.quick
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    results = setting.describe(confined=confine(), peers=False)
    results["startup"] = {}
    try:
        results["rows"] = [_row(name, interfaces, quick) for name in CASES if name in names]
        if "startup" in names and "cli" in interfaces:
            results["startup"] = _start_up(1 if quick else 2)
    except (runner.MeasurementFailed, WrongResult) as error:
        sys.exit(f"{error}\nThe measurement failed, so nothing was written.")
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    print(page.figures(results), end="")
    if arguments.publish:
        page.publish(results)


if __name__ == "__main__":
    main(sys.argv[1:])
