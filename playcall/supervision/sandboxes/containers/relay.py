"""A container's way to its proxy: a second, small container, whose network it shares.

The engine may be in a virtual machine, or run as another user, so we can neither enter a
container's network nor share a socket with it. And a task's image may have no program that could
carry connections out. Every engine does pass on stdin and stdout.
"""

import contextlib
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import trio

from playcall.supervision import clock
from playcall.supervision.sandboxes.containers import relay_main
from playcall.supervision.sandboxes.containers.engine import START_SECONDS, Engine, Running
from playcall.supervision.sandboxes.containers.relay_main import HEADER
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.proxy import Proxy

IMAGE = "python:3.13-slim"

_PROGRAM = Path(relay_main.__file__).read_text("utf-8")
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


@contextlib.asynccontextmanager
async def open_relay(
    engine: Engine,
    options: list[str],
    ports: Mapping[tuple[str, int], Host | None],
    proxy: Proxy,
    log: Path,
    nursery: trio.Nursery,
) -> AsyncIterator[Running]:
    """Yield a container that listens at ``ports``, or raise SandboxError.

    Args:
        options: Of ``run``, with the image last.
        ports: For each, the host that it leads to, or ``None`` for the proxy.
    """
    words = ["--entrypoint=python3", "--cap-drop=ALL", "--cap-add=NET_BIND_SERVICE", *options]
    words += ["-I", "-S", "-c", _PROGRAM, *(str(word) for port in ports for word in port)]
    async with engine.start(words, log, pipe_output=True) as running:
        relay, greeting = _Relay(running, list(ports.values()), proxy), None
        with clock.move_on_after(START_SECONDS):
            greeting = await relay.receive()
        if greeting is None:
            raise running.failure()
        nursery.start_soon(relay.serve)
        try:
            yield running
        finally:
            relay.scope.cancel()


class _Relay:
    def __init__(self, running: Running, targets: list[Host | None], proxy: Proxy) -> None:
        assert running.client.stdin
        assert running.client.stdout
        self._input, self._output = running.client.stdin, running.client.stdout
        self._targets, self._proxy = targets, proxy
        self._sending = trio.StrictFIFOLock()
        self._open: dict[int, trio.SocketStream] = {}
        self.scope = trio.CancelScope()

    async def receive(self) -> tuple[int, int, bytes] | None:
        if len(header := await self._read(HEADER.size)) < HEADER.size:
            return None
        number, index, size = HEADER.unpack(header)
        return number, index, await self._read(size)

    async def serve(self) -> None:
        with self.scope:
            async with trio.open_nursery() as nursery:
                while frame := await self.receive():
                    number, index, data = frame
                    if number not in self._open:
                        ours, theirs = map(trio.SocketStream, trio.socket.socketpair())
                        self._open[number] = ours
                        nursery.start_soon(self._proxy.take, theirs, self._targets[index])
                        nursery.start_soon(self._send_back, number, ours)
                        continue
                    stream = self._open[number] if data else self._open.pop(number)
                    with contextlib.suppress(*_GONE):
                        await (stream.send_all(data) if data else stream.send_eof())
                nursery.cancel_scope.cancel()

    async def _send_back(self, number: int, stream: trio.SocketStream) -> None:
        with stream.socket, contextlib.suppress(*_GONE):
            async for data in stream:
                await self._send(number, data)
        with contextlib.suppress(*_GONE):
            await self._send(number, b"")

    async def _send(self, number: int, data: bytes | bytearray) -> None:
        async with self._sending:
            await self._input.send_all(HEADER.pack(number, 0, len(data)) + data)

    async def _read(self, size: int) -> bytes:
        data = b""
        with contextlib.suppress(*_GONE):
            while len(data) < size and (more := await self._output.receive_some(size - len(data))):
                data += more
        return data
