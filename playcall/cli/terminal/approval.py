"""Putting an agent's permission request, or a question, to the person at the terminal."""

import os
import sys
import termios
from collections.abc import Iterator, Sequence

import trio

from playcall._wording import visible
from playcall.agents.contract import ApprovalRequest, Decision
from playcall.cli.terminal.output import command_line, note, one_line
from playcall.cli.terminal.screen import Screen
from playcall.host import PendingApproval
from playcall.host.remote import ALLOWED, ALWAYS, DECLINED

_VERBS = {"bash": "run", "write": "write", "read": "read", "fetch": "fetch"}


def in_foreground() -> bool:
    """Whether this is a terminal's foreground job. One in the background would be stopped."""
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:
        return False


async def ask_permission(screen: Screen, who: str, request: ApprovalRequest) -> Decision:
    """Show the whole request, with nothing cut or hidden. Only an explicit yes accepts."""
    lines = visible(request.subject).splitlines()
    # The start of a long request may have scrolled out of sight.
    what = f"all {len(lines)} lines" if len(lines) > 1 else "it"
    with screen.paused():
        screen.show(("? ", "bold yellow"), (f"{who} asks to {_verb(request.tool)}", "bold"))
        for line in lines:
            screen.show("    ", (line, "yellow"))
        try:
            answer = await _read_line(f"  Allow {what}? [y/N, or a: always for this session] ")
        except (OSError, termios.error):
            return Decision("decline", "the terminal could not be read")
    if answer.strip().lower() in (b"y", b"yes"):
        return ALLOWED
    return ALWAYS if answer.strip().lower() in (b"a", b"always") else DECLINED


def asker(request: PendingApproval) -> str:
    return one_line(f"{request.player_id} in {request.item or request.state_id}")


def how_to_answer(session_id: str, request: PendingApproval) -> Iterator[str]:
    """The whole request, and the command that answers it."""
    yield f"? {asker(request)} asks to {_verb(request.tool)}"
    yield from (f"  │ {line}" for line in visible(request.subject).splitlines())
    yield "Allow it with this, or add --deny:"
    yield f"  {command_line('approve', session_id, request.id)}"


async def read_answer(choices: Sequence[str]) -> str | None:
    """Read a line that is not blank. Ctrl-D gives ``None``."""
    prompt = f"Answer ({' | '.join(map(one_line, choices))}): " if len(choices) > 1 else "Answer: "
    try:
        while line := await _read_line(prompt):
            if text := line.decode(errors="replace").strip():
                return text
    except (OSError, termios.error):
        pass
    return None


def _verb(tool: str) -> str:
    return _VERBS.get(tool) or f"use {one_line(tool)}"


async def _read_line(prompt: str) -> bytes:
    # Not stdin, which may have been the pipe that brought the task.
    terminal = os.open(os.ttyname(sys.stderr.fileno()), os.O_RDWR | os.O_NOCTTY)
    line = b""
    try:
        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed earlier is no answer to this.
        os.write(terminal, prompt.encode())
        await trio.lowlevel.wait_readable(terminal)
        line = os.read(terminal, 4096)
    finally:
        os.close(terminal)
        if not line.endswith(b"\n"):
            note()
    return line
