"""Start a program so that nothing of it outlives the block: scripts, agents and checks alike."""

import contextlib
import functools
import os
import select
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence

import trio

from playcall.ports.errors import TeardownError
from playcall.supervision.confinement import Launch, current_sandbox
from playcall.supervision.process.marks import new_mark, owned_by, owner_mark
from playcall.supervision.process.spawn import spawn
from playcall.supervision.process.teardown import Teardown
from playcall.supervision.process.watchdog import watchdog
from playcall.supervision.shield import is_cancelled

__all__ = ["GRACE", "communicate", "end_leftovers", "open_process", "owned_by", "read_during"]

GRACE = 5.0


@contextlib.asynccontextmanager
@trio.lowlevel.enable_ki_protection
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
    cannot be cancelled; a cancellation that arrives meanwhile is raised after it. Under
    `playcall.supervision.confinement.confined`, the program runs in that sandbox.

    Args:
        env: The complete environment. Only ``PLAYCALL_MARKS`` is added.
        stdin: Give it a pipe to read from, in place of ``/dev/null``.
        merge_stderr: Send its stderr into the stdout pipe.
        whole_tree: End descendants that left its process group even when the block ends well.
            After a cancellation or an error they are always ended.
        grace: The seconds between SIGTERM and SIGKILL.

    Raises:
        SpawnError: It could not be started.
        TeardownError: Its end could not be confirmed. This replaces any other exception.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    mark = new_mark()
    with contextlib.ExitStack() as cleanup:

        @cleanup.push
        def unwatch(kind: object, error: BaseException | None, traceback: object) -> None:
            # What may have survived stays listed, to be ended when the host exits.
            if not isinstance(error, TeardownError):
                watchdog.forget(mark)

        launch = Launch(argv, os.fspath(cwd), env)
        if sandbox := current_sandbox():
            launch = cleanup.enter_context(sandbox.launch(launch))
        process = await spawn(argv[0], launch, mark, stdin, merge_stderr)
        cleanup.callback(lambda: setattr(launch, "exit_status", process.returncode))
        for pipe in (process.stdin, process.stdout, process.stderr):
            if isinstance(pipe, trio.lowlevel.FdStream):
                cleanup.callback(pipe.close)
        teardown = Teardown(argv[0], grace, mark, process.pid, leader=process)

        async def end(*, tree: bool) -> None:
            run = functools.partial(teardown.run, tree=tree, await_reaping=is_cancelled())
            # A program that says goodbye must neither block on a full pipe nor die of a closed one.
            pipes = process.stdout, process.stderr
            with trio.CancelScope(shield=True):
                try:
                    if launch.cut_short and process.poll() is None:
                        await read_during(launch.cut_short, pipes, lambda _: None)
                finally:
                    await read_during(run, pipes, lambda _: None)

        try:
            yield process
        except BaseException:
            await end(tree=True)
            raise
        if not is_cancelled():
            # A search through the machine's processes takes longer than many a program.
            is_over = sandbox and process.returncode is not None and not sandbox.has_orphans()
            await end(tree=whole_tree and not is_over)
        if is_cancelled():  # Perhaps only since that teardown began.
            await end(tree=True)
        elif not whole_tree:
            for pipe in (process.stdout, process.stderr):
                await _discard_later_output(pipe)
    await trio.lowlevel.checkpoint_if_cancelled()


async def _discard_later_output(pipe: trio.abc.ReceiveStream | None) -> None:
    """A server that was left running would die of SIGPIPE as it logs, once the pipe is closed.

    So a ``cat`` takes the pipe over. That outlives us if need be, and ends with its last writer.
    """
    if not isinstance(pipe, trio.lowlevel.FdStream) or pipe.fileno() < 0:
        return
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    if any(events & select.POLLHUP for _, events in poll.poll(0)):
        return
    os.set_blocking(pipe.fileno(), True)
    with trio.CancelScope(shield=True), contextlib.suppress(OSError):
        await trio.run_process(
            ["/bin/sh", "-c", "exec 3<&0; /bin/cat <&3 &"],
            stdin=pipe.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
            check=False,
        )


async def end_leftovers(key: str, *, sparing: Iterable[str] = (), grace: float = GRACE) -> None:
    """End every process that was started under ``owned_by(key)``, here or by a host that died.

    Call it once you hold the session's lock, before a step that was cut short runs again. What
    was also started under one of the keys in ``sparing`` stays.

    Raises:
        TeardownError: Their end could not be confirmed.
    """
    spared = [owner_mark(other) for other in sparing]
    await Teardown(f"what {key} left running", grace, mark=owner_mark(key), spared=spared).run()
    await trio.lowlevel.checkpoint_if_cancelled()


async def communicate(process: trio.Process, stdin: bytes) -> tuple[int, bytes, bytes]:
    """Feed a process that was opened with three pipes, and return its status, stdout and stderr."""
    assert process.stdin
    assert process.stdout
    assert process.stderr
    stdout, stderr = bytearray(), bytearray()

    async def read(pipe: trio.abc.ReceiveStream, into: bytearray) -> None:
        async for chunk in pipe:
            into += chunk

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read, process.stdout, stdout)
        nursery.start_soon(read, process.stderr, stderr)
        with contextlib.suppress(trio.BrokenResourceError):  # Its exit status will say why.
            await process.stdin.send_all(stdin)
        await process.stdin.aclose()
    return await process.wait(), bytes(stdout), bytes(stderr)


async def read_during(
    work: Callable[[], Awaitable[object]],
    pipes: Iterable[trio.abc.ReceiveStream | None],
    take: Callable[[bytes | bytearray], object],
) -> None:
    """Hand ``take`` what comes from the pipes until ``work`` is done. Errors come out bare."""

    async def read(pipe: trio.abc.ReceiveStream) -> None:
        with contextlib.suppress(trio.ClosedResourceError, trio.BusyResourceError):
            async for chunk in pipe:
                take(chunk)

    @trio.lowlevel.enable_ki_protection
    async def finish() -> None:
        await work()
        nursery.cancel_scope.cancel()

    try:
        async with trio.open_nursery() as nursery:
            # In a task of its own, where a KeyboardInterrupt for the main task cannot cut it short.
            nursery.start_soon(finish)
            for pipe in filter(None, pipes):
                nursery.start_soon(read, pipe)
    except BaseExceptionGroup as group:
        error = (group.split(trio.Cancelled)[1] or group).exceptions[0]
        raise error from error.__cause__
