"""Measure playcall beside bare Trio and its peers."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from benchmarks import page, runner, setting
from benchmarks.rows import ROWS, SIDES
from benchmarks.table import goal_lines, table
from tests.support.network import confine


def parse(words: list[str]) -> argparse.Namespace:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(names)}")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES, help="only these")
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, once")
    parser.add_argument(
        "--repeats", type=int, choices=range(1, 100), metavar="N", help="samples of each"
    )
    parser.add_argument(
        "--json", type=Path, default=runner.SCRATCH / "results.json", help="where the samples go"
    )
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    arguments = parser.parse_args(words)
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"no row is called {min(unknown)}; choose from {', '.join(names)}")
    if arguments.publish and (arguments.rows or arguments.quick or arguments.sides is not SIDES):
        parser.error("--publish needs a full run")
    return arguments


def main() -> None:
    arguments = parse(sys.argv[1:])
    rows = []
    for row in ROWS:
        sides = tuple(side for side in row.sides if side in arguments.sides)
        if sides and (row.name in arguments.rows or not arguments.rows):
            row = row.quick() if arguments.quick else row
            rows.append(
                dataclasses.replace(row, sides=sides, repeats=arguments.repeats or row.repeats)
            )
    if not rows:
        sys.exit("none of these rows has any of these sides")

    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    results = setting.describe(confined=confine())
    try:
        results["rows"] = runner.run_rows(rows, runner.SCRATCH)
    except runner.MeasurementFailed as error:
        sys.exit(f"{error}\nThe measurement failed, so nothing was written.")
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    print(table(results), *goal_lines(results), sep="\n")
    if arguments.publish:
        page.publish(results)


if __name__ == "__main__":
    main()
