"""What is wrong with a file or a value, and where."""

import difflib
from collections.abc import Iterable
from typing import Self, TypeAlias

import attrs

from playcall.ports.errors import PlaycallError

KeyPath: TypeAlias = tuple[str | int, ...]


@attrs.frozen
class Fault:
    """One mistake. It prints as ``file:line: path: message (hint)``."""

    path: KeyPath
    message: str
    hint: str | None = None
    file: str | None = None
    line: int | None = None
    unknown_key: bool = attrs.field(default=False, kw_only=True)
    """Whether the only trouble is that nothing reads the last key of ``path``."""
    meant: str | None = attrs.field(default=None, kw_only=True)
    """The key that an unknown key is likely a slip for."""
    text_line: int | None = attrs.field(default=None, kw_only=True)
    """Which line of the text at ``path`` is meant, counted from 0."""

    def under(self, *keys: str | int) -> Self:
        """Return this fault as seen from further out."""
        return attrs.evolve(self, path=(*keys, *self.path))

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        text = ": ".join(filter(None, (place, path.removeprefix("."), self.message)))
        if self.hint:
            text += f" ({self.hint})"
        # A key may hold a line break or a terminal's escape code.
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class ValidationError(PlaycallError, ValueError):
    """A file, or a value built in Python, has faults. It prints them all, one a line."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def near_match(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that ``word`` is most likely a slip for, if there is one."""
    by_spelling = {_spelling(name): name for name in known}
    close = difflib.get_close_matches(_spelling(word), by_spelling, n=1, cutoff=0.7)
    return by_spelling[close[0]] if close else None


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """Return a hint for an unknown name: its near match, or else a short list of the choices."""
    names = list(known)
    if (match := near_match(word, names)) is not None:
        return f"did you mean {match!r}?"
    return f"choose from {', '.join(names)}" if 0 < len(names) <= 20 else None


def describe(value: object) -> str:
    """Name a value in the words of someone who writes YAML."""
    match value:
        case None:
            return "empty"
        case bool():
            return str(value).lower()
        case int() | float():
            return f"the number {value}" if abs(value) < 1e30 else "a number out of range"
        case str():
            return f"the text {value[:40] + '...' * (len(value) > 40)!r}"
        case list():
            return "a list"
        case dict():
            return "a map"
        case _:
            return f"a {type(value).__name__}"


def _spelling(name: str) -> str:
    return name[:100].casefold().replace("_", "").replace("-", "")
