"""Showing what the store says of a session, as the run's own process would show it."""

import time
from collections.abc import AsyncIterable, Collection, Iterable

import attrs

from playcall._wording import duration
from playcall.agents.contract import Command, Item, Reply
from playcall.cli.terminal.progress import Progress
from playcall.host import Action, AgentCall, LiveCall, Plan, Update
from playcall.machine.each import EachState
from playcall.machine.states import ScriptState
from playcall.ports.ports import TRACE_TOPIC
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject
from playcall.trace.reader import TracedStep, TraceReader

_AGENT_CALLS = ("player.call", "captain.call", "judge.call")


@attrs.define
class _Shown:
    call: AgentCall
    actions: dict[int, Action] = attrs.Factory(dict)


class Relay:
    """Puts each call's stored actions among the trace's events, where they happened."""

    def __init__(self, progress: Progress, plan: Plan) -> None:
        self._progress, self._plan = progress, plan
        self._sessions: dict[str, tuple[Identity, TraceReader]] = {}
        self._stored: dict[tuple[str | None, str | None], dict[int, LiveCall]] = {}
        """By their session and their id in its trace, which the tries after a rate limit share."""
        self._shown: dict[int, _Shown] = {}
        self._limited: Collection[str] = ()

    async def skim(self, pages: AsyncIterable[tuple[int, list[JsonObject]]]) -> int:
        """Learn what is at work from all but the last page, and return the cursor before that."""
        cursor, last = 0, (0, list[JsonObject]())
        async for page in pages:
            (cursor, events), last = last, page
            for event in events:
                self._progress.screen.fan_outs.read(event)
                self._read(event)
        for identity, reader in self._sessions.values():
            self._show_scripts(identity, reader.open_steps.values())
        return cursor

    async def show(self, update: Update) -> None:
        for stored in update.calls:
            record = stored.record
            self._stored.setdefault((record.session_id, record.call_id), {})[record.number] = stored
        for event in update.events:
            self._progress.delay = time.time() - event["timestamp"] / 1000
            await self._take(event)
        if not update.caught_up:
            return
        spend, screen = update.listing.spend, self._progress.screen
        for stored in update.calls:
            record = stored.record
            if stored.started and (record.session_id, record.call_id) in self._stored:
                self._progress.delay = time.time() - stored.started.timestamp()
                await self._catch_up(stored, stored.role, record.index)
            if record.status == "unfinished":  # Its cost is not unknown, only not final.
                spend = attrs.evolve(
                    spend,
                    uncounted_calls=max(0, spend.uncounted_calls - record.spend.uncounted_calls),
                    unpriced_calls=max(0, spend.unpriced_calls - record.spend.unpriced_calls),
                )
        screen.spend = spend
        for player, reset in update.rate_limits.items():
            if player not in self._limited:
                wait = duration(max(0, reset.timestamp() - time.time()))
                await self._progress.notice(
                    f"{player} waits {wait} for a rate limit to reset.", None
                )
        self._limited = update.rate_limits

    async def _take(self, event: JsonObject) -> None:
        session_id, payload = event["sessionId"], event["payload"]
        identity, steps = self._read(event)
        kind, _, edge = event["type"].rpartition(".")
        if kind in _AGENT_CALLS or kind == "guidance":
            tries = self._stored.get(key := (session_id, event["callId"]), {})
            for number, stored in tries.items():
                if edge == "finished":
                    call = await self._catch_up(stored, payload.get("roleId"), payload.get("item"))
                    text = payload.get("finalText") if number == max(tries) else None
                    reply = Reply(payload["status"], text)
                    await self._progress.call_finished(call, reply, stored.record.spend)
                    del self._shown[number]
                else:
                    await self._begin(stored, payload.get("roleId"), payload.get("item"))
            if edge == "finished":
                self._stored.pop(key, None)
        await self._progress.telemetry(TRACE_TOPIC, event)
        self._show_scripts(identity, steps)

    def _read(self, event: JsonObject) -> tuple[Identity, list[TracedStep]]:
        """Return the event's session, and the steps that it begins or ends."""
        if (session_id := event["sessionId"]) not in self._sessions:
            self._sessions[session_id] = _identity(event), TraceReader()
        identity, reader = self._sessions[session_id]
        if event["type"] == "session.disposed":
            del self._sessions[session_id]
        return identity, [it for it in reader.read(event) if isinstance(it, TracedStep)]

    def _show_scripts(self, identity: Identity, steps: Iterable[TracedStep]) -> None:
        for step in steps:
            if command := self._script_of(identity, step):
                self._progress.script_began(identity, step.state_id, step.item, command)

    def _script_of(self, identity: Identity, step: TracedStep) -> str | None:
        """The command, if this is the start of a script. The trace has no call for one."""
        if step.outcome or step.landing or identity.playbook_id not in self._plan.entries:
            return None
        playbook = self._plan.entries[identity.playbook_id].playbook
        state = playbook.working.get(step.state_id)
        whole_fan_out = step.item is None and isinstance(
            playbook.states.get(step.state_id), EachState
        )
        return state.run if isinstance(state, ScriptState) and not whole_fan_out else None

    async def _begin(self, stored: LiveCall, role: str | None, item: int | None) -> _Shown:
        if (number := stored.record.number) not in self._shown:
            self._shown[number] = _Shown(self._agent_call(stored, role or stored.role, item))
            await self._progress.call_started(self._shown[number].call)
        return self._shown[number]

    async def _catch_up(self, stored: LiveCall, role: str | None, item: int | None) -> AgentCall:
        shown = await self._begin(stored, role, item)
        for action in stored.actions:
            if shown.actions.get(action.number) != action:
                shown.actions[action.number] = action
                await self._progress.item(shown.call, _item(action))
        return shown.call

    def _agent_call(self, stored: LiveCall, role: str | None, item: int | None) -> AgentCall:
        record, plan = stored.record, self._plan
        agent = plan.players.get(record.player_id) or plan.captain
        known = self._sessions.get(record.session_id or "")
        return AgentCall(
            number=record.number,
            kind=record.kind,  # type: ignore[arg-type]
            player_id=record.player_id,
            agent=agent or next(iter(plan.players.values())),
            prompt="",
            identity=known[0]
            if known
            else Identity(str(record.session_id), str(record.playbook_id)),
            state_id=record.state_id,
            role=role,
            item=item,
        )


def _identity(event: JsonObject) -> Identity:
    keys = "sessionId", "playbookId", "rootSessionId", "parentSessionId", "parentCallId", "depth"
    return Identity(*map(event.get, keys))  # type: ignore[arg-type]


def _item(action: Action) -> Item:
    running = action.status == "unfinished"
    return Item(
        id=str(action.number),
        kind=action.kind,
        lifecycle="started" if running else "completed",
        title=action.subject,
        status=action.status,
        text=action.subject if action.kind == "notice" else action.detail,
        command=Command(exit_code=action.exit_code) if action.kind == "command" else None,
    )
