"""Runs an actor's work, keeps its evidence, and sees to it that there is exactly one ending."""

from collections.abc import Awaitable, Callable
from typing import Literal

import attrs
import trio

from playcall.agents.approvals.policy import ApprovalPolicy
from playcall.agents.contract import ApprovalRequest, Decision, Item, Usage
from playcall.agents.cost.estimates import Estimate
from playcall.agents.secrets.redaction import digest
from playcall.harness.actors.contract import ActorInput, ActorResult
from playcall.harness.actors.folder import TAIL, Evidence
from playcall.harness.evidence import trace as records
from playcall.harness.evidence.outcomes import (
    ABORTED,
    STATUS,
    Ending,
    HarnessError,
    excluded,
    judge_by_success_text,
    shortage_behind,
)
from playcall.harness.evidence.trace import ItemKind, ScreenshotRef, Trace, TraceItem, now
from playcall.harness.lab.personas import COMPILER_VERSION
from playcall.harness.resources.budget import ParticipantAccount
from playcall.ports.errors import SpawnError, TeardownError, message_of, with_type
from playcall.supervision.clock import Timer
from playcall.supervision.timeouts import time_limit

_DECLINE = ApprovalPolicy()
_OF_THE_HARNESS = (HarnessError, SpawnError, TeardownError)
_OUTAGE_SHARE = 0.1
"""A deadline is not the agent's doing if it had been retrying for this share of its time."""
_NOTES = "Known secrets, secret shapes and local paths were replaced; personal data was not."


@attrs.frozen
class Driver:
    """What a trace says of the thing that made it."""

    provider: str
    protocol: records.Protocol
    lane: records.LaneKind
    capabilities: records.Capabilities
    counts: tuple[str, ...] = ()
    """The counts that the trace has even when they are zero."""


class Recorder:
    """What an actor's work writes to. Hand it raw text: it redacts, and then shortens.

    The attributes from ``ids`` to ``notes`` are the actor's to set, and go into the trace.
    """

    timer: Timer
    """Counts down the time that the work has left."""

    def __init__(self, input: ActorInput, driver: Driver, scope: trio.CancelScope) -> None:
        self.input = input
        self.evidence = Evidence(input)
        self.account = ParticipantAccount(input.budget)
        self.items: dict[str, TraceItem] = {}
        self.ending: Ending | None = None
        self.last_frame: ScreenshotRef | None = None
        self.ids: records.Ids | None = None
        self.counts: dict[str, int | float] = dict.fromkeys(driver.counts, 0)
        self.provider_version: str | None = None
        self.model_settings: records.ModelSettings | None = None
        self.declared_outcome: records.DeclaredOutcome | None = None
        self.debrief: records.Debrief | None = None
        self.billing_unknown = False
        """Whether a subscription may be paying: a call with no charge then has no known cost."""
        self.notes = _NOTES
        self.error_context = ""
        """What the notice of an error says besides its message, such as the phase of a loop."""
        self.censor: Callable[[str], str] = str
        """Takes out of the message of an error what only the actor knows to be private."""
        self.final_message = ""
        """What the scenario's success text is looked for in: by default, the last message."""
        self._driver = driver
        self._scope = scope
        self._frames = 0
        self._retrying_since: float | None = None

    def add(
        self, kind: ItemKind, title: str, text: str | None = None, status: str | None = None
    ) -> TraceItem:
        """Record something that is over, under the id ``<kind>-NNN``."""
        return self.put(TraceItem(self.next_id(kind), kind, "completed", title, status, text))

    def next_id(self, kind: ItemKind) -> str:
        return f"{kind}-{len(self.items) + 1:03}"

    def put(self, item: TraceItem) -> TraceItem:
        """Record an item, in the place of an earlier one with its id. It is redacted in place."""
        if (item.kind, item.status) != ("notice", "retrying"):
            self._retrying_since = None
        elif self._retrying_since is None:
            self._retrying_since = self._seconds_used()
        if item.kind == "message" and item.text:
            self.final_message = item.text
        if item.kind == "approval" and item.id not in self.items:
            self.count("approvals")
        self.items[item.id] = item
        self.evidence.clean_item(item)
        self.evidence.log({"event": "item", "item": item})
        return item

    async def on_item(self, item: Item, prefix: str = "", speaker: str = "") -> None:
        """Record an adapter's item. ``prefix`` keeps the ids of several turns apart."""
        if item.kind == "approval" and prefix + item.id in self.items:
            return  # The adapter's echo of what `approve` has recorded.
        title = f"{speaker}: {item.title}" if speaker else item.title
        entry = TraceItem(
            prefix + item.id, item.kind, item.lifecycle, title, item.status, item.text
        )
        if item.tool:
            entry.tool = records.ToolRef(*attrs.astuple(item.tool))
        if item.command:
            entry.command = records.CommandRef(*attrs.astuple(item.command))
        self.put(entry)

    def count(self, name: str, more: int = 1) -> None:
        """On the computer-use lane, ``materialActions`` decides what the deadline means."""
        self.counts[name] = self.counts.get(name, 0) + more

    async def frame(self, png: bytes) -> ScreenshotRef:
        """Store a frame, blurred if the lab says so, and count it. Put the result in an item."""
        method: Literal["none", "blurred"] = "none"
        if self.input.blur_frames:
            png, method = await self.input.redaction.redact_screenshot(png), "blurred"
        self._frames += 1
        name = f"screenshots/{self._frames:04}.png"
        (self.evidence.folder / "screenshots").mkdir(exist_ok=True)
        self.evidence.write(name, png)
        self.count("screenshots")
        self.last_frame = ScreenshotRef(f"{self.input.folder}/{name}".removeprefix("./"), method)
        return self.last_frame

    async def approve(self, request: ApprovalRequest, item_id: str | None = None) -> Decision:
        """Put a request to the policy, and record the answer. ``deny-all`` ends the work."""
        policy = self.input.approval or _DECLINE
        try:
            answer = policy.on_request(request, self.input.cwd)
        except Exception as error:
            answer = Decision("decline", f"the approval policy failed: {message_of(error)}")
        title = f"{request.tool}: {request.subject}" if request.subject else request.tool
        name = item_id or self.next_id("approval")
        self.put(TraceItem(name, "approval", "completed", title, answer.decision, answer.reason))
        if policy.mode == "deny-all":
            self.end(Ending("blocked_approval", f"The approval policy denied {title}"))
        return answer

    def use(self, usage: Usage, call: int | None = None, *, final: bool = True) -> Ending | None:
        """Account for one model request or, given its number, take a call's running total.

        Returns the ending that a spend cap demands: return it from the work, or `end` with it.
        """
        if self.billing_unknown:
            usage = attrs.evolve(usage, model=None)
        if call is None:
            tokens = usage.input, usage.output, usage.cached_input, usage.cache_write_input
            self.account.turns.append(records.TurnUsage(*tokens))
            call = -len(self.account.turns)
        before = self.account.usd
        ending = self.account.enter(call, usage, final=final)
        if self.account.usd != before:  # So that a crash does not lose track of the money.
            self.evidence.log(self.account.receipt(call))
        return ending

    def use_or_end(self, usage: Usage, call: int, *, final: bool = False) -> None:
        """Take a call's running total, and end the work if a spend cap demands that.

        Only a call that ended well is ``final``: no other is blamed for missing usage.
        """
        if ending := self.use(usage, call, final=final):
            self.end(ending)

    def conclude(self, ending: Ending) -> None:
        """Settle the ending, if it is the first. The work goes on, but cannot change it."""
        self.ending = self.ending or self._interruption() or ending

    def end(self, ending: Ending) -> None:
        """Conclude, and cancel the work."""
        self.conclude(ending)
        self._scope.cancel()

    def fail(self, error: BaseException) -> None:
        """Conclude with an error, and leave a notice that has its message but no stack."""
        while isinstance(error, BaseExceptionGroup):
            error = (error.subgroup(_OF_THE_HARNESS) or error).exceptions[0]
        ours = isinstance(error, _OF_THE_HARNESS)
        message = self.censor((ours and message_of(error)) or with_type(error))
        text = f"{message}\n{self.error_context}".strip()
        notice = TraceItem(self.next_id("notice"), "notice", "completed", "Error", "error", text)
        notice.screenshot_ref = self.last_frame
        self.put(notice)
        if shortage := shortage_behind(error):
            ending = excluded(shortage, message)
        elif isinstance(error, HarnessError):
            ending = excluded(error.exclusion, message)
        elif ours:
            ending = excluded("launch" if isinstance(error, SpawnError) else "harness", message)
        else:
            ending = Ending("actor_error", message)
        if isinstance(error, TeardownError):
            self.ending = ending
        self.conclude(ending)

    def _interruption(self) -> Ending | None:
        if self.input.signal.aborted:
            return ABORTED
        if self.timer.left and not self._scope.cancel_called:
            return None
        reason = f"Its time of {self.input.timeout_ms / 1000:g} s ran out."
        since = self._retrying_since
        if since is not None and since <= (1 - _OUTAGE_SHARE) * self._seconds_used():
            return excluded(
                "outage", f"{reason} Its provider had been failing since {since:.0f} s."
            )
        if self._driver.lane != "computer-use":
            return Ending("timed_out", reason)
        acted = self.counts.get("materialActions")
        return Ending("budget_reached" if acted else "timed_out", reason, "time_limit")

    def _seconds_used(self) -> float:
        """By the participant's own clock, which stands still while it waits for a limit."""
        return self.input.timeout_ms / 1000 - self.timer.left

    def _result(self, prompt: str, started_at: str) -> ActorResult:
        driver, evidence, account = self._driver, self.evidence, self.account
        ending = self.ending or self._interruption() or ABORTED
        if ending.completion_reason == "turn_completed" and self.input.scenario.success_text:
            ending = judge_by_success_text(self.input.scenario.success_text, self.final_message)
        ids = evidence.clean_all(self.ids) if self.ids else records.Ids()
        ids.model = ids.model or ((model := account.model) and evidence.clean(model))
        frames = self.last_frame.redaction if self.last_frame else "n/a"
        if (estimate := account.estimated_cost()) and self.billing_unknown:
            estimate = Estimate(reason="account_billing_unknown", model_id=ids.model).to_json()
        trace = Trace(
            schema=records.TRACE_SCHEMA,
            provider=driver.provider,
            provider_version=self.provider_version and evidence.clean(self.provider_version),
            protocol=driver.protocol,
            lane=driver.lane,
            persona=self._persona(prompt),
            redaction=records.RedactionNote(
                "passed", "raw" if frames == "none" else frames, self.notes
            ),
            started_at=started_at,
            completed_at=now(),
            duration_ms=int(self._seconds_used() * 1000 + 0.5),
            status=STATUS[ending.completion_reason],
            completion_reason=ending.completion_reason,
            stop_cause=ending.stop_cause,
            exclusion=ending.exclusion,
            reason=evidence.reason(ending),
            ids=ids,
            counts=self.counts,
            items=list(self.items.values()),
            token_usage=account.token_usage(),
            estimated_cost=estimate and evidence.clean_all(estimate),
            interaction_usage_incomplete=account.incomplete() or None,
            model_settings=self.model_settings,
            declared_outcome=self.declared_outcome,
            debrief=self.debrief and evidence.clean_all(self.debrief),
            capabilities=driver.capabilities,
        )
        evidence.log({"event": "ended", "at": trace.completed_at, "as": trace.completion_reason})
        return ActorResult(trace, evidence.folder, evidence.store(trace)[-TAIL:], account.spend)

    def _persona(self, prompt: str) -> records.TracePersona:
        persona, clean = self.input.persona, self.evidence.clean
        prompt_digest = digest(prompt, 12 if self._driver.lane == "terminal" else 16)
        # Traits count as applied only if the prompt really has them.
        if persona is None or persona.section not in prompt:
            return records.TracePersona(clean(persona.id) if persona else "none", (), prompt_digest)
        text = clean(raw := persona.section)
        brief = records.Brief(
            COMPILER_VERSION, text, digest(raw, 12), text != raw, persona.source_digest
        )
        applied = tuple(map(clean, persona.traits_applied))
        return records.TracePersona(clean(persona.id), applied, prompt_digest, brief)


async def record(
    input: ActorInput,
    driver: Driver,
    work: Callable[[Recorder], Awaitable[Ending]],
    *,
    prompt: str,
) -> ActorResult:
    """Run ``work`` under the input's deadline and abort, and write the participant's evidence.

    The first ending wins: the one that ``work`` returns or concludes, the deadline, the abort
    or an exception. `HarnessError`, a program that will not start or stop, and a machine that is
    out of room give ``harness_error``, which excludes the participant; any other exception gives
    ``actor_error``, which fails it. Trio's cancellation goes on its way, once the trace of an
    aborted participant is written.

    Args:
        prompt: All that the model is told at first. Only its digest is stored.
    """
    started_at = now()
    scope = trio.CancelScope()
    recorder = Recorder(input, driver, scope)
    stub = input.redaction.prompt_for_log(prompt)
    recorder.evidence.begin({"event": "started", "at": started_at, "prompt": stub})
    try:
        with (
            input.signal.cancelling(scope),
            time_limit(input.timeout_ms / 1000, scope) as recorder.timer,
        ):
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
                recorder.conclude(await work(recorder))
            except Exception as error:
                recorder.fail(error)
    finally:
        result = recorder._result(prompt, started_at)
    return result
