"""SWE-bench: resolve an issue, so that some tests begin to pass and the others still do."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec

from playcall.harness.lab.cases import Case
from playcall.harness.lab.tasks import Task
from playcall.harness.suites.grading import Grade, unfinished
from playcall.harness.suites.reading import SetAside, pattern_for, read_records
from playcall.harness.suites.runner_logs import outcomes

CHECK_TIMEOUT_MS = 1_800_000

_COLUMNS = ("repo", "version", "difficulty")
_NOT_TESTS = (
    ".json",
    ".png",
    "csv",
    ".txt",
    ".md",
    ".jpg",
    ".jpeg",
    ".pkl",
    ".yml",
    ".yaml",
    ".toml",
)
_COMMANDS = {
    "django/django": "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
    "sympy/sympy": "PYTHONWARNINGS=ignore::UserWarning,ignore::SyntaxWarning bin/test -C --verbose",
}
_RUNNER_OF = {"django/django": "django", "sympy/sympy": "sympy"}
# What `conda activate testbed` gives in each image.
_PREFIX = "/opt/miniconda3/envs/testbed"
_IMAGE_ENV = {
    "PATH": f"{_PREFIX}/bin:/opt/miniconda3/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "CONDA_PREFIX": _PREFIX,
    "LC_ALL": "C.UTF-8",
}
# It builds compiled code again. The original goes on if this fails, too.
_INSTALL = "python -m pip install --no-index --no-deps --no-build-isolation -e . || true"
_TEST_OUTPUT = re.compile(r"(?s).*>>>>> Start Test Output(.*?)>>>>> End Test Output")


class _Instance(msgspec.Struct):
    instance_id: str
    repo: str
    problem_statement: str
    test_patch: str
    fail_to_pass: str | list[str] = msgspec.field(name="FAIL_TO_PASS")
    pass_to_pass: str | list[str] = msgspec.field(name="PASS_TO_PASS")
    patch: str | None = None
    # The newer releases of the data have these.
    image: str | None = None
    eval_script: str | None = None

    def __post_init__(self) -> None:
        self.fail_to_pass, self.pass_to_pass = map(_names, (self.fail_to_pass, self.pass_to_pass))


def _names(given: str | list[str]) -> list[str]:
    return msgspec.json.decode(given or "[]", type=list[str]) if isinstance(given, str) else given


def read(path: Path, checkouts: Path | None) -> Iterator[Case | SetAside]:
    """With ``checkouts``, an instance's files are the folder of its id there, and not its image."""
    for instance, record in read_records(path, _Instance):
        name, tests = instance.instance_id, _files_of(instance.test_patch)
        if not instance.fail_to_pass:
            yield SetAside(name, "it names no test that the work must mend")
        elif not _is_python(instance):
            yield SetAside(name, "its tests are not run by pytest, Django or SymPy")
        elif checkouts and not (checkouts / name).is_dir():
            yield SetAside(name, "it has no folder in `checkouts`")
        else:
            columns = {key: record[key] for key in _COLUMNS if record.get(key)}
            case = _case(instance, tests, checkouts and checkouts / name)
            yield msgspec.structs.replace(case, data=columns)


def _is_python(instance: _Instance) -> bool:
    names = [*instance.fail_to_pass, *instance.pass_to_pass]
    return instance.repo in _RUNNER_OF or any(".py::" in name for name in names)


def _case(instance: _Instance, tests: list[str], checkout: Path | None) -> Case:
    name, script = instance.instance_id, None if checkout else instance.eval_script
    image = (
        instance.image or f"swebench/sweb.eval.x86_64.{name.replace('__', '_1776_')}:latest".lower()
    )
    steps = ["git apply", *([] if checkout else [_INSTALL]), _test_command(instance.repo, tests)]
    # A project's source may look like tests, as django/test/ does. The fix shows what is source.
    fixed = _files_of(instance.patch or "")
    folders = sorted({f"{PurePosixPath(it).parent}/" for it in fixed if "/" in it})
    return Case(
        id=name,
        goal=(
            f"Resolve this issue in {instance.repo}, whose code is in the current folder. "
            f"Hidden tests will check the change.\n\n{instance.problem_statement.strip()}"
        ),
        workspace=str(checkout) if checkout else None,
        image=None if checkout else image,
        env={} if checkout else _IMAGE_ENV,
        check="\n".join(["exec 2>&1", *(["bash -c 'eval \"$(cat)\"'"] if script else steps)]),
        solution="git apply" if instance.patch else None,
        task=Task(
            submit=(
                "**",
                *map(pattern_for, [*fixed, *folders]),
                *(f"!{pattern_for(it)}" for it in tests),
                "!/.git",  # Its settings could keep the test patch from being applied.
            ),
            check_input=script or _ended(instance.test_patch),
            solution_input=instance.patch and _ended(instance.patch),
            check_timeout_ms=CHECK_TIMEOUT_MS,
            grader=f"swebench:{_RUNNER_OF.get(instance.repo, 'pytest')}",
            tests=tuple(instance.fail_to_pass),
            kept_tests=tuple(instance.pass_to_pass),
            workdir=None if checkout else "/testbed",
        ),
    )


def _ended(patch: str) -> str:
    return patch if patch.endswith("\n") else f"{patch}\n"


def _files_of(patch: str) -> list[str]:
    return re.findall(r"(?m)^diff --git a/.* b/(.*)$", patch)


def _test_command(repo: str, files: list[str]) -> str:
    targets = [name for name in files if not name.endswith(_NOT_TESTS)]
    if repo == "django/django":
        targets = [
            it.removesuffix(".py").removeprefix("tests/").replace("/", ".") for it in targets
        ]
    elif repo not in _COMMANDS:  # Another kind of file would stop pytest before any test.
        targets = [name for name in targets if name.endswith(".py")]
    return f"{_COMMANDS.get(repo, 'pytest -rA')} {shlex.join(targets)}"


def grade(runner: str, task: Task, status: int, output: str) -> Grade:
    """Other tests may fail, as they did before. One that was to be kept may also be skipped."""
    marked = _TEST_OUTPUT.match(output)
    before, log = (output[: marked.start(1)], marked[1]) if marked else ("", output)
    if "Checking patch " in before and "Applied patch " not in before:  # An eval_script goes on.
        return Grade(False, "The test patch does not apply to the work.")
    if (found := outcomes(runner, log)) is None:
        return unfinished()
    # The code under test can end any test as an expected failure.
    if "xfail" not in (task.check_input or "") and {*map(found.get, task.tests)} == {"xfailed"}:
        return Grade(False, "Each test to mend ended as an expected failure.")
    unmended = [name for name in task.tests if found.get(name) not in ("passed", "xfailed")]
    broken = [name for name in task.kept_tests if found.get(name, "failed") == "failed"]
    if unmended:
        count = f"{len(unmended)} of the {len(task.tests)}"
        return Grade(False, f"{count} tests to mend did not pass, such as {unmended[0]}.")
    if broken:
        count = f"{len(broken)} of the {len(task.kept_tests)}"
        return Grade(False, f"{count} tests that passed before no longer do, such as {broken[0]}.")
    if status and "failed" not in found.values():
        return Grade(False, f"The tests report no failure, yet ended with status {status}.")
    return Grade(True, "The issue is resolved.")
