"""Network namespaces that stand for machines, each linked to the one that this process is in."""

import contextlib
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    number: int
    holder: int
    """A process that keeps the namespace alive while the machine's programs come and go."""

    @property
    def gateway(self) -> str:
        """This process's address, as the machine sees it."""
        return f"10.77.{self.number}.1"

    @property
    def prefix(self) -> list[str]:
        """Runs a command on the machine."""
        return ["nsenter", f"--net=/proc/{self.holder}/ns/net"]

    def link(self) -> None:
        ours = f"link{self.number}"
        _ip(f"link add name {ours} type veth peer name eth0 netns {self.holder}")
        _ip(f"address add {self.gateway}/24 dev {ours}")
        _ip(f"link set dev {ours} up")
        _ip(f"address add 10.77.{self.number}.2/24 dev eth0", self.prefix)
        _ip("link set dev eth0 up", self.prefix)

    def cut_off(self, *, cut: bool, one_way: bool) -> None:
        """With ``one_way`` its packets still arrive, and only the answers are lost."""
        if one_way:
            _ip(f"route {'add' if cut else 'delete'} blackhole 10.77.{self.number}.2/32")
        else:
            _ip(f"link set dev link{self.number} {'down' if cut else 'up'}")


@contextlib.contextmanager
def machine(number: int) -> Iterator[Machine]:
    holding = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as it:
        it.stdout.readline()
        (made := Machine(number, it.pid)).link()
        yield made


def _ip(words: str, prefix: list[str] | None = None) -> None:
    subprocess.run([*(prefix or ()), "ip", *words.split()], check=True)
