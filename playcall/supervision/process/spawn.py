"""Start a marked, watched session leader, or say in plain words why it cannot be started."""

import contextlib
import errno
import os
import subprocess
from collections.abc import Mapping, Sequence

import trio

from playcall.ports.errors import SpawnError, UnpassableValue
from playcall.supervision.confinement import Launch
from playcall.supervision.process.marks import marked
from playcall.supervision.process.watchdog import watchdog


async def spawn(
    name: str, launch: Launch, mark: str, stdin: bool, merge_stderr: bool
) -> trio.Process:
    argv, cwd, env = launch.argv, launch.cwd, launch.env
    try:
        watchdog.watch(mark)
        process = await trio.lowlevel.open_process(
            argv,
            cwd=cwd,
            env=marked(env, mark),
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
            start_new_session=True,
            pass_fds=launch.pass_fds,
        )
    except (OSError, ValueError) as error:
        unpassable = not isinstance(error, OSError) or error.errno == errno.E2BIG
        kind = UnpassableValue if unpassable else SpawnError
        raise kind(f"cannot start {name}: {_why_not(error, argv, cwd, env)}") from error
    with contextlib.suppress(OSError):  # The mark is on the watchdog's list in any case.
        watchdog.watch(mark, process.pid)
    return process


def _why_not(error: Exception, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> str:
    texts = {f"the environment variable {name}": f"{name}={value}" for name, value in env.items()}
    texts |= {f"argument {index}": text for index, text in enumerate(argv)}
    if not isinstance(error, OSError):
        for name in env:
            if "=" in name:
                return f"the name of the environment variable {name!r} holds a '='"
        for label, text in {**texts, "the working directory": cwd}.items():
            if "\0" in text:
                return f"{label} holds a NUL character"
            if isinstance(error, UnicodeEncodeError) and error.object in text:
                return f"{label} is not valid Unicode"
        return str(error)
    if error.errno == errno.E2BIG:
        size, label = max((len(os.fsencode(text)), label) for label, text in texts.items())
        return f"{label} is too long for the system to pass ({size:,} bytes)"
    if error.errno == errno.EMFILE:
        return "too many open files; raise the limit with `ulimit -n`, or run less at once"
    if error.filename is not None and os.fspath(error.filename) == cwd:
        return f"cannot enter the working directory {cwd} ({error.strerror})"
    if error.errno == errno.ENOENT:
        where = "" if os.sep in argv[0] else " on PATH"
        return f"the program (or the interpreter in its #! line) was not found{where}"
    return error.strerror or str(error)
