"""The commands in a shell line, as far as they can be told without running it."""

import re
from collections.abc import Iterator

# No word here can start a program. One that begins with `#` could hide a quote from us.
_VARIABLE = r"\$(?:\w|\{\w+\})"
_WORD = (
    rf"""(?!\#)(?:[^\s;&|<>()`$\\'"]|{_VARIABLE}|\\.|'[^']*'"""
    rf"""|"(?:[^"\\$`]|{_VARIABLE}|\\.)*+")++"""
)
_DISCARD = r"(?:[12]?>&[12]|[12]?>[ ]?/dev/null)(?![^\s;&|])"
_COMMAND = re.compile(rf"({_WORD}(?:[ \t]+(?!{_DISCARD}){_WORD})*+)(?:[ \t]+{_DISCARD})*+")
_CHAIN = re.compile(rf"{_COMMAND.pattern}(?:[ \t]*(?:&&|\|\|?|;|\n)[ \t\n]*{_COMMAND.pattern})*+")

_BREAK = re.compile(r"[;&|<>()`\n\r]")
_RUNS_ANOTHER = re.compile(
    r"[!{]|\w+=.*|\d*|if|then|elif|else|while|until|do|eval|exec|command|builtin|time|(ba|da|z)?sh"
    r"|env|sudo|doas|nice|nohup|setsid|stdbuf|timeout|watch|xargs|find"
)


def plain_commands(line: str) -> list[str] | None:
    """The commands that ``&&``, ``||``, ``;``, ``|`` and line breaks join.

    Returns ``None`` if the line may do more than run those: it has a substitution, a subshell, a
    comment, a background job, or a redirection that is not to ``/dev/null`` or the other output.
    """
    line = line.strip(" \t\n")
    return _COMMAND.findall(line) if _CHAIN.fullmatch(line) else None


def possible_commands(line: str) -> Iterator[tuple[str, bool]]:
    """Whatever might be a command, even in quotes, and whether it may run its own arguments.

    Quotes and the program's folder are dropped, and spaces made single.
    """
    for piece in _BREAK.split(re.sub(r"""\\\n|['"\\]""", "", line)):
        if words := piece.split():
            name = words[0].rpartition("/")[2]
            wraps = any(map(_RUNS_ANOTHER.fullmatch, (name, words[0])))
            yield from ((" ".join([first, *words[1:]]), wraps) for first in {words[0], name})
