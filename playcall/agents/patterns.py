"""The patterns that allow or deny an agent's requests, in a config and in a lab alike.

A pattern is ``tool`` or ``tool:subject``. ``*`` is any run of characters and ``\\*`` is a star. In
doubt, a pattern that allows does not match and one that denies does.
"""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from playcall.agents.shell_lines import plain_commands, possible_commands
from playcall.files import did_you_mean

_ON_PATHS = ("read", "write")
_BUILT_IN = ("bash", *_ON_PATHS, "fetch")
_WILDCARD = re.compile(r"(?<!\\)\*")


def allowing(patterns: Sequence[str], tool: str, subject: str, cwd: Path) -> list[str]:
    """The patterns that together allow a request, or none. Each command of a line needs one."""
    if whole := _first_allowing(patterns, tool, subject, cwd):
        return [whole]
    commands = plain_commands(subject) if tool == "bash" else None
    found = [_first_allowing(patterns, tool, command, cwd) for command in commands or ()]
    return list(dict.fromkeys(filter(None, found))) if all(found) else []


def denying(patterns: Sequence[str], tool: str, subject: str, cwd: Path) -> str | None:
    """The first pattern that denies any part of a request. An unknown address could be any."""
    for pattern, wanted in _about(tool, patterns):
        if (
            wanted is None
            or (tool, subject) == ("fetch", "")
            or _touches(wanted, tool, subject, cwd)
        ):
            return pattern
    return None


def may_deny_command(patterns: Sequence[str], start: str) -> bool:
    """Whether some command that begins with these words would be denied."""
    for _, wanted in _about("bash", patterns):
        fixed = _WILDCARD.split(wanted or "*")[0]
        if not start or fixed.startswith(f"{start} ") or f"{start} ".startswith(fixed):
            return True
    return False


def narrowest(patterns: Sequence[str], tool: str, subject: str, cwd: Path) -> list[str]:
    """What to add to ``patterns`` to allow this request, and as little else as can be."""
    if tool not in _BUILT_IN:
        return [tool if tool.startswith("mcp__") else f"tool:{tool}"]
    parts = (plain_commands(subject) if tool == "bash" else None) or [subject]
    missing = (part for part in parts if part and not allowing(patterns, tool, part, cwd))
    return [f"{tool}:" + part.replace("*", r"\*") for part in dict.fromkeys(missing)]


def literal(patterns: Sequence[str]) -> list[str]:
    """Those that name one subject each."""
    return [pattern for pattern in patterns if ":" in pattern and not _WILDCARD.search(pattern)]


def concerns(patterns: Sequence[str], tool: str) -> bool:
    """Whether any could match a use of ``tool``. Here ``mcp`` stands for all MCP tools."""
    if tool == "mcp":
        return any(pattern.startswith(("mcp__", "*")) for pattern in patterns)
    return any(_about(tool, patterns))


def mistake_in(pattern: str) -> str | None:
    """Say why a pattern could match nothing. A mistyped denial must not pass for one."""
    tool, colon, wanted = pattern.partition(":")
    if tool in (*_BUILT_IN, "tool"):
        if (colon or tool == "tool") and not wanted[:1].strip():
            return f"put what it matches right after `{tool}:`, with no space"
        return None
    if pattern == "*" or re.fullmatch(r"mcp__(.+__.+|.*\*)", tool):
        return "an MCP tool is matched by its name alone" if colon else None
    if tool.startswith("mcp__"):
        return f"for all of a server's tools write `{tool.rstrip('_')}__*`"
    if colon and tool.isalpha():
        return did_you_mean(tool, _BUILT_IN)
    return "write it like `bash:pytest *`, `write:docs/*`, `fetch:example.org` or `mcp__github__*`"


def _about(tool: str, patterns: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """The patterns for a tool, each with what it wants of the subject, if anything."""
    for pattern in patterns:
        name, colon, wanted = pattern.partition(":")
        if name == "tool":
            if tool not in _BUILT_IN and _matches(wanted, tool):
                yield pattern, None
        elif _matches(name, tool):
            yield pattern, wanted if colon else None


def _first_allowing(patterns: Sequence[str], tool: str, subject: str, cwd: Path) -> str | None:
    fitting = (it for it, wanted in _about(tool, patterns) if _covers(wanted, tool, subject, cwd))
    return next(fitting, None)


def _covers(wanted: str | None, tool: str, subject: str, cwd: Path) -> bool:
    if tool in _ON_PATHS:
        root, path = _resolved(cwd, ""), _resolved(cwd, subject)
        if wanted and (absolute := _absolute(wanted, root)):
            return _matches(absolute, str(path))
        inside = path.is_relative_to(root)
        return inside and _matches(_tidy(wanted or "*"), str(path.relative_to(root)))
    if wanted is None:
        return True
    if tool == "bash" and _WILDCARD.search(wanted):
        # "git *" must not let "git status; rm -r ." through.
        return plain_commands(subject) == [subject] and _matches_command(wanted, subject)
    return _matches(wanted, subject)


def _touches(wanted: str, tool: str, subject: str, cwd: Path) -> bool:
    if tool == "bash":
        inner = f"* {wanted}", f"*/{wanted}"
        return _matches_command(wanted, subject) or any(
            _matches_command(form, command)
            for command, wraps in possible_commands(subject, wanted.partition(" ")[0])
            for form in (wanted, *(inner if wraps else ()))
        )
    if tool in _ON_PATHS:
        root = _resolved(cwd, "")
        place = _absolute(wanted, root) or _tidy(wanted)
        paths = _resolved(cwd, subject), Path(os.path.normpath(root / subject))
        names = [*paths, *(path.relative_to(root) for path in paths if path.is_relative_to(root))]
        # A folder stands for all that is in it, and a disk may ignore case.
        forms = place.casefold(), f"{place}/*".casefold()
        return any(_matches(form, str(name).casefold()) for form in forms for name in names)
    host = re.match(r"\w+://(?:[^/@]*@)?([^/:?#]*)", subject)
    return _matches(wanted, subject) or bool(host and _matches(wanted.lower(), host[1].lower()))


def _resolved(cwd: Path, name: str) -> Path:
    return Path(os.path.realpath(cwd / os.path.expanduser(name.replace("\0", ""))))  # noqa: PTH111


def _absolute(wanted: str, root: Path) -> str | None:
    """A pattern reaches outside the working directory only if it says so."""
    return str(_resolved(root, _tidy(wanted))) if wanted.startswith(("/", "~", "../")) else None


def _tidy(wanted: str) -> str:
    return wanted.removeprefix("./") + "*" * wanted.endswith("/")


def _matches_command(wanted: str, command: str) -> bool:
    return _matches(wanted, command) or _matches(wanted.removesuffix(" *"), command)


def _matches(pattern: str, text: str) -> bool:
    pieces = (piece.replace(r"\*", "*") for piece in _WILDCARD.split(pattern))
    return fnmatch.fnmatchcase(text, "*".join(re.sub(r"[*?\[]", r"[\g<0>]", it) for it in pieces))
