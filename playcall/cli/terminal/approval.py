"""Putting an agent's permission request to the person at the terminal."""

import os
import sys
import termios

import trio

from playcall._wording import visible
from playcall.agents.contract import ApprovalRequest, Decision
from playcall.cli.terminal.output import note, one_line
from playcall.cli.terminal.screen import Screen

_VERBS = {"bash": "run", "write": "write", "read": "read", "fetch": "fetch"}


def in_foreground() -> bool:
    """Whether this is a terminal's foreground job. One in the background would be stopped."""
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:
        return False


async def ask_permission(screen: Screen, who: str, request: ApprovalRequest) -> Decision:
    """Show the whole request, with nothing cut or hidden. Only an explicit yes accepts."""
    verb = _VERBS.get(request.tool) or f"use {one_line(request.tool)}"
    lines = visible(request.subject).splitlines()
    # The start of a long request may have scrolled out of sight.
    what = f"all {len(lines)} lines" if len(lines) > 1 else "it"
    with screen.paused():
        screen.show(("? ", "bold yellow"), (f"{who} asks to {verb}", "bold"))
        for line in lines:
            screen.show("    ", (line, "yellow"))
        try:
            answer = await _read_line(f"  Allow {what}? [y/N, or a: always for this session] ")
        except (OSError, termios.error):
            return Decision("decline", "the terminal could not be read")
    if answer.strip().lower() in (b"y", b"yes"):
        return Decision("accept", "the Boss allowed it")
    if answer.strip().lower() in (b"a", b"always"):
        return Decision("accept", "the Boss allowed it for this session", always=True)
    return Decision("decline", "the Boss declined it")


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
