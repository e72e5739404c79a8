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
_RUNS_THE_REST = ("run", "exec", "-m")
_ONE_WORD = re.compile(r"""\$\([^()]*\)|`[^`]*`|\\[ ]|"[^"]*"|'[^']*'""")
_MOST_OPTIONS = 40


def plain_commands(line: str) -> list[str] | None:
    """The commands that ``&&``, ``||``, ``;``, ``|`` and line breaks join.

    Returns ``None`` if the line may do more than run those: it has a substitution, a subshell, a
    comment, a background job, or a redirection that is not to ``/dev/null`` or the other output.
    """
    line = line.strip(" \t\n")
    return _COMMAND.findall(line) if _CHAIN.fullmatch(line) else None


def possible_commands(line: str, program: str) -> Iterator[tuple[str, bool]]:
    """Whatever might be a command, even in quotes, and whether it may run its own arguments.

    Quotes and the program's folder are dropped, and spaces made single. A use of ``program`` is
    also given without the options before its subcommand: ``git -C . push`` as ``git push``.
    """
    # In the second reading an option's value is one word, whatever it holds.
    for reading in {line, _ONE_WORD.sub(lambda it: re.sub(r"[\s()`]", "_", it[0]), line)}:
        for piece in _BREAK.split(re.sub(r"""\\\n|['"\\]""", "", reading)):
            if not (words := piece.split()):
                continue
            names = [word.rpartition("/")[2] for word in words]
            wraps = any(map(_RUNS_ANOTHER.fullmatch, (names[0], words[0])))
            wraps |= len(words) > 1 and words[1] in _RUNS_THE_REST
            yield from ((" ".join([first, *words[1:]]), wraps) for first in {words[0], names[0]})
            if program in names[: None if wraps else 1]:
                for rest in _after_options(words[names.index(program) + 1 :]):
                    yield " ".join([program, *rest]), False


def _after_options(words: list[str]) -> Iterator[list[str]]:
    """What may follow the leading options, not knowing which of them take a value."""
    may_be_value = False
    for place, word in enumerate(words[:_MOST_OPTIONS]):
        if place:
            yield words[place:]
        if not (word.startswith("-") or may_be_value):
            return
        may_be_value = word.startswith("-") and "=" not in word
