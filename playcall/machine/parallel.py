"""The state that runs several branches side by side."""

import functools
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs

from playcall.files import Fault
from playcall.machine.states import (
    AgentState,
    CallState,
    FunctionState,
    PassingState,
    PlayerState,
    ScriptState,
    WorkingState,
    changes_of,
)

Branch: TypeAlias = PlayerState | ScriptState | FunctionState | CallState


@attrs.frozen(kw_only=True, slots=False)
class ParallelState(PassingState):
    """Runs its branches side by side, and goes on when all have ended."""

    kind, noun, caption = "parallel", "a parallel state", ""

    parallel: Mapping[str, Branch]

    @functools.cached_property
    def branches(self) -> Mapping[str, WorkingState]:
        return self.parallel

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if not self.parallel:
            yield Fault(("parallel",), "has no branches")
        players: dict[str, str] = {}
        writers: dict[str, str] = {}
        for name, branch in self.parallel.items():
            if isinstance(branch, PlayerState) and players.setdefault(branch.role, name) != name:
                message = f"the branch {players[branch.role]!r} has this role too"
                yield Fault(("parallel", name, "role"), message, "a role does one thing at a time")
            for path, field in branch.writes():
                if writers.setdefault(field, name) != name:
                    message = f"the branch {writers[field]!r} writes {field!r} too"
                    yield Fault(("parallel", name, *path), message, "give each its own field")
        agents = sum(isinstance(it, AgentState) or it.nests for it in self.parallel.values())
        for name, branch in self.parallel.items():
            if changes_of(branch) == "commit" and agents > 1:
                message = "Git cannot tell this branch's commits from another player's"
                yield Fault(("parallel", name, "changes"), message, "give it a state of its own")
