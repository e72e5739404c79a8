"""An agent in a sandbox: it has its own login, in a home that no other program there can see."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from playcall.agents.contract import Agent, Reply, Turn
from playcall.agents.programs.executable import environment, program
from playcall.agents.programs.logins import find_login
from playcall.agents.spec import AgentSpec, Permissions
from playcall.supervision.confinement import Sandbox, confined
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.tools import tool_paths, tool_settings

# These say where the login is to be found outside. Inside, it is in the usual place.
_PLACES = re.compile(r"TMPDIR|CLAUDE_CONFIG_DIR|((CODEX|GEMINI_CLI|XDG_[A-Z]+)_)?HOME")
_SELF_CONTAINED = ("claude", "codex", "gemini", "opencode")
"""Each is one file, or a package of npm's that needs only Node.js."""


class ConfinedAgent:
    """An agent in a sandbox, where all is allowed unless its permissions or the turn limit it."""

    def __init__(
        self, spec: AgentSpec, sandbox: Sandbox, adapter: Callable[[AgentSpec], Agent]
    ) -> None:
        self._spec, self._sandbox, self._adapter = spec, sandbox, adapter
        self._agents: dict[AgentSpec, Agent] = {}
        self.conversational = adapter(spec).conversational

    async def run(self, turn: Turn) -> Reply:
        with logged_in(self._spec, self._sandbox) as spec:
            if spec.takes("permissions") and not turn.ask_always:
                permissions = _unasked(spec.permissions, turn, self._sandbox)
                spec = attrs.evolve(spec, permissions=permissions)
            agent = self._agents.setdefault(spec, self._adapter(spec))
            # The sandbox hides these already, and an agent's own cannot cover what is not there.
            return await agent.run(attrs.evolve(turn, hidden=()))


def _unasked(given: Permissions, turn: Turn, sandbox: Sandbox) -> Permissions:
    if given == Permissions() and not turn.read_only:
        return Permissions(mode="bypass")
    if given.file_write in ("ask", "deny"):  # A command could do the writing.
        return given
    if sandbox.has_open_network and given.network_access in ("ask", "deny"):  # Or the fetching.
        return given
    shell, network = given.shell_execute or "allow", given.network_access or "allow"
    return attrs.evolve(given, shell_execute=shell, network_access=network)


@contextlib.contextmanager
def logged_in(spec: AgentSpec, sandbox: Sandbox) -> Iterator[AgentSpec]:
    """Give the block's programs the agent's home, and yield the agent as it is to run there.

    Raises:
        SpawnError: Its login cannot be read.
    """
    # A search runs on the model's host, so the sandbox's network would not stop it.
    may_search = sandbox.has_open_network or spec.permissions.network_access == "allow"
    with confined(None):
        login = find_login(spec, environment(spec), may_search=may_search)
    env = {name: value for name, value in login.env.items() if not _PLACES.fullmatch(name)}
    # The home keeps the conversations, which a later turn resumes.
    with confined(sandbox.with_home(repr((spec.adapter, spec.env, may_search)), login.files)):
        yield attrs.evolve(spec, env=env, clear_env=False)


def model_hosts(spec: AgentSpec) -> set[Host]:
    """The hosts that a sandbox must let the agent reach: its model's, and its MCP servers'.

    Raises:
        SpawnError: Its login cannot be read.
        ValueError: The address of its model is not one.
    """
    servers = (server.url for server in spec.mcp_servers.values() if server.url)
    return set(map(Host.parse, (*find_login(spec, environment(spec)).hosts, *servers)))


def program_paths(spec: AgentSpec) -> set[Path]:
    """What a sandbox must let the agent read: its tools, and the files that its commands name."""
    files = named_files(spec)
    return tool_paths(tool_settings(environment(spec)), files) | files


def named_files(spec: AgentSpec) -> set[Path]:
    """The files that the commands of an agent and of its MCP servers name by their full path."""
    words = program(spec)
    for server in spec.mcp_servers.values():
        words += [server.command or "", *server.args]
    return {Path(it) for it in words if it.startswith("/") and os.path.isfile(it)}  # noqa: PTH113 (Path raises for a long word)


def lendable_programs(spec: AgentSpec) -> dict[str, Path]:
    """What a container that lacks a known agent can run of this machine's, by its first word."""
    if sys.platform != "linux" or spec.adapter not in _SELF_CONTAINED:
        return {}
    search = environment(spec).get("PATH")
    found = {name: shutil.which(name, path=search) for name in (program(spec)[0], "node")}
    return {name: Path(path).resolve() for name, path in found.items() if path}
