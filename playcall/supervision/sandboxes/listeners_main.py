"""A helper that opens listening sockets inside sandboxes, and hands them to playcall.

A process with threads cannot enter a user namespace, and a new Python for each sandbox would cost
more than the sandbox. So this small one stays, and forks for each request.

Its stdin is a socket. A request is ``PID ADDRESS PORT ADDRESS PORT ...``. The answer is ``ok``
with a descriptor for each address, or else the error. The port ``None`` gives an unbound socket.
"""

import ctypes
import os
import socket


def main() -> None:
    channel, libc = socket.socket(fileno=0), ctypes.CDLL(None, use_errno=True)
    while request := channel.recv(2**16):
        if child := os.fork():
            if os.waitpid(child, 0)[1]:
                channel.send(b"the helper that opens them crashed")
            continue
        pid, *words = request.decode().split()
        try:
            for kind in "user", "net":
                if libc.setns(os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY), 0):
                    raise OSError(os.strerror(ctypes.get_errno()))
            listeners = list(map(listen, words[::2], words[1::2]))
            socket.send_fds(channel, [b"ok"], [listener.fileno() for listener in listeners])
        except OSError as error:
            channel.send(str(error).encode())
        os._exit(0)


def listen(address: str, port: str) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    if port == "None":
        return listener
    listener.bind((address.encode(), int(port)))  # As text, it would load a codec in each child.
    listener.listen(socket.SOMAXCONN)
    return listener


if __name__ == "__main__":
    main()
