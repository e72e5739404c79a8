"""The Captain's one conversation with the Boss, and the journal that can rebuild it."""

from typing import Literal

import trio

from playcall.agents.contract import Reply
from playcall.host.running.agent_calls import Crew, Purpose
from playcall.host.shell.briefing import with_journal
from playcall.ports.errors import PlaycallError
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import JsonObject


class NoAnswer(PlaycallError):
    """The Captain failed, or its call was aborted."""


class Captain:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self.journal: list[JsonObject] = [entry for _, entry in crew.records.under("journal", dict)]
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
        self._crew.records.put(f"journal/{seq:09}", entry)

    async def ask(self, prompt: str, schema: JsonObject | None = None) -> str:
        """Return the Captain's text, or raise `NoAnswer`."""
        brake = self._crew.brake
        with trio.CancelScope() as scope:
            brake.attach(scope)
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
                reply = await self._converse(Purpose("chat", schema=schema), prompt)
            finally:
                brake.detach(scope)
            if reply.status != "ok" or not reply.text or reply.text.isspace():
                raise NoAnswer(f"the Captain failed: {reply.error or 'it gave an empty reply'}")
            return reply.text.strip()
        assert brake.reason is not None
        raise NoAnswer(ErrorInfo.of(brake.reason).message)

    async def _converse(self, purpose: Purpose, prompt: str) -> Reply:
        crew, captain = self._crew, self._crew.captain
        seeded = with_journal(prompt, self.journal[: self._before_turn])
        if not crew.agent(captain).conversational:
            return await crew.ask_captain(purpose, seeded)
        pin = crew.ledger.token(captain)
        reply = await crew.ask_captain(purpose, prompt if pin else seeded, resume=pin)
        if reply.status != "ok" or not reply.resume_token:
            reply = await crew.ask_captain(purpose, seeded)
        if reply.status == "ok":
            crew.ledger.keep(captain, reply.resume_token)
        return reply
