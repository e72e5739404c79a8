"""The way in to every suite: its cases, and the grade of a check's result."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from playcall.harness.lab.cases import MAX_ID, Case
from playcall.harness.lab.definition import Lab, Suite
from playcall.harness.lab.tasks import Task
from playcall.harness.suites import harbor, humaneval, polyglot, swebench
from playcall.harness.suites.grading import Grade
from playcall.harness.suites.reading import SetAside, refusal
from playcall.ports.results import ScriptResult

_GRADERS = {"polyglot": polyglot.grade, "swebench": swebench.grade}


def read_suite(
    lab: Lab, suite: Suite, digest: Callable[[Path], str], set_aside: dict[str, str]
) -> Iterator[Case]:
    """Yield a suite's cases, or raise `ValidationError`.

    Args:
        digest: Gives that of a folder.
        set_aside: Is given the reason for each task that cannot be run, by its id.
    """
    if not (path := lab.path(suite.path)).exists():
        raise refusal(path, "does not exist")
    ids = set[str]()
    for found in _read(lab, suite, path, digest):
        if found.id in ids:
            raise refusal(path, f"has two tasks with the id {found.id!r}")
        if not (0 < len(found.id) <= MAX_ID and found.id.isprintable()):
            raise refusal(path, f"has an id that is not one line of up to {MAX_ID} characters")
        ids.add(found.id)
        if isinstance(found, SetAside):
            set_aside[found.id] = found.reason
        else:
            yield msgspec.structs.replace(found, setup=None) if lab.scenario.setup else found
    if not ids:
        raise refusal(path, f"holds no task of the format {suite.format!r}")
    if len(ids) == len(set_aside):
        name, reason = next(iter(set_aside.items()))
        raise refusal(path, f"has no task that can be run; {name} is set aside, as {reason}")


def _read(
    lab: Lab, suite: Suite, path: Path, digest: Callable[[Path], str]
) -> Iterator[Case | SetAside]:
    match suite.format:
        case "humaneval":
            return humaneval.read(path)
        case "polyglot":
            return polyglot.read(path)
        case "swebench":
            return swebench.read(path, suite.checkouts and lab.path(suite.checkouts))
        case "harbor":
            return harbor.read(path, suite.pass_env, digest)


def grade_output(task: Task, result: ScriptResult) -> Grade | None:
    """The suite's own grade, or ``None`` where the exit status decides."""
    if task.grader is None:
        return None
    suite, _, kind = task.grader.partition(":")
    return _GRADERS[suite](kind, task, result.exit_status, result.stdout or "")
