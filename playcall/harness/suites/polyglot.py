"""Aider's polyglot benchmark: Exercism's exercises in six languages, with their tests hidden."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import attrs
import msgspec

from playcall.files import read_text
from playcall.harness.lab.cases import Case
from playcall.harness.lab.tasks import Task
from playcall.harness.suites.grading import Grade, unfinished
from playcall.harness.suites.reading import SetAside, pattern_for, refusal

CHECK_TIMEOUT_MS = 180_000

_CONFIG = ".meta/config.json"
_EXERCISES = ("*/exercises/practice/*/", "exercises/practice/*/", "practice/*/", "*/", "")
_INSTRUCTIONS = ("introduction.md", "instructions.md", "instructions.append.md")
_NOT_GIVEN = (".meta", ".docs", ".approaches", ".articles", "__pycache__", ".pytest_cache")


@attrs.frozen
class _Language:
    name: str
    check: str
    closing: str
    """What the runner prints once it has run tests to their end, and all have passed."""
    setup: str | None = None
    """Fetches what the tests need, so that a machine without it excludes, and does not fail."""
    disabled: tuple[str, str] = ("$^", "")
    """How to turn on the tests that a learner turns on one by one."""
    submit: tuple[str, ...] = ()
    names: tuple[str, str] | None = None
    """Where a test's name stands in its file, and in the output if it passes."""


_LANGUAGES = {
    ".py": _Language(
        "python",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -rA --color=no {tests}",
        r"^=+ \d+ passed\b",
        names=(r"(?m)^\s*def (test\w*)", r"(?m)^PASSED \S+::(\w+)"),
    ),
    ".go": _Language(
        "go",
        "go test -v ./...",
        r"^PASS\nok\s",
        names=(r"(?m)^func (Test\w*)\(\w+ \*testing\.T\)", r"--- PASS: (\w+) "),
    ),
    ".rs": _Language(
        "rust",
        "cargo test -- --include-ignored",
        r"^test result: ok\. [1-9]",
        "cargo fetch",
        submit=("/src/", "/*.toml"),
    ),
    ".js": _Language(
        "javascript",
        "npm test",
        r"^Tests: +(\d+ skipped, )?\d+ passed, \d+ total",
        "npm install --no-audit --no-fund",
        (r"\bx(test|it|describe)\(", r"\1("),
    ),
    ".cpp": _Language(
        "cpp",
        # Its build file takes the names of the sources from that of their folder.
        "ln -s . {name} && cmake -DEXERCISM_RUN_ALL_TESTS=1 -S {name} -B build && make -C build",
        r"^All tests passed",
    ),
    ".java": _Language(
        "java",
        "sh gradlew --no-daemon --console=plain -g .gradle test",
        r"(?s)\A(?!.* SKIPPED$).* PASSED$.*^BUILD SUCCESSFUL",
        "sh gradlew --no-daemon -g .gradle dependencies",
        (r"@Disabled\b(\(.*\))?", ""),
        ("/src/main/",),
    ),
}
_BY_NAME = {language.name: language for language in _LANGUAGES.values()}


class _Files(msgspec.Struct):
    solution: list[str]
    test: list[str]
    example: list[str] = msgspec.field(default_factory=list)


class _Config(msgspec.Struct):
    files: _Files


def read(path: Path) -> Iterator[Case | SetAside]:
    """``path`` is the repository, or any folder on the way down to one exercise."""
    for config in sorted({it for below in _EXERCISES for it in path.glob(below + _CONFIG)}):
        try:
            named = msgspec.json.decode(read_text(config), type=_Config).files
            yield _case(config.parents[1], named)
        except (ValueError, OSError) as error:
            raise refusal(config, f"is not that of a whole exercise: {error}") from None


def _case(folder: Path, named: _Files) -> Case | SetAside:
    suffixes = (PurePosixPath(name).suffix for name in named.test)
    if not (language := next(filter(None, map(_LANGUAGES.get, suffixes)), None)):
        return SetAside(folder.name, "its tests are in none of the benchmark's languages")
    files = {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(it in _NOT_GIVEN for it in path.relative_to(folder).parts)
    }
    hidden = {*named.test, *(name for name in files if name.endswith("_test.go"))}
    tests = {name: re.sub(*language.disabled, read_text(folder / name)) for name in sorted(hidden)}
    sources = [name for name in named.solution if name != "Cargo.toml"]
    texts = [read_text(it) for name in _INSTRUCTIONS if (it := folder / ".docs" / name).exists()]
    if not texts:
        raise ValueError("there is no .docs/instructions.md")
    ask = (
        f"Write your solution in {', '.join(sources)}. Hidden tests will use the names that are "
        "there now, so keep them. Use only the standard library."
    )
    check = language.check.format(name=shlex.quote(folder.name), tests=shlex.join(named.test))
    case_id, declared = f"{language.name}/{folder.name}", []
    if language.names:
        declared = re.findall(language.names[0], "\n".join(tests[it] for it in named.test))
        if not declared:
            return SetAside(case_id, "it has no test")
    return Case(
        id=case_id,
        goal="\n\n".join(text.strip() for text in (*texts, ask)),
        setup=language.setup,
        check=f"exec 2>&1; {check}",
        solution="\n".join(_writing_examples(folder, sources, named.example)) or None,
        data={"language": language.name},
        task=Task(
            files={name: data for name, data in files.items() if name not in hidden},
            check_files={name: text.encode() for name, text in tests.items()},
            submit=(*map(pattern_for, sources), *language.submit),
            check_timeout_ms=CHECK_TIMEOUT_MS,
            grader=f"polyglot:{language.name}",
            tests=tuple(dict.fromkeys(declared)),
        ),
    )


def _writing_examples(folder: Path, sources: list[str], examples: list[str]) -> Iterator[str]:
    """The commands that put each file of the reference solution in its place."""
    places = {}
    for example in examples:
        suffix = PurePosixPath(example).suffix
        place = next((it for it in sources if it.endswith(suffix)), None)
        places[example] = example.replace(".meta/src/reference/", "src/main/")
        if places[example] == example and place:
            places[example] = place
    if (folder / (manifest := ".meta/Cargo-example.toml")).exists():
        places[manifest] = "Cargo.toml"
    for example, place in places.items():
        yield f"printf %s {shlex.quote(read_text(folder / example))} > {shlex.quote(place)}"


def grade(language: str, task: Task, status: int, output: str) -> Grade | None:
    """Status 0 is not enough: the code under test can end its runner with that."""
    if status:
        return None
    names = _BY_NAME[language].names
    passed = set(re.findall(names[1], output) if names else ())
    begun, ended = (len(re.findall(it, output)) for it in (r"running \d+ test", "test result: ok"))
    is_cut_short = language == "rust" and begun != ended
    if is_cut_short or not re.search(_BY_NAME[language].closing, output, re.MULTILINE):
        return unfinished()
    if missed := [name for name in task.tests if name not in passed]:
        return Grade(False, f"{len(missed)} of the tests did not pass, such as {missed[0]}.")
    if language == "javascript":  # One `test.only` in the solution has all the others skipped.
        meant = sum(text.count(b".skip(") for text in task.check_files.values())
        if any(int(it) > meant for it in re.findall(r"(?m)^Tests: +(\d+) skipped", output)):
            return Grade(False, "Some of the tests were skipped.")
    return None
