"""Bells and desktop notices, sent as the terminal's own escape codes."""

import contextlib
import os
import sys

from playcall.cli.terminal.output import one_line
from playcall.host.planning.config import Notice


def notify(how: Notice, message: str) -> None:
    """Do nothing unless stderr is a terminal. One that lacks the code ignores it."""
    if how == "off" or not sys.stderr.isatty():
        return
    with contextlib.suppress(OSError):
        sys.stderr.write("\a" if how == "bell" else _desktop_code(one_line(message)))
        sys.stderr.flush()


def _desktop_code(message: str) -> str:
    # OSC 9 is iTerm2's, and kitty, WezTerm and Ghostty read it too.
    code = f"\x1b]9;playcall: {message}\a"
    return f"\x1bPtmux;\x1b{code}\x1b\\" if "TMUX" in os.environ else code
