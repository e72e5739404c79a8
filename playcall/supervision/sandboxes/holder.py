"""The start and the end of a holder: the bubblewrap that owns a sandbox's namespaces.

Most of its start does not depend on the workspace's files, so that can be done in advance. Before
it mounts the workspace it waits at its *gate*, a socket that it reads to the end.
"""

import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from subprocess import PIPE

import attrs
import trio

from playcall.ports.errors import TeardownError
from playcall.supervision.sandboxes.backend import SandboxError

_END_SECONDS = 30.0
_MAX_UNMOUNTS = 16


class Unmounter:
    """Lets go of mount namespaces in the background.

    Whoever is the last to leave one waits while its overlay syncs the whole disk. If that were the
    holder, we would have to wait as long to learn that the sandbox's programs are dead.
    """

    def __init__(self) -> None:
        self._places = trio.Semaphore(_MAX_UNMOUNTS)

    async def release(self, namespace: int) -> None:
        """Close this descriptor soon, even in a task that is cancelled."""
        with trio.CancelScope(shield=True):
            await self._places.acquire()
        trio.lowlevel.spawn_system_task(self._close, namespace)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for _ in range(_MAX_UNMOUNTS):
                await self._places.acquire()

    async def _close(self, namespace: int) -> None:
        try:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(os.close, namespace)
        except RuntimeError:  # No thread can be started. An error here would end all of Trio.
            os.close(namespace)
        self._places.release()


@attrs.define
class Holder:
    process: trio.Process
    _gate: socket.socket
    _unmounter: Unmounter
    _namespace: int | None = None
    pid: int = 0
    """Of ``cat``, once known. It is safe to use while ``process``, its parent, has not ended."""

    async def mount_workspace(self) -> None:
        assert self.process.stdout
        assert self.process.stderr
        self._gate.shutdown(socket.SHUT_WR)  # Closing would not do, if a fork of ours has it too.
        if not (greeting := await self.process.stdout.receive_some()):
            said = b"".join([chunk async for chunk in self.process.stderr]).decode(errors="replace")
            raise SandboxError(f"the sandbox cannot be started: {said.strip()}")
        self.pid = int(greeting.split()[0])
        self._namespace = os.open(f"/proc/{self.pid}/ns/mnt", os.O_RDONLY)

    @trio.lowlevel.enable_ki_protection
    async def aclose(self) -> None:
        """End the sandbox, unless that was tried already."""
        if self._gate.fileno() < 0:
            return
        with self._gate:
            self._gate.shutdown(socket.SHUT_WR)
        process = self.process
        # The end of its input would do, unless a fork of ours still holds the pipe open.
        if self.pid and process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        with trio.move_on_after(_END_SECONDS, shield=True):
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                await pipe.aclose()
            await process.wait()  # Process 1 is the last of its namespace to go.
        if self._namespace is not None:
            await self._unmounter.release(self._namespace)
        if process.returncode is None:
            raise TeardownError(f"could not confirm the end of the sandbox of {process.pid}")


@contextlib.asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_holder(
    bwrap: str, options: Callable[[int], list[str]], unmounter: Unmounter
) -> AsyncIterator[Holder]:
    """``options`` is given the descriptor of the holder's end of the gate."""
    gate, theirs = socket.socketpair()
    with gate, theirs:
        theirs.setblocking(True)  # The program may have set a default timeout.
        try:
            process = await trio.lowlevel.open_process(
                [bwrap, *options(theirs.fileno())],
                cwd="/",
                env={"PATH": os.defpath},
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
                pass_fds=[theirs.fileno()],
            )
        except OSError as error:
            raise SandboxError(f"cannot start {bwrap}: {error.strerror}") from error
        theirs.close()
        async with contextlib.aclosing(Holder(process, gate, unmounter)) as holder:
            yield holder
