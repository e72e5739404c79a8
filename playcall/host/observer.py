"""What a person or a harness can see of a run."""

from typing import Literal, TypeAlias

import attrs

from playcall.agents.contract import Item, Reply, Usage
from playcall.agents.cost import Spend
from playcall.agents.spec import AgentSpec
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject

CallKind: TypeAlias = Literal["player", "captain", "judge", "chat"]
"""``captain`` is a playbook's Captain state; ``chat`` is the Captain talking to the Boss."""


@attrs.frozen(kw_only=True)
class AgentCall:
    """One prompt to one agent. ``number`` is unique in the session."""

    number: int
    kind: CallKind
    player_id: str
    agent: AgentSpec = attrs.field(hash=False)
    prompt: str = attrs.field(repr=False)
    identity: Identity | None = None
    """The playbook session that calls. A ``chat`` call has none."""
    state_id: str | None = None
    role: str | None = None
    call_id: str | None = None
    """Its id in the trace of ``identity``. Tries after a rate limit share one."""
    item: int | None = None
    """The index of its item, if ``state_id`` is an `each` state."""
    address: tuple[str, ...] = ()
    """The items and called branches that it is inside, outermost first: ``("port[3]",)``."""
    resumed: bool = False
    """Whether it goes on with an earlier conversation."""


class Observer:
    """Override what you want to see. Each method is awaited, so a slow one slows the run.

    Calls overlap in a parallel state. Text from agents and scripts comes raw and unredacted.
    """

    async def status(self, message: str, data: JsonObject | None) -> None:
        """One line of progress, from any playbook of the stack or from the host."""

    async def notice(self, message: str, data: JsonObject | None) -> None:
        """A status that no call or transition shows, such as a wait for a rate limit."""
        await self.status(message, data)

    async def telemetry(self, topic: str, payload: JsonObject) -> None:
        """An event of any playbook of the stack. The trace has the topic ``playbook.trace``."""

    async def call_started(self, call: AgentCall) -> None:
        """An agent is about to get a prompt."""

    async def item(self, call: AgentCall, item: Item) -> None:
        """Something that the agent did. Each grant or denial is an item of kind ``approval``."""

    async def usage(self, call: AgentCall, usage: Usage) -> None:
        """The call's running total."""

    async def call_finished(self, call: AgentCall, reply: Reply, spend: Spend) -> None:
        """The call is over. This comes after an abort too, so it must not block for long."""

    async def script_started(self, request: ScriptRequest) -> None:
        """A script is about to run."""

    async def script_finished(self, request: ScriptRequest, result: ScriptResult) -> None:
        """A script exited. ``result.output`` is the tail of what it printed."""


class CallObserver(Observer):
    """Follows calls, scripts and the host's own notices, and may not get a playbook's statuses.

    Its methods never wait, so they need no shield and no time limit.
    """
