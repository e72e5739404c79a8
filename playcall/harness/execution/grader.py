"""The calls of a model-graded scorer for one participant, and what they cost."""

import tempfile
from pathlib import Path

import attrs
import trio

from playcall.agents.contract import Reply, Turn, Usage
from playcall.agents.limits import LimitWaits
from playcall.agents.registry import make_agent
from playcall.harness.actors.contract import ActorInput
from playcall.harness.actors.folder import Evidence
from playcall.harness.evidence.outcomes import Ending, HarnessError
from playcall.harness.evidence.rows import GRADER_CALL, Receipt, Spending
from playcall.harness.planning.model_scorer import VERDICT_SCHEMA
from playcall.harness.planning.plan import Seat
from playcall.harness.resources.budget import ParticipantAccount
from playcall.harness.workspaces.attempts import Attempt
from playcall.supervision.clock import sleep_on_wall_clock
from playcall.supervision.sandboxes.workspace import Workspace
from playcall.supervision.timeouts import timeout_paused


class Grader:
    """It has no tools and an empty folder, so no file of the work can configure it."""

    def __init__(self, seat: Seat, attempt: Attempt, input: ActorInput) -> None:
        self._seat, self._attempt, self._input = seat, attempt, input
        (self._spec,) = seat.actor.agents()
        # A participant's own cap is for its work.
        self._account = ParticipantAccount(attrs.evolve(input.budget, max_usd=None))
        self._calls = 0
        self.unpriced: Ending | None = None
        """Set when a call's cost is unknown under a total cap."""

    @property
    def spending(self) -> Spending | None:
        spending = Spending()
        spending.add_spend(self._account.spend, self._account.spend)
        return spending if self._calls else None

    async def ask(self, prompt: str) -> str:
        """Return the answer, or raise `HarnessError`."""
        waits = LimitWaits()
        while True:
            if refusal := self._account.refusal():
                raise HarnessError(refusal.reason, "scorer")
            reply = await self._call(prompt)
            if (seconds := waits.after(reply)) is None:
                break
            with timeout_paused():
                await sleep_on_wall_clock(seconds)
        if reply.status != "ok":
            raise HarnessError(f"the grader failed: {reply.error or reply.status}", "scorer")
        return reply.text or ""

    async def _call(self, prompt: str) -> Reply:
        async def on_usage(usage: Usage) -> None:
            self._enter(usage, final=False)

        attempt = self._attempt
        await trio.lowlevel.checkpoint()
        base, folder = (Path(tempfile.mkdtemp(dir=attempt.folder)) for _ in range(2))
        empty = Workspace(base=base, folder=folder, path=folder)
        turn = Turn(
            prompt=prompt,
            cwd=folder,
            tools=False,
            read_only=True,
            reply_schema=VERDICT_SCHEMA,
            on_usage=on_usage,
            hidden=self._input.hidden,
        )
        async with attempt.shared.sandboxes.for_actor(self._seat, empty, attempt.refused_hosts):
            self._calls += 1
            self._account.open(self._calls, self._spec.model)
            reply = await make_agent(self._spec).run(turn)
        self._enter(reply.usage, final=reply.status == "ok")
        return reply

    def _enter(self, usage: Usage, *, final: bool) -> None:
        """A verdict that has been paid for stands, even if it took the run over its cap."""
        account, receipt = self._account, Receipt(call=GRADER_CALL)
        ending = account.enter(self._calls, usage, final=final)
        if ending and ending.stop_cause == "usage_unreported":
            self.unpriced = ending
        receipt.add_spend(account.spend, account.spend)
        Evidence(self._input).log(receipt)
