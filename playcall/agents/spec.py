"""The description of an agent, as a config file or a command line gives it."""

import math
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

import attrs

from playcall.agents.patterns import mistake_in
from playcall.files import Fault, ValidationError, did_you_mean
from playcall.ports.wire import camel_case

Grant: TypeAlias = Literal["allow", "ask", "deny"]


@attrs.frozen
class _AdapterKeys:
    keys: tuple[str, ...]
    needs: str | None = None
    efforts: tuple[str, ...] = ("minimal", "low", "medium", "high", "xhigh", "max")


_PROGRAM = ("command", "env", "pass_env", "clear_env", "idle_timeout")
_CODER = _AdapterKeys((*_PROGRAM, "permissions", "mcp_servers"))

ADAPTERS: Mapping[str, _AdapterKeys] = {
    "claude": attrs.evolve(_CODER, efforts=(*_CODER.efforts, "ultracode")),
    "codex": attrs.evolve(_CODER, efforts=("none", *_CODER.efforts, "ultra")),
    "gemini": _CODER,
    "kimi": attrs.evolve(_CODER, efforts=("off", "on")),
    "opencode": attrs.evolve(_CODER, efforts=("none", *_CODER.efforts)),
    "acp": attrs.evolve(_CODER, needs="command"),
    "openai": _AdapterKeys(
        ("base_url", "api_key_env", "idle_timeout"), "model", ("none", *_CODER.efforts)
    ),
    "command": _AdapterKeys(_PROGRAM, needs="command"),
    "scripted": _AdapterKeys(("replies",), needs="replies"),
    "function": _AdapterKeys(("function",), needs="function"),
}
_EVERYWHERE = ("adapter", "model", "effort", "instruction", "max_concurrent")


class AgentSpecError(ValidationError):
    """An agent is described wrongly. The path of each fault is a key of its block."""


@attrs.frozen(kw_only=True)
class Permissions:
    """What an agent may do unasked. With nothing set, it may edit and commit where it works."""

    mode: Literal["auto", "bypass"] = "auto"
    file_write: Grant | None = None
    shell_execute: Grant | None = None
    network_access: Grant | None = None
    writable_paths: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    """Patterns such as ``bash:pytest *`` or ``mcp__github__*``. They outrank the keys above."""
    deny: tuple[str, ...] = ()
    """Patterns that outrank all else."""


@attrs.frozen(kw_only=True)
class McpServer:
    """A program that speaks MCP on its stdin and stdout, or the ``url`` of a server over HTTP."""

    type: Literal["stdio", "http"] | None = None
    """Never needed. Other tools' config files have it."""
    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = attrs.field(factory=dict, hash=False, repr=False)
    url: str | None = None
    headers: Mapping[str, str] = attrs.field(factory=dict, hash=False, repr=False)


@attrs.frozen
class AgentSpec:
    """An agent block.

    Raises:
        AgentSpecError: The adapter or effort is unknown, or a key does not fit the adapter.
    """

    adapter: str
    model: str | None = None
    effort: str | None = None
    instruction: str | None = None
    permissions: Permissions = Permissions()
    command: str | tuple[str, ...] = ()
    """The program and its first arguments. A string is split into words as a shell would."""
    env: Mapping[str, str] = attrs.field(factory=dict, hash=False, repr=False)
    pass_env: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """The names of our variables that it gets in a sandbox too, or with ``clear_env``."""
    clear_env: bool = False
    """Give the program only ``env``, the search path and the locale."""
    replies: tuple[str, ...] = ()
    base_url: str | None = None
    api_key_env: str | None = None
    idle_timeout: float = 1800.0
    mcp_servers: Mapping[str, McpServer] = attrs.field(factory=dict, hash=False)
    max_concurrent: int | None = attrs.field(default=None, kw_only=True)
    """The most calls that it takes at once, from all the runs of one process."""
    function: str | None = attrs.field(default=None, kw_only=True)
    """``module:name``, or a plain name for a function that the host hands over."""

    def __attrs_post_init__(self) -> None:
        if self.adapter not in ADAPTERS:
            raise AgentSpecError([_unknown("adapter", self.adapter, ADAPTERS)])
        bad_values = (Fault((key,), message) for key, message in self._bad_values())
        if faults := (*self._misfits(), *bad_values, *self._bad_patterns(), *self._bad_servers()):
            raise AgentSpecError(faults)

    def __str__(self) -> str:
        """The short form that ``parse_agent`` reads."""
        model = f":{name}" if (name := self.function or self.model) else ""
        return self.adapter + model + (f"@{self.effort}" if self.effort else "")

    @property
    def argv(self) -> list[str]:
        return shlex.split(self.command) if isinstance(self.command, str) else list(self.command)

    @property
    def endpoint(self) -> str:
        """Where ``openai`` sends its requests."""
        return self.base_url or "https://api.openai.com/v1"

    @property
    def key_variable(self) -> str | None:
        """Where ``openai`` finds its key. OpenAI's own is not sent to another server unasked."""
        return self.api_key_env or (None if self.base_url else "OPENAI_API_KEY")

    def takes(self, key: str) -> bool:
        """Whether its adapter has this setting. Those that start a program have ``command``."""
        return key in ADAPTERS[self.adapter].keys

    def _misfits(self) -> Iterator[Fault]:
        adapter = ADAPTERS[self.adapter]
        for field in attrs.fields(AgentSpec):
            key, value = camel_case(field.name), getattr(self, field.name)
            if field.name == adapter.needs and not value:
                yield Fault((), f"the {self.adapter} adapter needs `{key}`")
            elif value and value != field.default and field.name not in _EVERYWHERE + adapter.keys:
                takers = ", ".join(name for name, it in ADAPTERS.items() if field.name in it.keys)
                yield Fault((key,), f"is not for the {self.adapter} adapter", f"it is for {takers}")
        if self.effort is not None and self.effort not in adapter.efforts:
            yield _unknown("effort", self.effort, adapter.efforts)

    def _bad_values(self) -> Iterator[tuple[str, str]]:
        if self.model is not None and not self.model.strip():
            yield "model", "is blank; leave it out for the provider's default"
        if not 0 < self.idle_timeout <= math.inf:
            yield "idleTimeout", "must be a number of seconds above 0"
        if self.max_concurrent is not None and self.max_concurrent < 1:
            yield "maxConcurrent", "must be 1 or more; leave it out for no limit"
        try:
            if self.command and not "".join(self.argv[:1]).strip():
                yield "command", "names no program"
            if any(map(_overflows, self.argv)):
                yield "command", "has a word of over 128 KB, which no program can be given"
        except ValueError as error:
            yield "command", f"cannot be split into words: {error}"
        if any(not name or "=" in name or "\0" in name + text for name, text in self.env.items()):
            yield "env", "has an empty name, a name with `=`, or a NUL character"
        if any(_overflows(f"{name}={text}") for name, text in self.env.items()):
            yield "env", "has a value of over 128 KB, which no program can be given; name a file"
        if self.base_url is not None and not is_web_address(self.base_url):
            yield "baseUrl", "must be an address such as http://localhost:11434/v1"
        if not all(map(str.isidentifier, self.pass_env)):
            yield "passEnv", "lists the names of environment variables, not their values"
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            yield "apiKeyEnv", "is the name of an environment variable, not the key"
        granted = self.permissions
        limits = {granted.file_write, granted.shell_execute, granted.network_access}
        if granted.mode == "bypass" and (granted.deny or limits & {"ask", "deny"}):
            yield "permissions", "`mode: bypass` allows everything, so nothing can be ask or deny"

    def _bad_patterns(self) -> Iterator[Fault]:
        for key, given in ("allow", self.permissions.allow), ("deny", self.permissions.deny):
            for index, pattern in enumerate(given):
                path, tool = ("permissions", key, index), pattern.partition(":")[0]
                if mistake := mistake_in(pattern):
                    yield Fault(path, f"{pattern!r} can match nothing", mistake)
                elif (self.adapter, key) == ("codex", "deny") and tool in ("read", "fetch"):
                    fix = "it reads and fetches with commands, so deny those, or `networkAccess`"
                    yield Fault(path, f"Codex cannot be held to {pattern!r}", fix)

    def _bad_servers(self) -> Iterator[Fault]:
        for name, server in self.mcp_servers.items():
            path = ("mcpServers", name)
            if not re.fullmatch(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*", name):
                yield Fault(path, "name it with letters, digits, `-` and single `_` only")
            if server.url is None:
                fits = server.command and not server.headers and server.type != "http"
            else:
                fits = not (server.command or server.args or server.env or server.type == "stdio")
            if not fits:
                yield Fault(path, "needs `command` (with `args`, `env`) or `url` (with `headers`)")
            elif server.url is not None and not is_web_address(server.url):
                yield Fault((*path, "url"), "must be an address such as http://localhost:8000/mcp")


def parse_agent(text: str) -> AgentSpec:
    """Read ``adapter[:model][@effort]``. A model may hold ``:``, and ``@`` before a version.

    Raises:
        AgentSpecError: The text does not describe a whole agent.
    """
    rest, at, effort = text.strip().rpartition("@")
    is_effort = bool(at) and (effort.isalpha() or not effort)
    adapter, colon, model = (rest if is_effort else text.strip()).partition(":")
    if adapter == "function":
        return AgentSpec(adapter, function=model or None)
    return AgentSpec(adapter, model if colon else None, effort if is_effort else None)


def _unknown(key: str, value: str, known: Collection[str]) -> Fault:
    return Fault((key,), f"{value!r} is unknown", did_you_mean(value, known))


def _overflows(word: str) -> bool:
    """Linux limits each argument and each variable of a new process."""
    return len(word.encode(errors="replace")) >= 128 * 1024


def is_web_address(text: str) -> bool:
    try:
        address = urlsplit(text)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        return False
