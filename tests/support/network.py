"""Confines this process, and all that it starts, to the loopback interface."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def confine():
    """Enter a network namespace if the machine allows one. Call this before any thread starts."""
    if sys.platform != "linux":
        return False
    if [name for _, name in socket.if_nameindex()] == ["lo"] and _loopback_works():
        return True
    # Some kernels grant the namespace and then refuse to bring loopback up, with no way back.
    if subprocess.run([sys.executable, "-I", __file__], capture_output=True).returncode:
        return False
    enter_namespace()
    return True


def _loopback_works():
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
    except OSError:
        return False
    return True


def enter_namespace():
    """Move to a new network namespace that has only loopback, or raise OSError."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET):
        user, group = os.getuid(), os.getgid()
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


if __name__ == "__main__":
    enter_namespace()
