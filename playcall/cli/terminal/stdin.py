"""Reading a task, an answer or a message that the command line does not give."""

import io
import sys
from json import detect_encoding
from typing import TYPE_CHECKING

from playcall.cli.terminal import output
from playcall.ports.errors import PlaycallError

if TYPE_CHECKING:
    from playcall.host import Plan


def task_for(plan: "Plan", given: str | None) -> str:
    """Read and check the task of a new run."""
    from playcall.host.planning.task import task_text

    if plan.playbook.input:
        return task_text(plan, boss_text(given, "task"))
    if given:
        output.warn(f"{plan.root} has no `input`, so the text only labels the session")
    return task_text(plan, given or "")


def boss_text(given: str | None, what: str) -> str:
    """Take the Boss's words from the command line, else from a pipe, else from the terminal."""
    if given is None and sys.stdin.isatty():
        from playcall.cli.terminal.editor import ask

        given = ask(what).strip()
    elif given is None:
        given = piped_text().strip()
    if not given.strip():
        raise PlaycallError(f"the {what} is blank; give it as an argument or on stdin")
    return given


def piped_text() -> str:
    from playcall.files.text import MAX_BYTES, too_large

    if len(raw := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise too_large("stdin", MAX_BYTES)
    try:
        return io.TextIOWrapper(io.BytesIO(raw), detect_encoding(raw)).read()
    except UnicodeDecodeError:
        raise PlaycallError("stdin is not UTF-8 text") from None
