"""Runs in a container, and carries the connections made to its loopback over stdin and stdout.

Its arguments are ``ADDRESS PORT ...``. A frame is a connection's number, the index of the port
that it came to, and a length, then that many bytes. A connection's first frame outwards is empty;
after that, an empty frame is the end of one direction. Connection 0 says that all ports are open.
"""

import contextlib
import itertools
import os
import queue
import socket
import struct
import sys
import threading

HEADER = struct.Struct("!IHI")

_numbers = itertools.count(1)
_sending = threading.Lock()
_replies: dict[int, queue.SimpleQueue[bytes]] = {}


def main() -> None:
    for index, (address, port) in enumerate(zip(sys.argv[1::2], sys.argv[2::2], strict=True)):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, int(port)), family=family)
        threading.Thread(target=accept, args=(listener, index)).start()
    send(0, 0, b"")
    while len(header := sys.stdin.buffer.read(HEADER.size)) == HEADER.size:
        number, _, size = HEADER.unpack(header)
        _replies[number].put(sys.stdin.buffer.read(size))


def send(number: int, index: int, data: bytes) -> None:
    with _sending:
        sys.stdout.buffer.write(HEADER.pack(number, index, len(data)) + data)
        sys.stdout.buffer.flush()


def accept(listener: socket.socket, index: int) -> None:
    while True:
        with contextlib.suppress(OSError):
            threading.Thread(target=carry, args=(listener.accept()[0], index)).start()


def carry(client: socket.socket, index: int) -> None:
    # With a queue for each, a client that does not read holds up no other.
    replies = _replies[number := next(_numbers)] = queue.SimpleQueue()
    (answering := threading.Thread(target=answer, args=(client, replies))).start()
    send(number, index, b"")
    with contextlib.suppress(OSError):
        while data := client.recv(2**16):
            send(number, index, data)
    send(number, index, b"")
    answering.join()
    client.close()
    del _replies[number]


def answer(client: socket.socket, replies: queue.SimpleQueue[bytes]) -> None:
    while data := replies.get():
        with contextlib.suppress(OSError):
            client.sendall(data)
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(0)  # Its threads would wait for ever.
