"""A session's agents. Every call to one goes through here, to be watched, priced and limited."""

import contextlib
from collections.abc import AsyncIterator, Callable

import attrs
import trio

from playcall.agents.contract import Agent, ApprovalRequest, Decision, Item, Reply, Turn, Usage
from playcall.host.brake import Brake
from playcall.host.casting import NO_CAPTAIN_FIX
from playcall.host.config import CAPTAIN
from playcall.host.errors import RateLimited
from playcall.host.ledger import Ledger
from playcall.host.meter import Meter
from playcall.host.observer import AgentCall, CallKind
from playcall.host.plan import Plan, Player
from playcall.host.records import Records
from playcall.host.settings import Settings
from playcall.ports.errors import PortError
from playcall.ports.values import Identity
from playcall.supervision.lane import Lane
from playcall.supervision.timeouts import timeout_paused

MAX_RATE_LIMIT_WAITS = 20
_SAVE_USAGE_EVERY = 5.0
_FAREWELL_GRACE = 5.0


@attrs.frozen
class Purpose:
    """Why an agent is called, and from where."""

    kind: CallKind
    identity: Identity | None = None
    state_id: str | None = None
    role: str | None = None
    call_id: str | None = None


class Crew:
    def __init__(self, plan: Plan, records: Records, settings: Settings) -> None:
        self.plan = plan
        self.records = records
        self.settings = settings
        self.observer = settings.observer
        self.ledger = Ledger(records)
        self.meter = Meter(plan, records, settings.max_usd)
        self.brake = Brake()
        self.on_spend: Callable[[], None] | None = None
        self._agents: dict[tuple[str, str | None, str | None], Agent] = {}
        self._captain_lane = Lane()

    @property
    def captain(self) -> Player:
        if self.plan.captain is None:
            raise PortError(f"this step needs a Captain after all; {NO_CAPTAIN_FIX}")
        return Player(CAPTAIN, self.plan.captain)

    def agent(self, player: Player) -> Agent:
        key = player.id, player.agent.model, player.agent.effort
        if key not in self._agents:
            self._agents[key] = self.settings.make_agent(player.agent)
        return self._agents[key]

    async def ask_captain(
        self, purpose: Purpose, prompt: str, *, tools: bool = False, resume: str | None = None
    ) -> Reply:
        """Call the Captain, who takes one call at a time, in a new conversation by default."""
        captain = self.captain
        async with self._captains_turn():
            if self.agent(captain).conversational:
                return await self.ask(captain, purpose, prompt, tools=tools, resume=resume)
            # Such a token brings back no conversation; it is how canned replies keep their place.
            token = self.ledger.token(captain)
            reply = await self.ask(captain, purpose, prompt, tools=tools, resume=token)
            self.ledger.keep(captain, reply.resume_token or token)
            return reply

    async def ask(
        self, player: Player, purpose: Purpose, prompt: str, *, tools: bool, resume: str | None
    ) -> Reply:
        """Call an agent. At the cap, or at a rate limit that is not worth the wait, abort."""
        waited = 0.0
        for waits_left in range(MAX_RATE_LIMIT_WAITS, -1, -1):
            if limit := self.brake.limit or self.meter.objection():
                await self.brake.stop_for(limit)
            self.meter.numbered += 1
            call = AgentCall(
                number=self.meter.numbered,
                kind=purpose.kind,
                player_id=player.id,
                agent=player.agent,
                prompt=prompt,
                identity=purpose.identity,
                state_id=purpose.state_id,
                role=purpose.role,
                call_id=purpose.call_id,
            )
            reply = await self._make(call, self.agent(player), tools, resume)
            if reply.cause != "rate_limit":
                return reply
            if purpose.kind == "player" and reply.resume_token:
                # The limit may have struck in mid-task, and the conversation knows how far it got.
                self.ledger.keep(player, resume := reply.resume_token)
            if reply.retry_after is None or not waits_left:
                break
            waited += (wait := max(reply.retry_after, 1.0))
            if waited > self.settings.max_wait:
                break
            message = f"{player.id} hit a rate limit; waiting {_duration(wait)} for it to reset."
            await self.observer.status(message, {"playerId": player.id, "retryAfter": wait})
            with timeout_paused():
                await trio.sleep(wait)
        when = f"in {_duration(reply.retry_after)}" if reply.retry_after else "later"
        limited = f"{player.id} hit a rate or usage limit ({reply.error}); resume {when}"
        return await self.brake.stop_for(RateLimited(limited))

    async def _make(self, call: AgentCall, agent: Agent, tools: bool, resume: str | None) -> Reply:
        watch = _Watch(self, call)
        turn = Turn(
            prompt=call.prompt,
            cwd=self.plan.cwd,
            resume=resume,
            tools=tools,
            on_item=watch.item,
            on_usage=watch.used,
            approve=watch.approve if tools and self.settings.approve else None,
            ask_always=tools and self.settings.ask_always,
        )
        reply = None
        self.brake.hold(call.number)
        try:
            await watch.save()
            await self.observer.call_started(call)
            reply = await agent.run(turn)
            return reply
        finally:
            try:
                await self._finish(call, reply or Reply("aborted", usage=watch.usage))
            finally:
                self.brake.release(call.number)

    async def _finish(self, call: AgentCall, reply: Reply) -> None:
        spend = self.meter.note(call, reply.usage, reply.status)
        if self.on_spend:
            self.on_spend()
        with trio.move_on_after(_FAREWELL_GRACE, shield=True):
            await self.observer.call_finished(call, reply, spend)
            if reply.status == "ok" and spend.unpriced_calls and self.meter.cap is not None:
                warning = f"The cost of this call to {call.player_id} is unknown, despite the cap."
                await self.observer.status(warning, None)

    @contextlib.asynccontextmanager
    async def _captains_turn(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as held:
            with timeout_paused():  # Whoever is ahead may be waiting out a rate limit.
                await held.enter_async_context(self._captain_lane)
            yield


class _Watch:
    """Passes on what one call reports as it runs."""

    def __init__(self, crew: Crew, call: AgentCall) -> None:
        self._crew = crew
        self._call = call
        self._saved_at = 0.0
        self.usage = Usage(model=call.agent.model)

    async def save(self) -> None:
        """Make the call known to the store, so that a crash cannot pass it off as free."""
        self._saved_at = trio.current_time()
        if self._crew.records.store is not None:
            self._crew.meter.note(self._call, self.usage, "unfinished")
            await self._crew.records.flush()

    async def item(self, item: Item) -> None:
        await self._crew.observer.item(self._call, item)

    async def used(self, usage: Usage) -> None:
        self.usage = usage
        if trio.current_time() - self._saved_at >= _SAVE_USAGE_EVERY:
            await self.save()
        await self._crew.observer.usage(self._call, usage)

    async def approve(self, request: ApprovalRequest) -> Decision:
        assert self._crew.settings.approve is not None
        with timeout_paused():
            return await self._crew.settings.approve(self._call, request)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
