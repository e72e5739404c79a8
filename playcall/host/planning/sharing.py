"""Git can bear out a step's commits only if no sibling works in the same directory meanwhile."""

from playcall.files import Fault
from playcall.machine.each import EachState
from playcall.machine.playbook import Playbook
from playcall.machine.states import AgentState, changes_of


def shares_directory(playbook: Playbook, state_id: str) -> bool:
    """Whether a step of this state or branch has other agents at work beside it, where it is."""
    if isinstance(state := playbook.states.get(state_id), EachState):
        return state.concurrency != 1 and not state.worktree
    group = next((it.branches for it in playbook.states.values() if state_id in it.branches), {})
    return sum(isinstance(it, AgentState) or it.nests for it in group.values()) > 1


def sharing_fault(called: Playbook) -> Fault | None:
    """What is wrong with running a playbook in a directory that it shares, if anything."""
    for _, _, state in called.walk():
        has_worktrees = isinstance(state, EachState) and state.worktree
        if changes_of(state.work) == "commit" and not has_worktrees:
            return Fault(
                (),
                f"{called.id} commits, and Git cannot tell its commits from those made beside it",
                "run it under `each` with `worktree: true`, or one at a time",
            )
    return None
