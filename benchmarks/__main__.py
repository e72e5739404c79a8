"""Measure playcall beside bare Trio and its peers."""

import argparse
import dataclasses
import json
import math
import sys

from benchmarks import options, page, runner, setting
from benchmarks.rows import ROWS, SIDES
from benchmarks.table import goal_lines, table
from tests.support.network import confine


def parse(words: list[str]) -> argparse.Namespace:
    names = [row.name for row in ROWS]
    parser = options.parser_for("benchmarks", __doc__, names)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES, help="only these")
    parser.add_argument(
        "--repeats", type=int, choices=range(1, 100), metavar="N", help="samples of each"
    )
    return options.parsed(parser, words, names, "sides")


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
        enough = math.inf if arguments.repeats else runner.ENOUGH_SECONDS
        results["rows"] = runner.run_rows(rows, runner.SCRATCH, enough)
    except runner.MeasurementFailed as error:
        sys.exit(f"{error}\nThe measurement failed, so nothing was written.")
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    print(table(results), *goal_lines(results), sep="\n")
    if arguments.publish:
        page.publish(results)


if __name__ == "__main__":
    main()
