"""Ports that are costly to reach, as those on another thread are."""

from collections.abc import Callable
from typing import Any, TypeAlias

from playcall.machine.playbook import Playbook
from playcall.machine.position import Position
from playcall.machine.states import AgentState
from playcall.ports.ports import Ports

Emission: TypeAlias = tuple[str | None, Any]
"""A topic and its payload, or ``None`` or ``NOTICE`` and a status with its data."""
OnFailure: TypeAlias = Callable[[BaseException], None]


class BufferedPorts(Ports):
    """Takes emissions in batches. Each drain calls `keep`, and then `flush` or `defer`."""

    def keep(self, batch: list[Emission]) -> None:
        raise NotImplementedError

    async def flush(self, on_failure: OnFailure) -> None:
        """Deliver all that is kept, one at a time, and wait for that."""
        raise NotImplementedError

    def defer(self, on_failure: OnFailure, may_go_on: Callable[[], bool], timed: bool) -> None:
        """Have the next call of an agent deliver it first.

        The agent is not called if a sink fails, or stops the boundary: any thread can ask
        ``may_go_on``. If the call is ``timed``, its clock stands still during the delivery.
        """
        raise NotImplementedError

    async def catch_up(self) -> None:
        """Do what a call of an agent would do first. This is for ports that pass events on."""
        raise NotImplementedError


def next_agent(playbook: Playbook, position: Position) -> AgentState | None:
    """The state at work, if the session will wait for nothing but a checkpoint before its port.

    Branches and items wait for each other, ``changes`` for Git, and a restart for its time.
    """
    if position.phase != "busy" or position.forked or position.step.not_before is not None:
        return None
    state = playbook.working[position.at]
    return state if isinstance(state, AgentState) and not state.changes else None
