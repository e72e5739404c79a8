"""Runs the lab's own commands, its set-up and its check, and tells when one lacks a program."""

import contextlib
import errno
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import trio

from playcall.files import near_match
from playcall.harness.outcomes import HarnessError
from playcall.harness.workspaces.folders import listed
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.supervision.script import run_script
from playcall.supervision.timeouts import time_limit

CASE_VARIABLE = "PLAYCALL_CASE"

_NOT_FOUND = re.compile(
    r"([^\s:'‘]+)['’]?: (?:(?:[Cc]ommand )?not found|No such file)|No module named ([\w.]+)"  # noqa: RUF001
)
_LACKING = re.compile(r"not found|No such file|No module named")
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
    command: str, cwd: Path, case_id: str | None
) -> tuple[ScriptRequest, ScriptResult]:
    request = ScriptRequest("", command, str(cwd), {CASE_VARIABLE: case_id} if case_id else {})
    return request, await run_script(request, whole_tree=True)


async def set_up(command: str, cwd: Path, case_id: str | None, seconds: float) -> None:
    """Run a set-up, and raise HarnessError unless it exits with 0 in time."""
    with time_limit(seconds, trio.CancelScope()):
        _, result = await run_command(command, cwd, case_id)
        if not result.exit_status:
            return
        said = f"The set-up exited with status {result.exit_status}. {last_line(result.output)}"
        is_full = os.strerror(errno.ENOSPC) in result.output
        raise HarnessError(said.strip(), "disk_full" if is_full else "setup")
    raise HarnessError(f"The set-up's time of {seconds:g} s ran out.", "setup")


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


def may_lack_a_program(result: ScriptResult) -> bool:
    return result.exit_status == 127 or bool(_LACKING.search(result.output))


def suspects(command: str, files: Path | None, result: ScriptResult) -> dict[str, str]:
    """What may be wrong with a check, each with a command that exits with 3 if it is.

    The actor's code can print anything. So only what the lab's own command or scripts call is
    suspected, and nothing that would lie in the workspace. This blocks.
    """
    named = {program or module for program, module in _NOT_FOUND.findall(result.output)}
    probes = {}
    for script in command, *_scripts(files):
        if not result.exit_status and re.search(r"\|\||\bif\b", script):
            continue  # It has another way to go.
        may_be_the_work = re.search(r"\b(?:PATH=|activate|install)", script)
        is_plain = script is command and not re.search(r"[(]|<<|\|\||\bif\b|\bcase\b", script)
        for program, *words in _commands(script):
            is_named = program in named or (is_plain and result.exit_status == 127)
            is_slip = program not in _TOOLS and near_match(program, _TOOLS)
            is_defined = may_be_the_work or re.search(rf"{re.escape(program)}\s*\(\)", script)
            if is_named and _PROGRAM.fullmatch(program) and (is_slip or not is_defined):
                probes[f"`{program}` is not installed"] = f"command -v {program} || exit 3"
            module = words[1] if words[:1] == ["-m"] and words[1:] else ""
            if module in named and near_match(module, _TOOLS):
                code = f"import importlib.util as u; exit(0 if u.find_spec({module!r}) else 3)"
                probes[f"`{module}` is not installed"] = shlex.join([program, "-c", code])
    complaints = "\n".join(filter(_LACKING.search, result.output.splitlines()))
    for path in (word for words in _commands(command) for word in words if word.startswith("/")):
        if result.exit_status and path in complaints and os.path.exists(path):  # noqa: PTH110 (Path may raise)
            fault = f"its sandbox hides {Path(path).name}; use `checkFiles` or `policies.readable`"
            probes[fault] = f"test -e {shlex.quote(path)} || exit 3"
    return probes


async def first_confirmed(probes: Mapping[str, str], cwd: Path) -> str | None:
    for fault, probe in probes.items():
        if (await run_command(probe, cwd, None))[1].exit_status == 3:
            return fault
    return None


def _scripts(files: Path | None) -> Iterator[str]:
    for _, path in listed(files) if files else ():
        with Path(path).open("rb") as file:
            data = file.read(_MAX_SCRIPT)
        if path.endswith((".sh", "/Makefile")) or _SHELL_SCRIPT.match(data):
            yield data.decode(errors="replace").replace("\n\t@", "\n")


def _commands(script: str) -> Iterator[list[str]]:
    """The words of each simple command, as far as they can be told without running it."""
    text = re.sub(r"(?m)(?:^|(?<=\s))#.*|\\\n|\d*[<>]&[\d-]", "", script)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    with contextlib.suppress(ValueError):  # An apostrophe in a here-document.
        for is_separator, words in itertools.groupby(lexer, lambda it: not it.strip(_SEPARATORS)):
            command = list(itertools.dropwhile(_PREFIX.fullmatch, words))
            if command and not is_separator:
                yield command
