"""Time each feature through each interface, and flag what grows faster than its work."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import options, runner, setting
from benchmarks.breadth import page
from benchmarks.breadth.cases import CASES
from tests.support.network import confine

_ROWS = [*CASES, "startup"]
_INTERFACES = list(page.INTERFACES)


def parse(words: list[str]) -> argparse.Namespace:
    parser = options.parser_for("benchmarks.breadth", __doc__, _ROWS)
    parser.add_argument(
        "--interfaces", nargs="+", choices=_INTERFACES, default=_INTERFACES, help="only these"
    )
    return options.parsed(parser, words, _ROWS, "interfaces")


def measure(module: str, *words: object) -> Any:
    """Run one of our modules in a new process and an empty folder, and return what it prints."""
    command = [sys.executable, "-m", f"benchmarks.breadth.{module}", *map(str, words)]
    runner.SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=runner.SCRATCH) as folder:
        return json.loads(runner.output_of(command, Path(folder)))


def _row(name: str, interfaces: list[str], quick: bool) -> dict[str, Any]:
    usual, large, _ = sizes = CASES[name].sizes
    seconds, chosen = {}, [usual, large] if quick else list(sizes)
    for interface in filter(interfaces.__contains__, CASES[name].interfaces):
        seconds[interface] = measure("cases", name, interface, *chosen)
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
            results["startup"] = measure("startup", 1 if quick else 3)
    except runner.MeasurementFailed as error:
        sys.exit(f"{error}\nThe measurement failed, so nothing was written.")
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    print(page.figures(results), end="")
    if arguments.publish:
        page.publish(results)


if __name__ == "__main__":
    main(sys.argv[1:])
