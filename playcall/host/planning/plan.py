"""Everything that a session needs to run, resolved and checked."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from playcall.agents.cost import Rate
from playcall.agents.spec import AgentSpec
from playcall.machine.each import EachState
from playcall.machine.playbook import Playbook
from playcall.ports.values import RoleBinding
from playcall.ports.wire import Json


@attrs.frozen
class Player:
    """An agent as one role uses it. Roles with the same ``id`` share a conversation."""

    id: str
    agent: AgentSpec


@attrs.frozen(kw_only=True)
class Entry:
    """A playbook that is ready to run."""

    playbook: Playbook
    command: str
    roles: Mapping[str, Player] = attrs.Factory(dict)
    options: Mapping[str, Json] = attrs.Factory(dict)
    reference: str | None = None
    """The ``module:name`` that it was imported from."""
    path: Path | None = attrs.field(default=None, eq=False)
    """The file that it was read from."""

    @functools.cached_property
    def bindings(self) -> Mapping[str, RoleBinding]:
        return {
            role: RoleBinding(player.id, player.agent.model or player.agent.adapter)
            for role, player in self.roles.items()
        }

    @functools.cached_property
    def works_side_by_side(self) -> bool:
        """Whether it has branches or items."""
        return any(it.branches or it.kind == "each" for it in self.playbook.states.values())


@attrs.frozen(kw_only=True)
class Plan:
    """What `prepare` makes. It holds no state, so any number of runs can share one."""

    root: str | None = None
    """The id of the playbook to run. A chat has none."""
    entries: Mapping[str, Entry]
    """Each playbook that may run or be called, by id."""
    unavailable: Mapping[str, str] = attrs.Factory(dict)
    """Playbooks that were found but cannot run, and why."""
    captain: AgentSpec | None = None
    cwd: Path
    rates: Mapping[str, Rate] = attrs.Factory(dict)
    functions: Mapping[str, Any] = attrs.field(factory=dict, eq=False, repr=False)
    """Those of its agents and states, by name. A stored session keeps only the names."""

    @property
    def playbook(self) -> Playbook:
        if self.root is None:
            raise ValueError("a chat's plan has no playbook of its own")
        return self.entries[self.root].playbook

    @property
    def needs_directory(self) -> bool:
        """Whether anything of it works on files: a script, an agent's program, or Git."""
        agents = [*self.players.values(), *filter(None, [self.captain])]
        return any(agent.takes("command") for agent in agents) or any(
            entry.playbook.changes or any(state.runs_script for *_, state in entry.playbook.walk())
            for entry in self.entries.values()
        )

    @property
    def fan_outs(self) -> list[EachState]:
        """The `each` states of all its playbooks."""
        states = (it for entry in self.entries.values() for it in entry.playbook.states.values())
        return [it for it in states if isinstance(it, EachState)]

    @property
    def players(self) -> dict[str, AgentSpec]:
        return {it.id: it.agent for entry in self.entries.values() for it in entry.roles.values()}
