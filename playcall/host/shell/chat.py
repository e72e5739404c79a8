"""A chat: one turn is at most one decision, one action and one reply."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from playcall.files.text import StrPath
from playcall.host.errors import Refused
from playcall.host.planning.config import Config
from playcall.host.planning.functions import AgentChoice, Functions
from playcall.host.planning.plan import Plan, Player
from playcall.host.report import Listing, Report
from playcall.host.run import Run, open_run, reopen_run
from playcall.host.sessions import CHAT, list_sessions
from playcall.host.settings import Settings
from playcall.host.shell import prompts
from playcall.host.shell.captain import Captain, NoAnswer
from playcall.host.shell.decision import (
    CONTROLS,
    DECISION_SCHEMA,
    Decision,
    Malformed,
    parse_command,
    read_decision,
)
from playcall.host.shell.settlement import Settlement, live_root, settle
from playcall.ports.ports import Checkpoint
from playcall.ports.values import Identity
from playcall.ports.wire import JsonObject, checked_text, to_json
from playcall.snapshot.store import SessionStore
from playcall.supervision.abort import Abort

MODE_TOPIC = "playbook.captain.fsm.state"

Mode: TypeAlias = Literal["chat", "engaged.driving", "engaged.parked"]


@attrs.frozen
class ChatTurn:
    """The Captain's reply to one message, and what came of it."""

    reply: str
    """To be shown once, after the turn's status lines. Blank input gets an empty one."""
    status: Literal["ok", "rejected", "failed", "aborted"]
    report: Report
    """Where the latest playbook stands; ``idle`` before the first."""
    action: str | None = None
    settlement: Settlement | None = None


class Chat:
    """A conversation with the Captain, from `open_chat`. A failure or abort ends only a turn."""

    def __init__(self, run: Run) -> None:
        if run.plan.root is not None:
            raise Refused(f"session {run.session_id} is a run of {run.plan.root}, not a chat")
        self.run = run
        """The session underneath, for its ``session_id``, ``plan``, ``report`` and ``calls``."""
        self._controller = run.controller
        self.mode: Mode = self._resting_mode()
        self._captain = Captain(self._controller.agents)

    @property
    def commands(self) -> dict[str, str]:
        """Each slash command, without its slash, and what it is for."""
        entries = self.run.plan.entries.values()
        return CONTROLS | {entry.command: entry.playbook.description or "" for entry in entries}

    @property
    def journal(self) -> Sequence[JsonObject]:
        """All that was said and done, as ``{seq, turnId, kind, payload}``."""
        return self._captain.journal

    async def say(self, text: str, *, abort: Abort | None = None) -> ChatTurn:
        """Take one turn of the Boss: a slash command, or words for the Captain to act on."""
        if not checked_text(text, "the Boss's text").strip():
            return ChatTurn("", "ok", self.run.report)
        root = live_root(self._controller) if self.run.report.status != "running" else None
        stack = [frame.identity.playbook_id for frame in root.stack()] if root else []
        leaf = root.active().identity.playbook_id if root else None
        return await self._turn(text, parse_command(text, self.run.plan, stack, leaf), abort)

    async def give_up(self) -> ChatTurn:
        """Stop all that is running, with no model call. This is what ``/stop`` does."""
        return await self._turn("/stop", Decision("stop"), None)

    async def _turn(self, text: str, decision: Decision | None, abort: Abort | None) -> ChatTurn:
        run, captain = self.run, self._captain
        async with self._controller.turn(abort, text, spending=decision != Decision("stop")):
            captain.begin_turn(text)
            listed = Checkpoint(Identity(run.session_id, CHAT), "ready", {}, ())
            await self._controller.records.save(listed)
            try:
                turn = await self._answer(text, decision)
            except NoAnswer as failure:
                reply = f"Nothing was done: {failure}. Try again, or use a slash command."
                turn = ChatTurn(reply, "failed", run.report)
            captain.note("reply", {"text": turn.reply})
        status = "aborted" if abort and abort.aborted else turn.status
        return attrs.evolve(turn, status=status, report=run.report)

    async def _answer(self, text: str, decision: Decision | None) -> ChatTurn:
        run, captain = self.run, self._captain
        active = prompts.describe_active(root) if (root := live_root(self._controller)) else None
        decision = decision or await self._decide(text, active)
        if decision.action == "respond":
            prompt = prompts.response_prompt(text, run.plan, active)
            return ChatTurn(decision.text or await captain.ask(prompt), "ok", run.report, "respond")

        captain.note("handoff" if decision.input else "action", to_json(decision))
        try:
            before, self.mode = self.mode, "engaged.driving"
            await self._announce(before, decision)
            settlement = await settle(self._controller, decision)
        finally:
            self.mode = self._resting_mode()
        await self._announce("engaged.driving", decision)
        captain.note("outcome", to_json(settlement))
        reply = str(settlement)
        if decision.action != "stop":
            with contextlib.suppress(NoAnswer):
                reply = await captain.ask(prompts.closing_prompt(settlement))
        return ChatTurn(reply, settlement.status, run.report, decision.action, settlement)

    async def _decide(self, text: str, active: JsonObject | None) -> Decision:
        plan = self.run.plan
        prompt = prompts.decision_prompt(text, plan, active)
        try:
            return read_decision(await self._captain.ask(prompt, DECISION_SCHEMA), text, plan)
        except Malformed as error:
            prompt += f"\nYour last answer was refused: {error}. Answer again."
        try:
            return read_decision(await self._captain.ask(prompt, DECISION_SCHEMA), text, plan)
        except Malformed as error:
            raise NoAnswer(f"the Captain twice gave no usable decision ({error})") from None

    def _resting_mode(self) -> Mode:
        return "engaged.parked" if live_root(self._controller) else "chat"

    async def _announce(self, before: Mode, decision: Decision) -> None:
        players = {name: {"adapter": it.adapter} for name, it in self.run.plan.players.items()}
        change = {"from": before, "to": self.mode, "event": decision.action, "ledger": players}
        await self._controller.context.observer.telemetry(MODE_TOPIC, change)


@contextlib.asynccontextmanager
async def open_chat(
    plan: Plan, settings: Settings | None = None, *, store: SessionStore | None = None
) -> AsyncIterator[Chat]:
    """Open a new chat on the plan of ``prepare(None, config)``. Its first turn stores it."""
    async with open_run(plan, settings, store=store) as run:
        yield Chat(run)


@contextlib.asynccontextmanager
async def reopen_chat(
    store: SessionStore,
    session_id: str,
    settings: Settings | None = None,
    *,
    config: Config | None = None,
    players: Mapping[str, AgentChoice | Player] | None = None,
    captain: AgentChoice | None = None,
    functions: Functions | None = None,
) -> AsyncIterator[Chat]:
    """Take over a stored chat, as `reopen_run` does a run."""
    async with reopen_run(
        store,
        session_id,
        settings,
        config=config,
        players=players,
        captain=captain,
        functions=functions,
    ) as run:
        yield Chat(run)


async def latest_chat(store: SessionStore, cwd: StrPath = ".") -> Listing | None:
    """The last chat used in ``cwd``, or else anywhere: tell the Boss if its ``cwd`` differs."""
    for folder in (cwd, None):
        if found := await list_sessions(store, limit=1, cwd=folder, chats=True):
            return found[0]
    return None
