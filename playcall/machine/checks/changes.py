"""Where `changes` and `commits` make sense."""

from collections.abc import Iterator

from playcall.files import Fault
from playcall.machine.states import (
    AgentState,
    BaseState,
    CaptainState,
    ParallelState,
    PlayerState,
    WorkingState,
)


def check_changes(state: BaseState) -> Iterator[Fault]:
    commits = isinstance(state, AgentState) and state.changes == "commit"
    if isinstance(state, WorkingState) and not commits:
        for guard, outcome in state.outcomes.items():
            if outcome.changes is not None:
                message = "only makes an exception to the state's `changes: commit`"
                yield Fault(("outcomes", guard, "changes"), message, "put it on an agent's state")
    if isinstance(state, AgentState) and state.commits is not None and not commits:
        yield Fault(("commits",), "needs `changes: commit`")
    if isinstance(state, CaptainState) and commits and not state.tools:
        yield Fault(("changes",), "the Captain cannot commit with `tools: false`")
    if isinstance(state, ParallelState):
        players = {name: it for name, it in state.parallel.items() if isinstance(it, PlayerState)}
        for name, branch in players.items():
            if branch.changes == "commit" and len(players) > 1:
                message = "Git cannot tell this branch's commits from another player's"
                yield Fault(("parallel", name, "changes"), message, "give it a state of its own")
