"""Calling a session's agents: which one, in which conversation, and again after a rate limit."""

import contextlib
import functools
from pathlib import Path
from typing import NamedTuple

import attrs
import trio

from playcall.agents.contract import Agent, Reply
from playcall.agents.function import FunctionAgent
from playcall.agents.limits import LimitWaits
from playcall.host.observer import AgentCall, CallKind
from playcall.host.planning.config import CAPTAIN
from playcall.host.planning.plan import Player
from playcall.host.planning.roles import NO_CAPTAIN_FIX
from playcall.host.running.admission import Admission
from playcall.host.running.attempt import CallAttempt
from playcall.host.running.context import RunContext
from playcall.host.running.conversations import Conversations
from playcall.host.running.limits import step_key
from playcall.machine.position import item_key
from playcall.ports.errors import PortError
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject
from playcall.supervision.timeouts import timeout_paused


class Purpose(NamedTuple):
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
    item: int | None = None

    @property
    def step(self) -> str:
        key = self.state_id if self.item is None else item_key(self.state_id or "", self.item)
        return step_key(self.identity.session_id, key) if self.identity else self.kind


@attrs.frozen
class AgentCaller:
    """Calls a run's agents in one directory, with one set of conversations."""

    context: RunContext
    cwd: Path
    conversations: Conversations
    address: tuple[str, ...] = ()
    """The items and the branches that its calls are inside, outermost first."""
    shared: bool = False
    """Whether other items or branches work in its directory meanwhile."""
    _agents: dict[tuple[str, str | None, str | None], Agent] = attrs.Factory(dict)
    _admission: Admission = attrs.Factory(lambda self: Admission(self.context), takes_self=True)

    @property
    def captain(self) -> Player:
        if self.context.plan.captain is None:
            raise PortError(f"this step needs a Captain after all; {NO_CAPTAIN_FIX}")
        return Player(CAPTAIN, self.context.plan.captain)

    @functools.cached_property
    def _captain_lock(self) -> trio.StrictFIFOLock:
        return trio.StrictFIFOLock()

    def apart(self, key: str, scope: str, cwd: Path) -> "AgentCaller":
        """A caller for an item or a branch, with the conversations named ``scope``.

        It shares the agents and the limits, but need not wait for the Captain of its siblings.
        """
        return attrs.evolve(
            self,
            cwd=cwd,
            conversations=self.conversations.apart(scope),
            address=(*self.address, key),
        )

    def agent(self, player: Player) -> Agent:
        key = player.id, player.agent.model, player.agent.effort
        if key not in self._agents:
            spec, make = player.agent, self.context.settings.make_agent
            function = self.context.plan.functions.get(spec.function or "")
            self._agents[key] = make(spec) if function is None else FunctionAgent(spec, function)
        return self._agents[key]

    async def ask_captain(
        self, purpose: Purpose, prompt: str, *, tools: bool = False, resume: str | None = None
    ) -> Reply:
        """Call the Captain, who takes one call at a time, in a new conversation by default."""
        captain = self.captain
        async with contextlib.AsyncExitStack() as held:
            with timeout_paused():  # Whoever is ahead may be waiting out a rate limit.
                await held.enter_async_context(self._captain_lock)
            if self.agent(captain).conversational:
                if owner := _conversation_owner(captain, purpose):
                    resume = self.conversations.token(owner)
                return await self.ask(captain, purpose, prompt, tools=tools, resume=resume)
            # Such a token brings back no conversation; it is how canned replies keep their place.
            token = self.conversations.token(captain)
            reply = await self.ask(captain, purpose, prompt, tools=tools, resume=token)
            self.conversations.keep(captain, reply.resume_token or token)
            return reply

    async def ask(
        self, player: Player, purpose: Purpose, prompt: str, *, tools: bool, resume: str | None
    ) -> Reply:
        """Call an agent. At the cap, or at a rate limit that is not worth the wait, abort."""
        context, admission, step = self.context, self._admission, purpose.step
        waits = LimitWaits(context.settings.max_wait)
        if wait := context.waits.seconds_left(step):
            await admission.wait_for_reset(player, step, wait)
        while True:
            await admission.acquire(player, step)
            try:
                call = AgentCall(
                    number=context.meter.next_number(),
                    kind=purpose.kind,
                    player_id=player.id,
                    agent=player.agent,
                    prompt=prompt,
                    identity=purpose.identity,
                    state_id=purpose.state_id,
                    role=purpose.role,
                    call_id=purpose.call_id,
                    item=purpose.item,
                    address=self.address,
                    resumed=resume is not None,
                )
                reply, limit = await CallAttempt(context, call, self.cwd, purpose.read_only).run(
                    self.agent(player), tools=tools, resume=resume, schema=purpose.schema
                )
            finally:
                admission.release(player)
            if reply.status == "ok" and context.providers.in_doubt:
                with context.limits.abort.deferring():
                    await context.providers.confirm(player.agent)
            if not limit and reply.cause != "rate_limit":
                return reply
            if reply.resume_token and (owner := _conversation_owner(player, purpose)):
                # The limit may have struck in mid-task, and the conversation knows how far it got.
                self.conversations.keep(owner, resume := reply.resume_token)
            if limit:
                await context.limits.abort.stop_for(limit)
            context.providers.note(player.agent, reply, pause := waits.after(reply))
            with timeout_paused(), trio.CancelScope(shield=True):
                await context.providers.publish(player.agent)
            if pause is None:
                limited = f"{player.id} hit a rate or usage limit ({reply.error})"
                await admission.stop(limited, reply.retry_after)
            await admission.wait_for_reset(player, step, pause)


def _conversation_owner(player: Player, purpose: Purpose) -> Player | None:
    """Under whose name a call that a limit cuts short keeps its conversation, if it has one."""
    if purpose.kind == "captain":  # Each visit to a Captain state has a conversation of its own.
        return Player(f"{player.id}/{purpose.step}/{purpose.step_id}", player.agent)
    return player if purpose.kind == "player" else None
