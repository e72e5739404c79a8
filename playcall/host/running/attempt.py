"""One try of one agent call: it is reported, priced and recorded, and stopped at the cap."""

import contextlib
from pathlib import Path

import trio

from playcall.agents.contract import Agent, ApprovalRequest, Decision, Item, Reply, Turn, Usage
from playcall.agents.cost import Spend
from playcall.host.errors import SpendCapReached
from playcall.host.observer import AgentCall, CallObserver
from playcall.host.running.actions import ActionLog
from playcall.host.running.asking import ask_approval
from playcall.host.running.context import RunContext
from playcall.host.running.conversations import Bookmark
from playcall.host.running.guidance import CallGuidance
from playcall.ports.wire import JsonObject
from playcall.supervision import clock
from playcall.supervision.timeouts import timeout_paused

_ANSWER_GRACE = 5.0
"""Seconds that a call past the cap still gets, if it may only be handing over its answer."""
_OBSERVER_GRACE = 5.0
_NO_SCOPE = contextlib.nullcontext()
_TOOL_KINDS = ("tool_call", "command", "file_change")


class CallAttempt:
    """Gives an agent a call's `Turn`, and follows it through the turn's callbacks.

    The agent is cancelled once it reports usage that leaves the session over its cap. But agents
    report usage just before they answer too, and that answer is paid for. So after its first
    report, or one that follows a message, a call is only kept from doing anything more.
    """

    def __init__(self, context: RunContext, call: AgentCall, cwd: Path, read_only: bool) -> None:
        self._context = context
        self._call = call
        self._cwd = cwd
        self._read_only = read_only
        self._actions = ActionLog(context.records, call, cwd)
        self._scope = trio.CancelScope()
        self._usage = Usage(model=call.agent.model)
        self._saved: tuple[Spend, str | None] | None = None
        self._resume_token: str | None = None
        self._limit: SpendCapReached | None = None
        self._guidance: CallGuidance | None = None
        if call.kind in ("player", "captain") and context.records.store is not None:
            self._guidance = CallGuidance(context.inbox.guidance, call)
        self._under_way = False
        self._just_spoke = False

    async def run(
        self, agent: Agent, *, tools: bool, resume: str | None, schema: JsonObject | None
    ) -> tuple[Reply, SpendCapReached | None]:
        """Return the agent's reply, and the limit that cut it short, if one did."""
        context, prompt, reply = self._context, self._call.prompt, None
        with context.limits.abort.deferring():
            try:
                context.meter.expect(self._call)
                await self._save()
                await context.observer.call_started(self._call)
                if self._guidance:
                    await context.inbox.catch_up()  # A watch may be late with what is stored.
                    conversation = (agent.conversational and resume) or None
                    prompt = await self._guidance.opening(conversation) + prompt
                with _NO_SCOPE if context.meter.cap is None else self._scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    reply = await agent.run(self._turn(prompt, tools, resume, schema))
            finally:
                reply = reply or Reply("aborted", None, self._resume_token, self._usage)
                await self._finish(reply)
        return reply, self._limit if self._scope.cancelled_caught else None

    def _turn(
        self, prompt: str, tools: bool, resume: str | None, schema: JsonObject | None
    ) -> Turn:
        context = self._context
        can_ask = context.settings.approve or context.stores_approvals
        return Turn(
            prompt=prompt,
            cwd=self._cwd,
            resume=resume,
            tools=tools,
            read_only=self._read_only,
            reply_schema=schema,
            on_item=self._on_item,
            on_usage=self._on_usage,
            on_resume_token=self._on_resume_token,
            next_message=self._guidance.next_message if self._guidance else None,
            approve=self._approve if tools and can_ask else None,
            granted=context.approvals.granted(self._call.player_id, self._read_only),
            ask_always=tools and context.settings.ask_always,
        )

    async def _save(self) -> None:
        """Make the call known to the store, so that a crash cannot pass it off as free."""
        context = self._context
        if context.records.store is None:
            return
        known = context.meter.note(self._call, self._usage, "unfinished"), self._usage.model
        if known != self._saved:
            context.live.call_changed(self._call)
            context.summarise("running")
            await context.records.flush()
            self._saved = known

    async def _finish(self, reply: Reply) -> None:
        context, call = self._context, self._call
        spend = context.meter.note(call, reply.usage, reply.status, reply.cause)
        context.providers.note(call.agent, reply)
        context.live.call_ended(call)
        if self._guidance:
            self._guidance.finish(reply)
        if reply.fork_token and call.kind == "player":
            bookmark = Bookmark(call.agent.adapter, reply.resume_token, reply.fork_token)
            context.records.put(f"bookmark/{call.number}", bookmark)
        context.summarise("running")
        instant = isinstance(context.observer, CallObserver)
        with _NO_SCOPE if instant else clock.move_on_after(_OBSERVER_GRACE, shield=True):
            await context.observer.call_finished(call, reply, spend)
            if reply.status == "ok" and spend.unpriced_calls and context.meter.cap is not None:
                warning = f"The cost of this call to {call.player_id} is unknown, despite the cap."
                await context.observer.notice(warning, None)

    async def _approve(self, request: ApprovalRequest) -> Decision:
        with timeout_paused():
            decision = await ask_approval(self._context, self._call, request)
        if decision.always and decision.decision == "accept":
            self._context.approvals.grant(self._call, request, self._cwd, self._read_only)
        return decision

    def _on_resume_token(self, token: str) -> None:
        self._resume_token = token
        if self._guidance:
            self._guidance.conversation = token

    async def _on_item(self, item: Item) -> None:
        self._context.approvals.note(self._call, item)
        if self._guidance and item.kind != "notice":
            self._guidance.at_work()
        if self._actions.note(item):
            self._context.live.call_changed(self._call)
            await self._context.records.flush()  # It may be the last thing that this process sees.
        await self._context.observer.item(self._call, item)
        if item.kind == "message":
            goes_on, self._just_spoke = self._just_spoke, True
        elif goes_on := item.kind in _TOOL_KINDS:
            self._under_way, self._just_spoke = True, False
        self._limit = self._limit or self._context.meter.over_cap()  # Other calls spend too.
        if goes_on and self._limit:
            self._scope.cancel()

    async def _on_usage(self, usage: Usage) -> None:
        self._usage = usage
        self._limit = self._context.meter.count_running(self._call, usage) or self._limit
        await self._save()
        await self._context.observer.usage(self._call, usage)
        if self._limit:
            grace = _ANSWER_GRACE if self._just_spoke or not self._under_way else 0
            self._scope.deadline = min(self._scope.deadline, trio.current_time() + grace)
        self._under_way = True
