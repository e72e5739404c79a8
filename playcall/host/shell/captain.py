"""The Captain's one conversation with the Boss."""

from typing import Literal

import trio

from playcall.agents.contract import Reply
from playcall.host.running.agent_calls import AgentCaller, Purpose
from playcall.host.shell.prompts import with_journal
from playcall.ports.errors import PlaycallError
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import JsonObject


class NoAnswer(PlaycallError):
    """The Captain failed, or its call was aborted."""


class Captain:
    """The Captain of a chat. If its agent loses the conversation, the journal starts another."""

    def __init__(self, agents: AgentCaller) -> None:
        self._agents, self._records = agents, agents.context.records
        self.journal: list[JsonObject] = [it for _, it in self._records.under("journal", dict)]
        self._turn_id: int = self.journal[-1]["turnId"] if self.journal else 0
        self._before_turn = len(self.journal)

    def begin_turn(self, text: str) -> None:
        self._turn_id += 1
        self._before_turn = len(self.journal)
        self.note("boss", {"text": text})

    def note(
        self, kind: Literal["boss", "reply", "handoff", "action", "outcome"], payload: JsonObject
    ) -> None:
        seq = len(self.journal) + 1
        entry = {"seq": seq, "turnId": self._turn_id, "kind": kind, "payload": payload}
        self.journal.append(entry)
        self._records.put(f"journal/{seq:09}", entry)

    async def ask(self, prompt: str, schema: JsonObject | None = None) -> str:
        """Return the Captain's text, or raise `NoAnswer`."""
        abort = self._agents.context.limits.abort
        with trio.CancelScope() as scope, abort.cancelling(scope):
            await trio.lowlevel.checkpoint_if_cancelled()
            reply = await self._converse(Purpose("chat", schema=schema), prompt)
            if reply.status != "ok" or not reply.text or reply.text.isspace():
                raise NoAnswer(f"the Captain failed: {reply.error or 'it gave an empty reply'}")
            return reply.text.strip()
        assert abort.reason is not None
        raise NoAnswer(ErrorInfo.of(abort.reason).message)

    async def _converse(self, purpose: Purpose, prompt: str) -> Reply:
        agents, captain = self._agents, self._agents.captain
        seeded = with_journal(prompt, self.journal[: self._before_turn])
        if not agents.agent(captain).conversational:
            return await agents.ask_captain(purpose, seeded)
        token = agents.conversations.token(captain)
        reply = await agents.ask_captain(purpose, prompt if token else seeded, resume=token)
        if reply.status != "ok" or not reply.resume_token:
            reply = await agents.ask_captain(purpose, seeded)
        if reply.status == "ok":
            agents.conversations.keep(captain, reply.resume_token)
        return reply
