"""Look, ask, act, and again, until the first ending. There is no cap on turns."""

import math
from collections.abc import Sequence

import attrs
import trio

from playcall.agents.contract import ApprovalRequest, Usage
from playcall.agents.limits import LimitWaits
from playcall.harness.actors.provider_failures import ProviderError, wait_for_reset
from playcall.harness.computer_use.actions import Action, Wait, is_idle, title
from playcall.harness.computer_use.backstop import Backstop, Limits
from playcall.harness.computer_use.debrief import debrief
from playcall.harness.computer_use.endings import INTERRUPTED, declared_outcome, matching_rule
from playcall.harness.computer_use.ports import (
    ActionFailed,
    ActionRejected,
    AdapterLimit,
    Executor,
    Observation,
    Provider,
    Request,
    Turn,
    UnusableReply,
)
from playcall.harness.computer_use.tracing import LoopTracer
from playcall.harness.evidence.outcomes import Ending, HarnessError, judge_by_success_text
from playcall.harness.lab.definition import StopWhen
from playcall.supervision import clock
from playcall.supervision.timeouts import time_limit

PROVIDER_SECONDS = 180
EXECUTOR_SECONDS = 60
_ATTEMPTS = 2


@attrs.frozen
class Loop:
    """One participant's turns: the provider chooses actions, and the executor performs them."""

    executor: Executor
    provider: Provider
    tracer: LoopTracer
    stop_when: StopWhen | None
    limits: Limits

    async def run(self, instructions: str) -> Ending:
        recorder = self.tracer.recorder
        request = Request(instructions=instructions, observation=await self._observe())
        if ending := await self._stopped(request):
            return ending
        backstop = Backstop(self.limits, request.observation)
        while True:
            # Ports that never really wait must not keep the deadline, or other tasks, out.
            await trio.lowlevel.checkpoint()
            turn = await self._ask(request)
            if isinstance(turn, Ending):
                return turn
            self.tracer.narrate(turn)
            if ending := await self._unsafe(turn) or self._finished(turn):
                return ending
            complaint = await self._act(turn.actions)
            seen = await self._observe()
            idle, stuck = backstop.take(turn.actions, seen)
            recorder.count("idleTurns", idle)
            recorder.count("noProgressTurns", stuck)
            request = Request(
                instructions=instructions,
                observation=seen,
                previous_response_id=turn.response_id,
                context_hint="\n".join(filter(None, (complaint, backstop.hint))) or None,
                acknowledged_safety_checks=tuple(turn.pending_safety_checks),
            )
            if ending := await self._stopped(request):
                return ending
            if cause := backstop.tripped:
                self.tracer.backstop(cause)
                return Ending("gave_up", f"The harness's backstop gave up for it. {cause}")

    async def _observe(self) -> Observation:
        self.tracer.enter("observing")
        for _ in range(_ATTEMPTS):
            with clock.move_on_after(EXECUTOR_SECONDS):
                seen = await self.executor.observe()
                break
            self.tracer.notice("Observation stalled")
        else:
            raise HarnessError(f"The executor twice showed nothing in {EXECUTOR_SECONDS} s.")
        if self.provider.requires_frame and not seen.screenshot:
            raise HarnessError(f"{self.provider.id} needs frames, and the executor gives none.")
        await self.tracer.saw(seen)
        return seen

    async def _stopped(self, request: Request) -> Ending | None:
        if (rule := matching_rule(self.stop_when, request.observation)) is None:
            return None
        self.tracer.notice(f"stopWhen matched: {rule}", status="matched")
        ending = Ending("goal_satisfied", f"The stop condition {rule} held.")
        self.tracer.recorder.conclude(ending)
        await debrief(self.tracer, self.provider, attrs.evolve(request, context_hint=None))
        return ending

    async def _ask(self, request: Request) -> Turn | Ending:
        """Get a turn and account for it. An interruption or a cap ends it before it is heard."""
        recorder = self.tracer.recorder
        self.tracer.enter("asking the model")
        for _ in range(_ATTEMPTS):
            with time_limit(PROVIDER_SECONDS, trio.CancelScope()):
                try:
                    turn = await self._next_turn(request)
                except AdapterLimit as limit:
                    reason = self.tracer.censor.diagnostic(f"The provider stopped: {limit}")
                    return Ending("budget_reached", reason, "adapter_limit")
                except UnusableReply as error:
                    recorder.use(error.usage)
                    raise
                except (trio.Cancelled, HarnessError):
                    # The vendor may bill a request that got no reply, so its cost is unknown.
                    unaccounted = recorder.use(Usage())
                    raise
                break
            self.tracer.notice("The model stalled")
            if unaccounted:
                return unaccounted
        else:
            raise HarnessError(f"The model twice gave no answer in {PROVIDER_SECONDS} s.", "outage")
        recorder.count("turns")
        over_cap = recorder.use(turn.usage or Usage())
        return INTERRUPTED[turn.interruption] if turn.interruption else over_cap or turn

    async def _next_turn(self, request: Request) -> Turn:
        waits = LimitWaits()
        while True:
            try:
                return await self.provider.next_turn(request)
            except ProviderError as error:
                if not await wait_for_reset(self.tracer.recorder, waits, error.reply):
                    raise

    async def _unsafe(self, turn: Turn) -> Ending | None:
        for check in turn.pending_safety_checks:
            self.tracer.notice(f"Safety check: {check.code}", check.message)
            request = ApprovalRequest(check.id, "safety", check.code or "")
            if (await self.tracer.recorder.approve(request)).decision != "accept":
                fix = f"to accept it, allow `safety:{request.subject}` in policies.approval"
                return Ending("blocked_approval", f"A safety check was declined; {fix}.")
        return None

    def _finished(self, turn: Turn) -> Ending | None:
        if turn.actions and not turn.done:
            return None
        recorder = self.tracer.recorder
        recorder.declared_outcome = outcome = declared_outcome(turn)
        if (wanted := recorder.input.scenario.success_text) and outcome in (None, "reached"):
            return judge_by_success_text(wanted, turn.message or "")
        reason = self.tracer.censor(turn.message or "") or "It stopped without a word."
        if self.stop_when and outcome in (None, "reached"):
            return Ending("step_failed", f"It finished, but no stopWhen rule held. {reason}")
        return Ending("gave_up" if outcome == "not_reached" else "goal_satisfied", reason)

    async def _act(self, batch: Sequence[Action]) -> str | None:
        """Perform actions in order, and return what the model must be told of them."""
        told = []
        for action in batch:
            await trio.lowlevel.checkpoint_if_cancelled()
            self.tracer.enter("acting")
            try:
                await self._execute(action)
            except ActionFailed as error:
                self.tracer.not_done("Skipped", action, error)
                told.append(f"`{title(action)}` failed: {error}")
            except ActionRejected as error:
                self.tracer.not_done("Rejected", action, error)
                told.append(f"`{title(action)}` and what followed it were not done: {error}")
                break
        return "\n".join(told) or None

    async def _execute(self, action: Action) -> None:
        """A material action is never tried twice or timed out: it may have had its effect."""
        patience = EXECUTOR_SECONDS + (action.ms / 1000 if isinstance(action, Wait) else 0)
        try:
            with clock.move_on_after(patience if is_idle(action) else math.inf) as stall:
                await self.executor.execute(action)
        except (ActionFailed, ActionRejected):
            raise
        except BaseException:
            self.tracer.acted(action)
            self.tracer.enter("acting")
            raise
        if stall.cancelled_caught:
            raise ActionFailed("it stalled")
        self.tracer.acted(action)
