"""HumanEval: complete one Python function, which hidden assertions then call."""

from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import msgspec

from playcall.harness.lab.cases import Case
from playcall.harness.lab.tasks import Task
from playcall.harness.suites.reading import read_records

CHECK_TIMEOUT_MS = 60_000
"""The original allows 3 s, which a busy machine can take to start Python."""


class _Problem(msgspec.Struct):
    task_id: str
    prompt: str
    entry_point: str
    test: str
    canonical_solution: str | None = None


def read(path: Path) -> Iterator[Case]:
    check = resources.files(__package__).joinpath("humaneval_check.py").read_bytes()
    for problem, _ in read_records(path, _Problem):
        solved = problem.canonical_solution and problem.prompt + problem.canonical_solution
        # Some tests call another function of the prompt's, which the actor could have changed.
        given = {"entry_point": problem.entry_point, "helpers": solved or problem.prompt}
        yield Case(
            id=problem.task_id,
            goal=(
                f"Complete the function `{problem.entry_point}` in solution.py. "
                f"Only that file is graded. It now holds:\n\n```python\n{problem.prompt}```"
            ),
            check="python3 -I check.py",
            solution="cat > solution.py" if solved else None,
            task=Task(
                files={"solution.py": problem.prompt.encode()},
                check_files={"check.py": check},
                submit=("/solution.py",),
                check_input=msgspec.json.encode(given | {"test": problem.test}).decode(),
                solution_input=solved,
                check_timeout_ms=CHECK_TIMEOUT_MS,
            ),
        )
