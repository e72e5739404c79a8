"""Listening sockets of ours on the loopback interface of a sandbox."""

import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import trio

from playcall.supervision.sandboxes.backend import SandboxError

_PROGRAM = Path(__file__).with_name("listeners_main.py")


class Listeners:
    """Starts its helper when first needed, and again if that was killed. `close` ends it."""

    def __init__(self) -> None:
        self._lock = trio.Lock()
        self._helper: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def open(
        self, pid: int, addresses: Sequence[tuple[str, int | None]]
    ) -> list[socket.socket]:
        """Listen at these addresses in the network of a process, or raise SandboxError.

        With no port, the socket is left unbound, to connect to that address.
        """
        request = " ".join([str(pid), *(f"{address} {port}" for address, port in addresses)])
        async with self._lock:
            channel = self._channel()
            try:
                channel.send(request.encode())
                await trio.lowlevel.wait_readable(channel)
                answer, descriptors, _, _ = socket.recv_fds(channel, 4096, len(addresses))
            except BaseException:
                self.close()  # Or the next caller would get this one's answer.
                raise
        listeners = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        if len(listeners) < len(addresses):
            for listener in listeners:
                listener.close()
            cause = "too many open files" if answer == b"ok" else answer.decode()
            raise SandboxError(f"the sandbox's ports cannot be opened: {cause}")
        return listeners

    def close(self) -> None:
        if self._helper:
            (process, channel), self._helper = self._helper, None
            channel.close()
            process.kill()
            process.wait()

    def _channel(self) -> socket.socket:
        if self._helper is None or self._helper[0].poll() is not None:
            self.close()
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                theirs.setblocking(True)  # The program may have set a default timeout.
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", _PROGRAM],
                    cwd="/",
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._helper = process, ours
        return self._helper[1]
