"""Start a program so that nothing of it outlives the block: scripts, agents and checks alike."""

import contextlib
import errno
import math
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence

import trio

from playcall.ports.errors import SpawnError
from playcall.supervision.marks import marked, new_mark, owned_by, owner_mark
from playcall.supervision.teardown import Teardown
from playcall.supervision.watchdog import watchdog

__all__ = ["GRACE", "end_leftovers", "open_process", "owned_by"]

GRACE = 5.0


@contextlib.asynccontextmanager
async def open_process(
    argv: Sequence[str],
    *,
    cwd: str | os.PathLike[str],
    env: Mapping[str, str],
    stdin: bool = False,
    merge_stderr: bool = False,
    whole_tree: bool = False,
    grace: float = GRACE,
) -> AsyncIterator[trio.Process]:
    """Run a program as the leader of a new session, and end all of it when the block is left.

    Read its pipes inside the block: on the way out they are drained and closed. The teardown
    cannot be cancelled; a cancellation that arrives meanwhile is raised after it.

    Args:
        env: The complete environment. Only ``PLAYCALL_MARKS`` is added.
        stdin: Give it a pipe to read from, in place of ``/dev/null``.
        merge_stderr: Send its stderr into the stdout pipe.
        whole_tree: End descendants that left its process group even when the block ends well.
            After a cancellation or an error they are always ended.
        grace: The seconds between SIGTERM and SIGKILL, and again to wait for the end.

    Raises:
        SpawnError: It could not be started.
        TeardownError: Its end could not be confirmed. This replaces any other exception.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    mark = new_mark()
    try:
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
            )
        except (OSError, ValueError) as error:
            cause = _why_not(error, argv, os.fspath(cwd), env)
            raise SpawnError(f"cannot start {argv[0]}: {cause}") from error
        teardown = Teardown(
            argv[0], grace, process.pid, mark if whole_tree else None, leader=process
        )
        try:
            try:
                with contextlib.suppress(OSError):  # The mark is on its list in any case.
                    watchdog.watch(mark, process.pid)
                yield process
            except BaseException:
                teardown.mark, teardown.await_reaping = mark, _cancelled()
                await _end(process, teardown)
                raise
            if not _cancelled():
                await _end(process, teardown)
            if _cancelled():
                teardown.mark, teardown.await_reaping = mark, True
                await _end(process, teardown)
        finally:
            for pipe in (process.stdin, process.stdout, process.stderr):
                if isinstance(pipe, trio.lowlevel.FdStream):
                    pipe.close()
    finally:
        watchdog.forget(mark)
    await trio.lowlevel.checkpoint_if_cancelled()


async def end_leftovers(key: str, *, grace: float = GRACE) -> None:
    """End every process that was started under ``owned_by(key)``, here or by a host that died.

    Call it once you hold the session's lock, before a step that was cut short runs again.

    Raises:
        TeardownError: Their end could not be confirmed.
    """
    if error := await Teardown(f"what {key} left running", grace, mark=owner_mark(key)).run():
        raise error
    await trio.lowlevel.checkpoint_if_cancelled()


def _cancelled() -> bool:
    return trio.current_effective_deadline() == -math.inf


async def _end(process: trio.Process, teardown: Teardown) -> None:
    with trio.CancelScope(shield=True):
        async with trio.open_nursery() as nursery:
            # A program that says goodbye must neither block on a full pipe nor die of a closed one.
            for pipe in filter(None, (process.stdout, process.stderr)):
                nursery.start_soon(_discard, pipe)
            error = await teardown.run()
            nursery.cancel_scope.cancel()
    if error:
        raise error


async def _discard(pipe: trio.abc.ReceiveStream) -> None:
    with contextlib.suppress(trio.ClosedResourceError, trio.BusyResourceError):
        async for _ in pipe:
            pass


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
