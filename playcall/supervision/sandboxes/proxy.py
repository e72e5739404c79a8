"""A sandbox's only way out: an HTTP proxy for its allowed hosts, and ports of our loopback.

It runs in this process, where no program of the sandbox can reach or kill it.
"""

import contextlib
import socket
import urllib.request
from base64 import b64encode
from collections.abc import Collection, Iterable
from urllib.parse import unquote, urlsplit

import h11
import trio

from playcall.supervision.sandboxes.hosts import Host

MAX_CONNECTIONS = 256
"""For one sandbox at a time. More wait, so that it cannot use up our file descriptors."""
MAX_REFUSED = 20

_FAULTS = (OSError, ValueError, trio.BrokenResourceError, h11.ProtocolError)
_REPLACED_HEADERS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")
_RETRY_SECONDS = 0.1

PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
NO_PROXY_VARIABLES = ("no_proxy", "NO_PROXY")


def proxy_variables(port: int) -> dict[str, str]:
    """What leads a sandbox's programs to a proxy on their own loopback."""
    url, direct = f"http://127.0.0.1:{port}", "localhost,127.0.0.1,::1"
    named = dict.fromkeys(PROXY_VARIABLES, url) | dict.fromkeys(NO_PROXY_VARIABLES, direct)
    return named | {"NODE_USE_ENV_PROXY": "1"}


def forwarded(hosts: Iterable[Host]) -> dict[tuple[str, int], Host]:
    """The hosts on our loopback, by the address at which a sandbox is to find each on its own."""
    return {
        ("127.0.0.1" if host.name == "localhost" else host.name, host.port): host
        for host in hosts
        if host.is_loopback and host.port
    }


class Proxy:
    def __init__(self, allowed: Collection[Host]) -> None:
        self.refused: list[str] = []
        self._allowed = allowed
        self._slots = trio.Semaphore(MAX_CONNECTIONS)

    async def serve(self, listening: socket.socket, forward_to: Host | None = None) -> None:
        """Answer as a proxy or, given a host, join each connection to it. Runs until cancelled."""
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        async with listener, trio.open_nursery() as nursery:
            while True:
                await self._slots.acquire()
                try:
                    nursery.start_soon(self._handle, await listener.accept(), forward_to)
                except OSError:  # No descriptor is free just now.
                    self._slots.release()
                    await trio.sleep(_RETRY_SECONDS)

    async def take(self, client: trio.SocketStream, forward_to: Host | None) -> None:
        """As `serve`, for a connection that was accepted elsewhere. With no room, it is closed."""
        with client.socket, contextlib.suppress(trio.WouldBlock):
            self._slots.acquire_nowait()
            await self._handle(client, forward_to)

    async def _handle(self, client: trio.SocketStream, forward_to: Host | None) -> None:
        with client.socket, contextlib.suppress(*_FAULTS):
            await (_forward(forward_to, client) if forward_to else self._answer(client))
        self._slots.release()

    async def _answer(self, client: trio.SocketStream) -> None:
        reader = h11.Connection(h11.SERVER)
        if not isinstance(request := await _next_event(reader, client), h11.Request):
            return
        host = Host.parse(request.target.decode())
        if any(allowed.covers(host) for allowed in self._allowed):
            await _pass_on(request, reader.trailing_data[0], client, host)
            return
        if str(host) not in self.refused and len(self.refused) < MAX_REFUSED:
            self.refused.append(str(host))
        await _refuse(client, 403, f"The sandbox does not allow {host}")


async def _pass_on(
    request: h11.Request, read_ahead: bytes, client: trio.SocketStream, host: Host
) -> None:
    tunnel = request.method == b"CONNECT"
    try:
        server = await connect(host, "https" if tunnel else "http")
    except _FAULTS:
        await _refuse(client, 502, f"The sandbox's proxy cannot reach {host}")
        return
    with server.socket:
        if tunnel:
            await client.send_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            await server.send_all(_for_the_server(request))
        await server.send_all(read_ahead)
        await join(client, server)


def _for_the_server(request: h11.Request) -> bytes:
    url = urlsplit(request.target)
    target = (url.path or b"/") + (b"?" + url.query if url.query else b"")
    headers = [header for header in request.headers if header[0] not in _REPLACED_HEADERS]
    # Closed after this request, since the client's next one may be for another host.
    headers += [(b"host", url.netloc.rpartition(b"@")[2]), (b"connection", b"close")]
    head = h11.Request(method=request.method, target=target, headers=headers)
    return h11.Connection(h11.CLIENT).send(head)


async def _refuse(client: trio.SocketStream, status: int, reason: str) -> None:
    # Of a refused tunnel, most clients show only the status line.
    head = f"HTTP/1.1 {status} {reason}\r\nConnection: close\r\nContent-Length: {len(reason)}"
    await client.send_all(f"{head}\r\n\r\n{reason}".encode())


async def connect(host: Host, scheme: str = "http") -> trio.SocketStream:
    """Connect to a host, through the user's own proxy if the environment names one."""
    upstream = urllib.request.getproxies().get(scheme)
    if not upstream or host.is_loopback or urllib.request.proxy_bypass(host.name):
        return await trio.open_tcp_stream(host.name, host.port or 0)
    url = urlsplit(upstream if "://" in upstream else f"//{upstream}")
    target = f"[{host.name}]:{host.port}" if ":" in host.name else f"{host.name}:{host.port}"
    headers = [("host", target)]
    if login := unquote(url.netloc.rpartition("@")[0]):
        headers.append(("proxy-authorization", f"Basic {b64encode(login.encode()).decode()}"))
    stream = await trio.open_tcp_stream(url.hostname or "", url.port or 80)
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(stream.socket)
        talk = h11.Connection(h11.CLIENT)
        request = h11.Request(method="CONNECT", target=target, headers=headers)
        await stream.send_all(talk.send(request) + talk.send(h11.EndOfMessage()))
        await _next_event(talk, stream)
        if talk.their_state is not h11.SWITCHED_PROTOCOL:
            raise OSError(f"the user's proxy refuses {target}")
        on_failure.pop_all()
    return stream


async def _next_event(talk: h11.Connection, stream: trio.SocketStream) -> object:
    while (event := talk.next_event()) is h11.NEED_DATA:
        talk.receive_data(await stream.receive_some())
    return event


async def _forward(host: Host, client: trio.SocketStream) -> None:
    server = await connect(host)
    with server.socket:
        await join(client, server)


async def join(client: trio.SocketStream, server: trio.SocketStream) -> None:
    async def pump(source: trio.SocketStream, sink: trio.SocketStream) -> None:
        try:
            async for chunk in source:
                await sink.send_all(chunk)
            await sink.send_eof()
        except trio.BrokenResourceError:
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, client, server)
        nursery.start_soon(pump, server, client)
