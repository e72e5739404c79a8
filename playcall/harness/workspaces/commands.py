"""Runs the lab's own commands, its set-up and its check, and tells when one lacks a program."""

import contextlib
import errno
import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import trio

from playcall.files import near_match
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.planning.folders import listed
from playcall.harness.workspaces.steering import launchers
from playcall.harness.workspaces.submission import Submission
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.supervision.script import run_script
from playcall.supervision.timeouts import time_limit

CASE_VARIABLE = "PLAYCALL_CASE"

_NOT_FOUND = re.compile(
    r"([^\s:'‘]+)['’]?: (?:(?:[Cc]ommand )?not found|No such file)|No module named ([\w.]+)"  # noqa: RUF001
)
_LACKING = re.compile(r"not found|No such file|No module named")
_UNREADABLE = re.compile(r"(?i)not found|no such file|can(?:no|')t |not exist|permission denied")
_COMMENT = r"(?m)(?:^|(?<=\s))#.*"
_WANTED_ABSENT = r"(?:! (?:test|\[)|(?:test|\[) !) -[edf] \S+"
_HOME = r"(~|\$HOME|\$\{HOME\})?"
_PATH = re.compile(rf"""(?:^|(?<=[\s=:<>(])|(?<=[\s=(]["'])){_HOME}(/[^\s"'`:;,&|()<>*?$]+)""")
_QUOTED_PATH = re.compile(rf"""(?<![^\s=(])["']{_HOME}(/[^"'\n]+)["']""")
_OF_ITS_OWN = re.compile(r"/+|/tmp|/(?:dev|proc)(?:/.*)?")
_SEPARATORS = ";&|()`\n"
# A word that stands before a command, and is not the program: `if`, `CI=1`, `timeout 60`.
_PREFIX = re.compile(
    r"[!{]|if|then|elif|else|while|until|do|exec|env|time|timeout|nice|nohup|xargs|\w+=.*|-.*|\d+\w?"
)
_PROGRAM = re.compile(r"(?:/(?:usr|opt|bin)/[\w.+/-]*)?\w[\w.+-]*")
_SHELL_SCRIPT = re.compile(rb"#!.*\b(?:ba|da|z)?sh\b")
# `python -m solution` may be the very thing that the actor was to write.
_TOOLS = ("pytest", "unittest", "nose2", "coverage", "mypy", "ruff", "flake8", "pylint", "tox")
_MAX_SCRIPT = 2**20


async def run_command(
    command: str,
    cwd: Path,
    env: Mapping[str, str],
    stdin: str | None = None,
    *,
    whole: bool = False,
) -> tuple[ScriptRequest, ScriptResult]:
    """With ``whole``, the result has all of stdout."""
    request = ScriptRequest("", command, str(cwd), dict(env), stdin, whole)
    return request, await run_script(request, whole_tree=True)


async def set_up(
    command: str, cwd: Path, env: Mapping[str, str], seconds: float, name: str = "The set-up"
) -> None:
    """Run a set-up, and raise HarnessError unless it exits with 0 in time."""
    with time_limit(seconds, trio.CancelScope()):
        _, result = await run_command(command, cwd, env)
        if not result.exit_status:
            return
        said = f"{name} exited with status {result.exit_status}. {last_line(result.output)}"
        is_full = os.strerror(errno.ENOSPC) in result.output
        raise HarnessError(said.strip(), "disk_full" if is_full else "setup")
    raise HarnessError(f"{name}'s time of {seconds:g} s ran out.", "setup")


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


def may_lack_a_program(result: ScriptResult) -> bool:
    return result.exit_status == 127 or bool(_LACKING.search(result.output))


def suspects(command: str, scripts: Iterable[str], result: ScriptResult) -> dict[str, str]:
    """What may be wrong with a check, each with a command that exits with 3 if it is.

    The actor's code can print anything. So only what the lab's own command or scripts call is
    suspected, and nothing that would lie in the workspace. This blocks.
    """
    named = {program or module for program, module in _NOT_FOUND.findall(result.output)}
    probes = {}
    for script in command, *scripts:
        if _found_another_way(script, result):
            continue
        may_be_the_work = re.search(r"\b(?:PATH=|activate|install)", f"{command}\n{script}")
        is_plain = script is command and not re.search(r"[(]|<<|\|\||\bif\b|\bcase\b", script)
        for program, *words in _commands(script):
            is_named = program in named or (is_plain and result.exit_status == 127)
            is_slip = program not in _TOOLS and near_match(program, _TOOLS)
            is_defined = may_be_the_work or re.search(rf"{re.escape(program)}\s*\(\)", script)
            if is_named and _PROGRAM.fullmatch(program) and (is_slip or not is_defined):
                probe = f"command -v {program} || test -e node_modules/.bin/{program} || exit 3"
                probes[f"`{program}` is not installed"] = probe
            module = words[1] if words[:1] == ["-m"] and words[1:] else ""
            if module in named and near_match(module, _TOOLS):
                code = f"import importlib.util as u; exit(0 if u.find_spec({module!r}) else 3)"
                probes[f"`{module}` is not installed"] = shlex.join([program, "-c", code])
    return probes


def hidden_need(
    command: str, files: Path | None, result: ScriptResult, lab: Path, hides: Callable[[Path], bool]
) -> str | None:
    """Say which of the user's files a check names and its sandbox lacks. This blocks.

    A file of the lab's counts whatever the check said, for `cmp -s` says nothing and `! grep`
    passes. Any other may be one that the check makes itself, so it must have complained of it.
    """
    complaints = "\n".join(filter(_UNREADABLE.search, result.output.splitlines()))
    is_dedicated = lab not in (Path.home().resolve(), Path("/"), Path("/tmp"))
    for script in command, *_scripts(files):
        for home, name in _paths(script):
            path = Path(f"{Path.home() if home else ''}{name}")
            if not os.path.exists(path) or _OF_ITS_OWN.fullmatch(str(path)):  # noqa: PTH110 (Path may raise)
                continue
            is_missed = name in complaints and not _found_another_way(script, result)
            is_the_labs = is_dedicated and any(it.resolve() == lab for it in (path, *path.parents))
            if not (is_missed or is_the_labs):
                continue
            if home:
                return f"its sandbox has a home of its own, with no {path.name}"
            if hides(path):
                return f"its sandbox hides {path.name}; use `checkFiles` or `policies.readable`"
    return None


def _paths(script: str) -> Iterator[tuple[str, str]]:
    """Each full path in a script, as the word for the home folder, if it has one, and the rest."""
    text = re.sub(f"{_COMMENT}|{_WANTED_ABSENT}", "", script)
    yield from _PATH.findall(text)
    yield from _QUOTED_PATH.findall(text)


def _found_another_way(script: str, result: ScriptResult) -> bool:
    return not result.exit_status and bool(re.search(r"\|\||\bif\b", script))


async def first_confirmed(
    probes: Mapping[str, str], cwd: Path, env: Mapping[str, str]
) -> str | None:
    for fault, probe in probes.items():
        if (await run_command(probe, cwd, env))[1].exit_status == 3:
            return fault
    return None


def scripts_of(check: str, files: Path | None, base: Path, submission: Submission) -> Iterator[str]:
    """The shell scripts that a check may run, and that no actor can change. This blocks."""
    for words in _commands(check):
        for name, script in launchers(words, base):
            if not submission.names(name, Path(name).name):
                yield script
    yield from _scripts(files)


def _scripts(files: Path | None) -> Iterator[str]:
    for _, path in listed(files) if files else ():
        with Path(path).open("rb") as file:
            data = file.read(_MAX_SCRIPT)
        if path.endswith((".sh", "/Makefile")) or _SHELL_SCRIPT.match(data):
            yield data.decode(errors="replace").replace("\n\t@", "\n")


def _commands(script: str) -> Iterator[list[str]]:
    """The words of each simple command, as far as they can be told without running it."""
    text = re.sub(rf"{_COMMENT}|\\\n|\d*[<>]&[\d-]", "", script)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    with contextlib.suppress(ValueError):  # An apostrophe in a here-document.
        for is_separator, words in itertools.groupby(lexer, lambda it: not it.strip(_SEPARATORS)):
            command = list(itertools.dropwhile(_PREFIX.fullmatch, words))
            if command and not is_separator:
                yield command
