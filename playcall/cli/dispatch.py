"""From the words of a command line to its exit code, with errors put in words."""

import itertools
import logging
import os
import signal
import sys
from pathlib import Path

from cyclopts import CycloptsError, UnknownCommandError, UnknownOptionError, UnusedCliTokensError

from playcall.cli import store_flag
from playcall.cli.app import build_app, unknown_command
from playcall.cli.terminal import output
from playcall.ports.errors import PlaycallError


def run_command(words: list[str]) -> int:
    output.prepare_streams()
    logging.getLogger("playcall").addHandler(output.WARNINGS)
    try:
        return _dispatch(words)
    except (BrokenPipeError, SystemExit) as error:
        # Rich turns a closed pipe into an exit of its own.
        if not any(isinstance(it, BrokenPipeError) for it in (error, error.__context__)):
            raise
        return 128 + signal.SIGPIPE
    finally:
        _drop_what_cannot_be_written()


def _dispatch(words: list[str]) -> int:
    try:
        line = store_flag.take(words)
        code: int = build_app(line[:1])(line)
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
    name = type(error).__name__
    if isinstance(error, CycloptsError):
        unknown = error.unused_tokens if isinstance(error, UnknownCommandError) else None
        fault = unknown_command(unknown[0]) if unknown else str(error)
        if isinstance(error, UnknownOptionError) and " " in error.token.value:
            fault = "Put -- before text that begins with a hyphen."
        elif isinstance(error, UnusedCliTokensError):
            extra = " ".join(error.unused_tokens or ())
            fault = f"Too many arguments: {extra}. Put quotes around text of several words."
        help_command = " ".join(["playcall", *(error.command_chain or ()), "--help"])
        name, message = "UsageError", f"{fault} See `{help_command}`."
    elif isinstance(error, FileNotFoundError) and _cwd_is_deleted():
        message = "the current directory has been deleted; `cd` to another"
    elif isinstance(error, OSError) and error.strerror:
        message = ": ".join(filter(None, [error.filename and str(error.filename), error.strerror]))
    else:
        message = str(error)
    output.print_error(name, message, as_json=as_json, **_faults(error))


def _cwd_is_deleted() -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False


def _faults(error: Exception) -> dict[str, object]:
    from playcall.files import ValidationError

    if not isinstance(error, ValidationError):
        return {}
    keys = ("file", "line", "path", "message", "hint")
    return {"faults": [{key: getattr(fault, key) for key in keys} for fault in error.faults]}


def _drop_what_cannot_be_written() -> None:
    """Python flushes once more as it exits, and would complain and change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
