"""What a child frame knows of the item or the parallel branch that it works for."""

from pathlib import Path

import attrs

from playcall.host.planning.sharing import shares_directory, sharing_fault
from playcall.host.running.agent_calls import AgentCaller
from playcall.machine.playbook import Playbook
from playcall.ports.current import CallInfo
from playcall.ports.errors import WorkflowError


@attrs.frozen
class SideCall:
    """It is stored, to restore the child with."""

    key: str
    visit: int | None = None
    """Set for an item."""
    cwd: str | None = None
    """Set if it is not the caller's."""
    shared: bool = False
    """Whether its siblings work in the same directory."""

    def shared_under(self, caller: AgentCaller) -> bool:
        """Whether others work in its directory: its own siblings, or those of its caller."""
        return self.shared or (self.cwd is None and caller.shared)


def side_call_of(call: CallInfo, playbook: Playbook, cwd: Path) -> SideCall | None:
    """Describe a call that a playbook in ``cwd`` makes, unless it is on the main line."""
    if call.key is None or call.state_id is None or call.key in playbook.states:
        return None
    return SideCall(
        call.key,
        call.item.visit if call.item else None,
        None if Path(call.cwd) == cwd else call.cwd,
        shares_directory(playbook, call.state_id),
    )


def admit_call(
    agents: AgentCaller, path: tuple[str, ...], target: str, side: SideCall | None
) -> None:
    """Refuse a call of ``target`` that the last playbook of ``path`` may not make."""
    plan = agents.context.plan
    if target in path:
        raise WorkflowError(f"{target} is already running: {' -> '.join(path)}")
    if target not in plan.entries:
        reason = plan.unavailable.get(target, f"choose from {', '.join(plan.entries)}")
        raise WorkflowError(f"the playbook {target!r} is not enabled: {reason}")
    shared = side.shared_under(agents) if side else agents.shared
    if shared and (fault := sharing_fault(plan.entries[target].playbook)):
        raise WorkflowError(str(fault))
