"""A SOCKS 5 proxy (RFC 1928), by which a browser outside a sandbox reaches the ports inside it.

A page then keeps the address that the app gave itself, and all the sandboxes can use one port.
"""

import ipaddress
from collections.abc import Awaitable, Callable

import trio

from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.proxy import Proxy, join

Connect = Callable[[Host], Awaitable[trio.SocketStream]]

_NO_LOGIN, _CONNECT = b"\5\0", b"\5\1\0"
_GRANTED, _REFUSED = (bytes([5, code, 0, 1, *bytes(6)]) for code in (0, 5))
_ADDRESS_BYTES = {1: 4, 4: 16}


class Socks(Proxy):
    """Joins each client to what ``connect`` gives, which raises OSError to refuse."""

    def __init__(self, connect: Connect) -> None:
        super().__init__(())
        self._connect = connect

    async def _answer(self, client: trio.SocketStream) -> None:
        _, methods = await _read(client, 2)
        await _read(client, methods)
        await client.send_all(_NO_LOGIN)
        if await _read(client, 3) != _CONNECT:
            return
        (kind,) = await _read(client, 1)
        if kind in _ADDRESS_BYTES:
            name = str(ipaddress.ip_address(await _read(client, _ADDRESS_BYTES[kind])))
        else:
            name = (await _read(client, (await _read(client, 1))[0])).decode()
        port = int.from_bytes(await _read(client, 2))
        try:
            server = await self._connect(Host(name, port))
        except OSError:
            await client.send_all(_REFUSED)
            return
        with server.socket:
            await client.send_all(_GRANTED)
            await join(client, server)


async def _read(stream: trio.SocketStream, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := await stream.receive_some(count - len(data))):
            raise trio.BrokenResourceError
        data += more
    return data
