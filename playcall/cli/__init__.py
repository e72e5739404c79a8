"""The ``playcall`` command.

A command is a plain function that returns its exit code, and `app` lists them. It prints through
`output`, and raises ``PlaycallError`` when nothing could run.
"""

import sys
from collections.abc import Sequence

__all__ = ["main"]

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    try:
        # Importing is most of a command's start, and Ctrl-C may fall into it.
        from playcall.cli.dispatch import run_command

        return run_command(list(sys.argv[1:] if arguments is None else arguments))
    except BaseException as error:
        if _is_interrupt(error):
            return _INTERRUPTED
        raise


def _is_interrupt(error: BaseException | None) -> bool:
    """A nursery wraps the interrupt in a group, and a class that is being made in an error."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_interrupt, error.exceptions))
    return isinstance(error, KeyboardInterrupt) or bool(error and _is_interrupt(error.__cause__))
