"""A store's URL: what it says to libpq and to playcall, and a name for it that holds no secret."""

import contextlib
import itertools
import re
from typing import Any, Self
from urllib.parse import quote, unquote

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from playcall.ports.errors import StoreError

_SCHEMA = "playcall"
_SECONDS = {"lease": 30.0, "patience": 60.0}
_SHORTEST, _LONGEST = 2, 3600
_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE"
_URL = re.compile(r"[^:]*://([^@/]*@)?([^@?]*)(?:\?([^@]*))?")


@attrs.frozen
class Address:
    url: str = attrs.field(repr=False)
    parameters: dict[str, Any] = attrs.field(repr=False)
    """For libpq."""
    schema: str
    lease: float
    """Seconds for which an owner that is not heard from keeps its sessions."""
    patience: float
    """Seconds for which a call waits for the server."""

    @classmethod
    def parse(cls, url: str) -> Self:
        """No error quotes the URL, since a mistyped one may have its password anywhere."""
        if not (parts := _URL.fullmatch(url := url.strip())):
            raise StoreError(
                "cannot tell where the store URL's user and password end: "
                "inside them, write @ as %40 and / as %2F"
            )
        login, place, query = parts.groups("")
        options = dict(pair.partition("=")[::2] for pair in query.split("&") if pair)
        schema = unquote(options.pop("schema", _SCHEMA))
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
            raise StoreError("the store URL's schema must be up to 63 of a-z, 0-9 and _")
        lease, patience = (_seconds(name, options.pop(name, it)) for name, it in _SECONDS.items())
        rest = "&".join(map("=".join, options.items()))
        with contextlib.suppress(psycopg.Error, ValueError):
            parameters = conninfo_to_dict(f"postgresql://{login}{place}?{rest}")
            if re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
                return cls(url, parameters, schema, lease, max(patience, lease))
        raise StoreError(
            f"the store URL must have the form {_FORM}, with % written as %25, and each NAME must "
            "be lease, patience, schema or a parameter of libpq"
        )

    def __str__(self) -> str:
        hosts, ports, name = (self.parameters.get(key, "") for key in ("host", "port", "dbname"))
        places = ",".join(
            f"{f'[{host}]' if ':' in host else quote(host, safe='')}:{port or 5432}"
            for host, port in zip(hosts.split(","), itertools.cycle(ports.split(",")))
        )
        schema = "" if self.schema == _SCHEMA else f"?schema={self.schema}"
        return f"postgresql://{places}/{quote(name, safe='')}{schema}"


def _seconds(name: str, value: str | float) -> float:
    with contextlib.suppress(ValueError):
        if _SHORTEST <= float(value) <= _LONGEST:
            return float(value)
    raise StoreError(f"the store URL's {name} must be {_SHORTEST} to {_LONGEST} (seconds)")
