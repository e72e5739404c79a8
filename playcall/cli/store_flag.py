"""``--store``, which every command on sessions takes, and the variable that stands for it."""

import os
import re

from playcall.ports.errors import PlaycallError

VARIABLE = "PLAYCALL_STORE"
HELP = (
    "--store FILE|URL, or $PLAYCALL_STORE, names a SQLite file or a postgresql:// database "
    "to use in place of your own store."
)

address: str | None = None
"""What was named. It may hold a password."""
words: tuple[str, ...] = ()
"""What a suggested command needs in order to find the same store."""
_typed = False


def take(given: list[str]) -> list[str]:
    """Note the store that a command line names, and return the rest of the line."""
    global address, words, _typed
    address, words, _typed = os.environ.get(VARIABLE) or None, (), False
    if address and "://" in address:
        del os.environ[VARIABLE]  # Agents and scripts inherit the environment.
    rest: list[str] = []
    for word in (line := iter(given)):
        if word == "--":
            return [*rest, word, *line]
        flag, equals, value = word.partition("=")
        if flag != "--store":
            rest.append(word)
        elif not (address := value if equals else next(line, "")).strip() or address[0] == "-":
            raise PlaycallError("--store takes a file or a postgresql:// URL")
        else:
            _typed = True
    return rest


def opened(path: object) -> None:
    """Have suggested commands name the store, in words that hold no password."""
    global words
    if address and re.fullmatch(r"\w+://[\w.-]+@[^@]*", address) and "password" not in address:
        path = address  # Its user and its settings are needed again.
    words = ("--store", str(path)) if _typed else ()
