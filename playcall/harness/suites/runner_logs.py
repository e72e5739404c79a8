"""Each test's outcome, from what its runner printed, under the name that SWE-bench has for it."""

import re
from collections.abc import Iterator
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal["passed", "failed", "skipped", "xfailed"]
_Outcomes: TypeAlias = Iterator[tuple[str, Outcome]]

_WORDS: dict[str, Outcome] = {
    "XFAIL": "xfailed",
    **dict.fromkeys(("PASSED", "ok", "OK"), "passed"),
    **dict.fromkeys(("FAILED", "FAIL", "ERROR", "F", "E"), "failed"),
    **dict.fromkeys(("SKIPPED", "skipped"), "skipped"),
}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_STATUS = "PASSED|XFAIL|FAILED|ERROR|SKIPPED"
_IN_SUMMARY = re.compile(rf"({_STATUS}) +(\S.*)")
_IN_PROGRESS = re.compile(rf"(\S+::.*?) ({_STATUS})(?: .*)?")


def outcomes(runner: str, log: str) -> dict[str, Outcome] | None:
    """The last outcome under each name, or ``None`` if the runner never got to its closing line."""
    read, closing = _RUNNERS[runner]
    log = _COLOUR.sub("", log)
    return dict(read(log.splitlines())) if re.search(closing, log, re.MULTILINE) else None


def _pytest(lines: list[str]) -> _Outcomes:
    for line in lines:
        if found := _IN_SUMMARY.fullmatch(line):
            word, name = found.groups()
        elif found := _IN_PROGRESS.fullmatch(line):
            name, word = found.groups()
        else:
            continue
        # By repository, the data has a name whole, up to its first space, with just the end of a
        # path that is its parameter, or with numbers for mouse buttons.
        whole = " ".join((name if word == "PASSED" else name.partition(" - ")[0]).split())
        start = name.split()[0]
        short = re.sub(r"\[/(?!/)(?:[^*]*/)?([^*/]*)\]$", r"[/\1]", start)
        numbered = start.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3")
        yield from ((it, _WORDS[word]) for it in (whole, start, short, numbered))


def _django(lines: list[str]) -> _Outcomes:
    waiting = None  # What a test prints comes between its name and its outcome.
    for line in map(str.strip, lines):
        name, dots, rest = line.rpartition(" ... ")
        word = "skipped" if rest.strip().startswith("skipped") else rest.strip()
        if line.startswith(("FAIL: ", "ERROR: ")):
            yield line, "failed"
        elif dots and word in _WORDS:
            yield name, _WORDS[word]
            waiting = None
        elif dots or line.endswith(" ..."):
            waiting = line.partition(" ...")[0]
        elif waiting and word in ("ok", "FAIL", "ERROR"):
            yield waiting, _WORDS[word]
            waiting = None


def _sympy(lines: list[str]) -> _Outcomes:
    for line in lines:
        # The last test of a file has the file's verdict after its own.
        if found := re.fullmatch(r"\s*(test_\S+) (?:.* )?(ok|F|E)\s*(?:\[\w+\])?", line):
            yield found[1], _WORDS[found[2]]


_RUNNERS = {
    "pytest": (_pytest, r"^=* ?\d+ (passed|failed|skipped|xfailed|error).* in [\d.]+ ?s"),
    "django": (_django, r"^Ran \d+ tests? in "),
    "sympy": (_sympy, r"tests finished: "),
}
