"""A session's agents. Every call to one goes through here, to be watched, priced and limited."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable

import attrs
import trio

from playcall._wording import duration
from playcall.agents.contract import Agent, ApprovalRequest, Decision, Reply, Turn
from playcall.agents.limits import LimitWaits
from playcall.host.errors import LimitReached, RateLimited
from playcall.host.observer import AgentCall, CallKind
from playcall.host.planning.config import CAPTAIN
from playcall.host.planning.plan import Plan, Player
from playcall.host.planning.roles import NO_CAPTAIN_FIX
from playcall.host.records import Records
from playcall.host.running.actions import ActionLog
from playcall.host.running.conversations import Ledger
from playcall.host.running.declined import DeclinedRequests
from playcall.host.running.grants import Grants
from playcall.host.running.limit_abort import Brake
from playcall.host.running.meter import Meter
from playcall.host.running.monitor import CallMonitor
from playcall.host.running.visits import VisitCounter
from playcall.host.running.waits import RateLimitWaits, step_key
from playcall.host.settings import Settings
from playcall.ports.current import current_call
from playcall.ports.errors import PortError
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject
from playcall.supervision import clock
from playcall.supervision.timeouts import timeout_paused

_FAREWELL_GRACE = 5.0


@attrs.frozen
class Purpose:
    """Why an agent is called, and from where."""

    kind: CallKind
    identity: Identity | None = None
    state_id: str | None = None
    role: str | None = None
    call_id: str | None = None
    step_id: int | None = None
    read_only: bool = False
    schema: JsonObject | None = None
    """Of the reply, if that is a verdict or a decision."""

    @property
    def step(self) -> str:
        return step_key(self.identity.session_id, self.state_id) if self.identity else self.kind


class Crew:
    def __init__(self, plan: Plan, records: Records, settings: Settings) -> None:
        self.plan = plan
        self.records = records
        self.settings = settings
        self.observer = settings.observer
        self.ledger = Ledger(records)
        self.meter = Meter(plan, records, settings.max_usd)
        self.waits = RateLimitWaits(records)
        self.declined = DeclinedRequests(records)
        self.brake = Brake()
        self.on_spend: Callable[[], None] | None = None
        self._agents: dict[tuple[str, str | None, str | None], Agent] = {}
        self._grants = Grants(records, plan.cwd)
        self._captain_lock = trio.StrictFIFOLock()
        self._visits = VisitCounter(plan, records, settings.max_visits)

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
                if owner := _conversation_owner(captain, purpose):
                    resume = self.ledger.token(owner)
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
        step, waits = purpose.step, LimitWaits(self.settings.max_wait)
        if wait := self.waits.seconds_left(step):
            await self._wait_for_reset(player, wait)
        while True:
            await self._stop_if_limited()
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
                resumed=resume is not None,
            )
            self.waits.end(step)
            reply, limit = await self._make(call, self.agent(player), purpose, tools, resume)
            if not limit and reply.cause != "rate_limit":
                return reply
            if reply.resume_token and (owner := _conversation_owner(player, purpose)):
                # The limit may have struck in mid-task, and the conversation knows how far it got.
                self.ledger.keep(owner, resume := reply.resume_token)
            if limit:
                await self.brake.stop_for(limit)
            if (pause := waits.after(reply)) is None:
                break
            self.waits.begin(step, pause)
            await self._wait_for_reset(player, pause)
        when = f"in {duration(reply.retry_after)}" if reply.retry_after else "later"
        limited = f"{player.id} hit a rate or usage limit ({reply.error}); resume {when}"
        return await self.brake.stop_for(RateLimited(limited))

    async def count_visit(self) -> None:
        """Count the step that is calling a port. If it has had too many visits, abort."""
        if limit := self._visits.count(current_call()):
            await self.brake.stop_for(limit)

    async def _stop_if_limited(self) -> None:
        if limit := self.brake.limit or self.meter.objection():
            await self.brake.stop_for(limit)

    async def _wait_for_reset(self, player: Player, seconds: float) -> None:
        await self._stop_if_limited()
        with timeout_paused():
            await self.records.flush()
            wait = duration(seconds)
            message = f"{player.id} hit a rate limit; waiting {wait} for it to reset."
            await self.observer.notice(message, {"playerId": player.id, "retryAfter": seconds})
            await clock.sleep_on_wall_clock(seconds)

    async def _make(
        self, call: AgentCall, agent: Agent, purpose: Purpose, tools: bool, resume: str | None
    ) -> tuple[Reply, LimitReached | None]:
        """Return the agent's reply, and the limit that cut it short, if one did."""
        actions = ActionLog(self.records, call, self.plan.cwd)
        monitor = CallMonitor(call, self.meter, self.records, self.settings, self.declined, actions)
        approve = functools.partial(self._approve, call, purpose)
        turn = Turn(
            prompt=call.prompt,
            cwd=self.plan.cwd,
            resume=resume,
            tools=tools,
            read_only=purpose.read_only,
            reply_schema=purpose.schema,
            on_item=monitor.on_item,
            on_usage=monitor.on_usage,
            on_resume_token=monitor.on_resume_token,
            approve=approve if tools and self.settings.approve else None,
            granted=self._grants.of(call.player_id, read_only=purpose.read_only),
            ask_always=tools and self.settings.ask_always,
        )
        reply = None
        self.brake.hold(call.number)
        try:
            await monitor.save()
            await self.observer.call_started(call)
            with monitor.scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                reply = await agent.run(turn)
        finally:
            reply = reply or Reply("aborted", None, monitor.resume_token, monitor.usage)
            try:
                await self._finish(call, reply)
            finally:
                self.brake.release(call.number)
        return reply, monitor.limit if monitor.scope.cancelled_caught else None

    async def _approve(
        self, call: AgentCall, purpose: Purpose, request: ApprovalRequest
    ) -> Decision:
        assert self.settings.approve is not None
        with timeout_paused():
            decision = await self.settings.approve(call, request)
        if decision.always and decision.decision == "accept":
            self._grants.add(call, request, read_only=purpose.read_only)
        return decision

    async def _finish(self, call: AgentCall, reply: Reply) -> None:
        spend = self.meter.note(call, reply.usage, reply.status, reply.cause)
        if self.on_spend:
            self.on_spend()
        with clock.move_on_after(_FAREWELL_GRACE, shield=True):
            await self.observer.call_finished(call, reply, spend)
            if reply.status == "ok" and spend.unpriced_calls and self.meter.cap is not None:
                warning = f"The cost of this call to {call.player_id} is unknown, despite the cap."
                await self.observer.notice(warning, None)

    @contextlib.asynccontextmanager
    async def _captains_turn(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as held:
            with timeout_paused():  # Whoever is ahead may be waiting out a rate limit.
                await held.enter_async_context(self._captain_lock)
            yield


def _conversation_owner(player: Player, purpose: Purpose) -> Player | None:
    """Under whose name a call that a limit cuts short keeps its conversation, if it has one."""
    if purpose.kind == "captain":  # Each visit to a Captain state has a conversation of its own.
        return Player(f"{player.id}/{purpose.step}/{purpose.step_id}", player.agent)
    return player if purpose.kind == "player" else None
