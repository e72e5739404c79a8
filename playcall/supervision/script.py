"""Run a shell command, keeping the tail of its output."""

import contextlib
import functools
import os
from collections.abc import Awaitable, Callable

import trio

from playcall.ports.errors import WorkflowError
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.supervision.confinement import inherited_environment
from playcall.supervision.output import OutputTail, watched_output
from playcall.supervision.process import GRACE, open_process, read_during
from playcall.supervision.shell import shell_argv

MAX_STDOUT = 16 * 1024 * 1024
_PIPE_BYTES = 1024 * 1024


async def run_script(
    request: ScriptRequest,
    *,
    grace: float = GRACE,
    whole_tree: bool = False,
    inherit_env: bool = True,
) -> ScriptResult:
    """Run the command with ``sh -c`` until the shell exits, then end whatever it left behind.

    A command of several lines stops at the first that fails. Death by signal n gives the status
    128+n. A cancellation is raised even if it comes after the shell's exit. ``grace``,
    ``whole_tree`` and the errors are those of ``open_process``. Without ``inherit_env``, the
    request's ``env`` is the whole environment.

    Raises:
        WorkflowError: All of stdout is wanted, and it is over ``MAX_STDOUT`` bytes.
    """
    tail, watched, stdout = OutputTail(), watched_output(), bytearray()

    def keep_tail(chunk: bytes | bytearray) -> None:
        tail.add(chunk)
        if watched:
            watched.add(chunk)

    def keep_all(chunk: bytes | bytearray) -> None:
        keep_tail(chunk)
        stdout.extend(chunk)
        if len(stdout) > MAX_STDOUT:
            raise WorkflowError(f"the script printed over {MAX_STDOUT >> 20} MiB, too much to keep")

    env = request.env | ({"PLAYCALL_STEP_KEY": request.step_key} if request.step_key else {})
    async with open_process(
        await shell_argv(request.command),
        cwd=request.cwd,
        env={**inherited_environment(), **env} if inherit_env else env,
        stdin=request.stdin is not None,
        merge_stderr=not request.whole_stdout,
        whole_tree=whole_tree,
        grace=grace,
    ) as shell:
        work = functools.partial(_wait, shell, request.stdin)
        if request.whole_stdout:
            await _read(lambda: _read(work, shell.stderr, keep_tail), shell.stdout, keep_all)
        else:
            await _read(work, shell.stdout, keep_tail)
    status = await shell.wait()
    whole = stdout.decode(errors="surrogateescape") if request.whole_stdout else None
    return ScriptResult(status if status >= 0 else 128 - status, tail.text, whole)


async def _read(
    work: Callable[[], Awaitable[object]],
    pipe: trio.abc.ReceiveStream | None,
    take: Callable[[bytes | bytearray], object],
) -> None:
    assert isinstance(pipe, trio.lowlevel.FdStream)
    await read_during(work, [pipe], take)
    # A background child may hold the pipe open for ever: take what is in it, and no more.
    with contextlib.suppress(BlockingIOError):
        take(os.read(pipe.fileno(), _PIPE_BYTES))


async def _wait(shell: trio.Process, stdin: str | None) -> None:
    """Feed the shell until it exits. It need not read all, or any."""

    async def feed(pipe: trio.abc.SendStream, text: str) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            await pipe.send_all(text.encode())
            await pipe.aclose()

    if shell.stdin is None or stdin is None:
        await shell.wait()
        return
    async with trio.open_nursery() as nursery:
        nursery.start_soon(feed, shell.stdin, stdin)
        await shell.wait()
        nursery.cancel_scope.cancel()
