"""How commands print: results on stdout, progress on stderr, and foreign text as mere text."""

import contextlib
import io
import json
import logging
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, cast

from playcall._wording import shorten, visible
from playcall.cli import store_flag

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

OK, REFUSED, FAILED, WAITING = range(4)
"""The exit codes. ``REFUSED`` promises that nothing ran."""

MARKS = {"command": "$", "file_change": "±", "tool_call": "·", "notice": "!"}
"""What begins the line for each kind of thing that an agent does."""

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*+m")


def plain(text: str) -> str:
    """Make a program's output safe to print. Its colours are dropped, not spelt out."""
    return visible(_COLOUR_CODE.sub("", text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    """`plain`, on one line of at most ``width`` characters."""
    return shorten(" ".join(plain(text.strip()[: width * 20]).split()), width)


def script_text(command: str, env: Mapping[str, object], stdin: str | None) -> str:
    """A script with all that it is given, for a person to review."""
    text = "".join(f"{name}={value}\n" for name, value in env.items()) + f"$ {command}"
    return text if stdin is None else f"{text}\nstdin: {stdin}"


def short_id(session_id: str) -> str:
    return session_id[:8]


def command_line(*words: object) -> str:
    """A ``playcall`` command, quoted for pasting into a shell."""
    return shlex.join([*_program(), *store_flag.words, *map(str, words)])


def _program() -> list[str]:
    """How to start this very program, which may be in a virtual environment that is not active."""
    started = Path(sys.argv[0]).absolute()
    if started.name != "playcall":
        return [sys.executable, "-m", "playcall"]
    found = shutil.which("playcall")
    return ["playcall" if found and started.exists() and started.samefile(found) else str(started)]


def say(text: "str | Text" = "") -> None:
    """Print a result. Text that is not styled goes through `plain`, and is never wrapped."""
    if isinstance(text, str):
        print(plain(text), flush=True)
    else:
        console().print(text, soft_wrap=True)


def note(text: "str | Text" = "") -> None:
    """Print progress as `say` prints results. Work goes on if nobody is reading."""
    if isinstance(text, str):
        STDERR.write(f"{plain(text)}\n")
    else:
        console(stderr=True).print(text, soft_wrap=True)


def print_error(name: str, message: str, *, as_json: bool, **facts: object) -> None:
    """Report an error to the person, and with ``--json`` to the program as well."""
    for line in message.splitlines():
        note(line if line[:1].isspace() else f"error: {line}")
    if as_json:
        with contextlib.suppress(OSError):
            print_json({"error": {"name": name, "message": message}, **facts})


def warn(message: str) -> None:
    note(f"warning: {message}")


class _Warnings(logging.Handler):
    """Prints what the library logs. A live view sets ``show``, or it would paint over them."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.show: Callable[[str], None] = note

    def emit(self, record: logging.LogRecord) -> None:
        self.show(plain(f"warning: {record.getMessage()}"))


WARNINGS = _Warnings()


def print_json(value: object) -> None:
    """Print the one object of ``--json``. It is ASCII, so it is safe on a terminal too."""
    print(json.dumps(value), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence["str | Text"]]) -> None:
    """Print a row a line. Only a terminal cuts the last column short."""
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*(Text(one_line(it, 300)) if isinstance(it, str) else it for it in row))
    screen = console()
    lines = screen.render_lines(table, screen.options.update_width(10_000), pad=False)
    for segments in lines:
        line = Text.assemble(*((it.text, it.style or "") for it in segments))
        line.rstrip()
        if screen.is_terminal:
            line.truncate(screen.width, overflow="ellipsis")
        screen.print(line, soft_wrap=True)


def console(*, stderr: bool = False) -> "Console":
    """A rich console that reads no markup. Put foreign text through `plain` first."""
    from rich.console import Console

    file = STDERR if stderr else sys.stdout
    return Console(file=file, markup=False, emoji=False, highlight=False)


def prepare_streams() -> None:
    """No text may fail to print for the sake of the locale, or of a stream that was closed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115 (never closed)
        elif mode == "w" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


class _BestEffortStderr:
    """Standard error, for as long as it can be written."""

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> object:
        return getattr(sys.stderr, name)


STDERR = cast(TextIO, _BestEffortStderr())
