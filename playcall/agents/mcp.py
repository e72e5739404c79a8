"""The MCP servers that an agent is given."""

import re
from collections.abc import Mapping

import attrs

from playcall.agents.base import Failure
from playcall.agents.contract import Turn
from playcall.agents.programs.executable import environment
from playcall.agents.spec import AgentSpec, McpServer


def servers_for(spec: AgentSpec, turn: Turn) -> dict[str, McpServer]:
    """The servers of a turn, with each ``${NAME}`` in ``env`` and ``headers`` filled in.

    Raises:
        Failure: Such a variable is not set.
    """
    if not turn.tools:
        return {}

    def variable(reference: re.Match[str]) -> str:
        if (value := environment(spec).get(reference[1])) is None:
            raise Failure(f"the agent's `mcpServers` need {reference[1]}, which is not set")
        return value

    def filled(values: Mapping[str, str]) -> dict[str, str]:
        return {name: re.sub(r"\$\{(\w+)\}", variable, text) for name, text in values.items()}

    return {
        name: attrs.evolve(server, env=filled(server.env), headers=filled(server.headers))
        for name, server in spec.mcp_servers.items()
    }
