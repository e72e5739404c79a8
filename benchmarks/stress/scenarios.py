"""The scenarios. To run one here, in this process: ``python -m benchmarks.stress.scenarios``
``NAME SIZE SEED``, in an empty folder outside any Git repository.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.stress.counters import Counts
from benchmarks.stress.crowd import crowd
from benchmarks.stress.evaluation import kill_evaluation
from benchmarks.stress.fan_out import kill_fan_out
from benchmarks.stress.host import kill_host
from benchmarks.stress.service import service
from benchmarks.stress.soak import soak
from benchmarks.stress.trees import trees


@dataclass(frozen=True)
class Scenario:
    title: str
    run: Callable[[int, int, Path], Counts]
    size: int
    quick_size: int


# The longest come first, so that the cores finish together.
SCENARIOS = {
    "fan-out": Scenario(
        "{:,} SIGKILLs of a fan-out that lands twice as many items", kill_fan_out, 100, 2
    ),
    "soak": Scenario("A soak of {:,} steps", soak, 1_000_000, 10_000),
    "service": Scenario("{:,} sessions on three workers", service, 1_000, 24),
    "evaluation": Scenario("{:,} SIGKILLs of an evaluation", kill_evaluation, 200, 2),
    "host": Scenario("{:,} SIGKILLs of a durable host", kill_host, 200, 3),
    "crowd": Scenario("{:,} live sessions, all aborted", crowd, 100_000, 1_000),
    "trees": Scenario("{:,} script trees, aborted", trees, 1_000, 12),
    "starved": Scenario(
        "{:,} trees, short of descriptors", partial(trees, starved=True), 1_000, 12
    ),
}

if __name__ == "__main__":
    name, size, seed = sys.argv[1:]
    print(json.dumps(vars(SCENARIOS[name].run(int(size), int(seed), Path.cwd()))))
