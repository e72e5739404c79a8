"""Follows one agent call as it runs: passes on what it reports, and stops it at the cap."""

import trio

from playcall.agents.contract import Item, Usage
from playcall.host.errors import SpendCapReached
from playcall.host.observer import AgentCall
from playcall.host.records import Records
from playcall.host.running.actions import ActionLog
from playcall.host.running.declined import DeclinedRequests
from playcall.host.running.meter import Meter
from playcall.host.settings import Settings

ANSWER_GRACE = 5.0
"""Seconds that a call past the cap still gets, if it may only be handing over its answer."""

_SAVE_USAGE_EVERY = 5.0
_TOOL_KINDS = ("tool_call", "command", "file_change")


class CallMonitor:
    """Its methods are the callbacks of a ``Turn``. Run the agent inside ``scope``.

    The scope is cancelled once the call reports usage that leaves the session over its cap. But
    agents report usage just before they answer too, and that answer is paid for. So after its
    first report, or one that follows a message, a call is only kept from doing anything more.
    """

    def __init__(
        self,
        call: AgentCall,
        meter: Meter,
        records: Records,
        settings: Settings,
        declined: DeclinedRequests,
        actions: ActionLog,
    ) -> None:
        self.scope = trio.CancelScope()
        self.usage = Usage(model=call.agent.model)
        self.resume_token: str | None = None
        self.limit: SpendCapReached | None = None
        """Why the call has to stop, once it has to."""
        self._call = call
        self._meter = meter
        self._records = records
        self._settings = settings
        self._declined = declined
        self._actions = actions
        self._saved_at = 0.0
        self._under_way = False
        self._just_spoke = False

    async def save(self) -> None:
        """Make the call known to the store, so that a crash cannot pass it off as free."""
        self._saved_at = trio.current_time()
        if self._records.store is not None:
            self._meter.note(self._call, self.usage, "unfinished")
            await self._records.flush()

    def on_resume_token(self, token: str) -> None:
        self.resume_token = token

    async def on_item(self, item: Item) -> None:
        self._declined.note(self._call, item)
        if self._actions.note(item) and item.lifecycle == "started":
            await self._records.flush()  # It may be the last thing that this process sees.
        await self._settings.observer.item(self._call, item)
        if item.kind == "message":
            goes_on, self._just_spoke = self._just_spoke, True
        elif goes_on := item.kind in _TOOL_KINDS:
            self._under_way, self._just_spoke = True, False
        if goes_on and self.limit:
            self.scope.cancel()

    async def on_usage(self, usage: Usage) -> None:
        self.usage = usage
        self.limit = self._meter.running(self._call, usage) or self.limit
        if trio.current_time() - self._saved_at >= _SAVE_USAGE_EVERY:
            await self.save()
        await self._settings.observer.usage(self._call, usage)
        if self.limit:
            grace = ANSWER_GRACE if self._just_spoke or not self._under_way else 0
            self.scope.deadline = min(self.scope.deadline, trio.current_time() + grace)
        self._under_way = True
