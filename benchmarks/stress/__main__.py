"""Abuse playcall, and fail unless nothing is unpaired, repeated, lost or leaked."""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import options, runner, setting
from benchmarks.stress import page
from benchmarks.stress.counters import Counts, count_leaks
from benchmarks.stress.scenarios import SCENARIOS
from tests.support.network import confine

_AT_ONCE = 2
_TIMEOUT = 1200


def parse(words: list[str]) -> argparse.Namespace:
    parser = options.parser_for("benchmarks.stress", __doc__, SCENARIOS)
    parser.add_argument("--seed", type=int, default=1, help="decides the faults and their moments")
    return options.parsed(parser, words, SCENARIOS)


def run(name: str, size: int, seed: int) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.stress.scenarios", name, str(size), str(seed)]
    started = time.monotonic()
    # Not under the checkout, since a lab's workspaces may not be in a Git repository.
    with tempfile.TemporaryDirectory(prefix="playcall-stress-") as folder:
        try:
            counts = json.loads(runner.output_of(command, Path(folder), _TIMEOUT))
        except runner.MeasurementFailed as error:
            print(error, file=sys.stderr)
            crashed = Counts(leaked=count_leaks(Path(folder)))
            crashed.problems["it crashed or hung"] += 1
            counts = vars(crashed)
    seconds = time.monotonic() - started
    print(f"{name}: over in {seconds:.0f} s", file=sys.stderr)
    return {"name": name, "size": size, "seconds": seconds, **counts}


def main(words: list[str]) -> int:
    arguments = parse(words)
    sizes = {
        name: scenario.quick_size if arguments.quick else scenario.size
        for name, scenario in SCENARIOS.items()
        if name in arguments.rows or not arguments.rows
    }
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    results = setting.describe(confined=confine(), peers=False, folder=Path(tempfile.gettempdir()))
    results["seed"] = arguments.seed
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        results["rows"] = list(pool.map(lambda name: run(name, sizes[name], arguments.seed), sizes))
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    print(page.figures(results))
    if arguments.publish:
        page.publish(results)
    return 1 if page.failures(results) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
