"""Finding where the commands of a script end.

Only the shell knows its grammar, so it is asked, with ``-n``, which runs nothing. Each question
costs a process. So none is put where the answer is certain.
"""

import re

import attrs

from playcall.supervision.confinement import confined
from playcall.supervision.process import open_process

# A plain line opens and closes nothing: no compound command, here-document or quotation, even if
# it stands inside one.
_TEXT = r"""[^'"`\\(){}#]"""
_WORDS = rf"""{_TEXT}|\\[^'"#]|(?<=\$)(?:\({_TEXT}*+\)|\{{{_TEXT}*+\}})"""
_BALANCED = re.compile(rf"""(?:{_WORDS}|\#|'(?:{_WORDS})*+'|"(?:{_WORDS})*+")*+""")
_RESERVED = "if|then|elif|else|fi|for|while|until|do|done|case|esac|select|function|time|coproc"
_NOT_PLAIN = re.compile(rf"<<|\[\[|\]\]|[&|!]\s*+(#|$)|(^|[;&|!(])\s*+({_RESERVED})\b")
_HERE_DOCUMENT = re.compile(r"""<<-?\s*['"\\]?(\w+)""")


async def split_script(script: str, shell: str, *, after: re.Pattern[str] | None) -> list[str]:
    """Cut a script at the start of lines that begin a new command.

    Args:
        after: Only a command with a line that matches this needs a cut after it.
    """
    *lines, last = script.split("\n")
    parts, part, wanted = [], _Part(shell), False
    for line in lines:
        wanted = wanted or after is None or after.search(f"{line}\n") is not None
        if await part.ends_with(line, ask=wanted):
            parts.append("".join(part.lines))
            part, wanted = _Part(shell), False
    return [*parts, "".join([*part.lines, last])]


async def succeeds(*argv: str) -> bool:
    with confined(None):
        async with open_process(argv, cwd="/", env={}) as shell:
            return await shell.wait() == 0


@attrs.define
class _Part:
    """The lines since the last cut."""

    _shell: str
    lines: list[str] = attrs.Factory(list)
    _in_block: bool = False
    """A plain command has not ended it, as one would after ``&&``, so no other will."""
    _redirections: str = ""
    """Its lines with ``<<``, unquoted. A line that is found in them may end a here-document."""
    _delimiter: str | None = None
    """Of what looks like an open here-document, until the shell has been asked about it."""
    _skip_to: str | None = None

    async def ends_with(self, line: str, *, ask: bool) -> bool:
        """Add a line, and say whether a new command is known to start after it."""
        self.lines.append(f"{line}\n")
        if self._skip_to not in (None, line.strip()):
            return False
        self._skip_to = None
        self._follow_here_documents(line)
        is_plain = self._is_plain(line)
        if is_plain and (len(self.lines) == 1 or self._in_block):
            return not self._in_block
        if not ask:
            return False
        if await self._parses_with(""):
            return True
        self._in_block = is_plain and bool(line.partition("#")[0].strip())
        # Only a here-document would take in such nonsense.
        if self._delimiter and await self._parses_with(f";;)\n{self._delimiter}\n"):
            self._skip_to = self._delimiter
        self._delimiter = None
        return False

    def _follow_here_documents(self, line: str) -> None:
        if "<<" in line:
            self._redirections += f"{_unquoted(line)}\n"
        if line.strip() == self._delimiter:
            self._delimiter = None
        elif not self._delimiter and (found := _HERE_DOCUMENT.search(line)):
            self._delimiter = found[1]

    def _is_plain(self, line: str) -> bool:
        if self._redirections and _unquoted(line) in self._redirections:
            return False
        return _BALANCED.fullmatch(line) is not None and not _NOT_PLAIN.search(line)

    async def _parses_with(self, rest: str) -> bool:
        return await succeeds(self._shell, "-nc", f"{{ :; {''.join(self.lines)}{rest}}}")


def _unquoted(line: str) -> str:
    return re.sub(r"""['"\\]""", "", line).strip()
