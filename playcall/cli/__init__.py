"""The ``playcall`` command.

A command is a plain function that returns its exit code, and `app` lists them. It prints through
`output`, and raises ``PlaycallError`` when nothing could run.
"""

import contextlib
import itertools
import os
import signal
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from playcall.cli import output
from playcall.cli.app import build_app
from playcall.ports.errors import PlaycallError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    output.prepare_streams()
    try:
        return _dispatch(words)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    finally:
        _drop_what_cannot_be_written()


def _dispatch(words: list[str]) -> int:
    try:
        code: int = build_app()(words)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except Exception as raised:
        error = _sole(raised)
        if not isinstance(error, CycloptsError | PlaycallError | OSError):
            raise
        _explain(error, as_json="--json" in itertools.takewhile("--".__ne__, words))
        return output.REFUSED
    return code


def _sole(error: BaseException) -> BaseException:
    """A nursery wraps even a single error in a group."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _explain(error: Exception, *, as_json: bool) -> None:
    name, message = type(error).__name__, str(error)
    if isinstance(error, CycloptsError):
        help_command = output.command_line(*(error.command_chain or ()), "--help")
        name, message = "UsageError", f"{message} See `{help_command}`."
    elif isinstance(error, OSError) and error.strerror:
        message = ": ".join(filter(None, [error.filename and str(error.filename), error.strerror]))
    output.complain(message)
    if as_json:
        with contextlib.suppress(OSError):
            output.print_json({"error": {"name": name, "message": message}})


def _drop_what_cannot_be_written() -> None:
    """Python flushes once more as it exits, and would complain and change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
