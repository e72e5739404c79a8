"""The entries of a network allow-list."""

import contextlib
import ipaddress
import re
from typing import Self
from urllib.parse import urlsplit

import attrs

_WEB_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:]+:[0-9a-f.]+")


@attrs.frozen
class Host:
    """A name, an address or ``*.domain``. Without a port, it stands for ports 80 and 443."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``host``, ``host:port`` or a URL, or raise ValueError."""
        name = port = None
        with contextlib.suppress(ValueError):
            url = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
            name, port = url.hostname, url.port or _WEB_PORTS.get(url.scheme)
        if not (name and _NAME.fullmatch(name := name.removesuffix("."))):
            raise ValueError(f"{text!r} is not a host, such as example.org or *.example.com:8443")
        if (host := cls(name, port)).is_loopback and not port:
            raise ValueError(f"{text!r} needs a port, as in localhost:11434")
        return host

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port in (None, *_WEB_PORTS.values()) else f"{name}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.name).is_loopback
        return self.name == "localhost"

    def covers(self, other: "Host") -> bool:
        below = self.name.startswith("*.") and other.name.endswith(self.name[1:])
        ports = (self.port,) if self.port else _WEB_PORTS.values()
        return (below or self.name == other.name) and other.port in ports
