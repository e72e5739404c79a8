"""Holds an actor to the contract, by running it to its end and then cutting it short."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import msgspec
import psutil
import trio
from trio_util import run_and_cancelling

from playcall.agents.approvals.policy import ApprovalPolicy
from playcall.agents.contract import ApprovalRequest, Decision
from playcall.agents.secrets.redaction import Redaction
from playcall.harness.actors.contract import ActorInput, ActorResult
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.evidence.rundir import TRACE_FILE
from playcall.harness.evidence.trace import Trace, contradictions, decode_trace, encode
from playcall.harness.execution.participant import WorkerContext, input_for
from playcall.harness.execution.shard import redaction_for
from playcall.harness.lab.definition import Lab, load_lab
from playcall.harness.lab.personas import Persona, Traits
from playcall.harness.planning.digests import Digests
from playcall.harness.planning.plan import Participant
from playcall.harness.planning.planner import make_plan
from playcall.harness.resources.budget import Budget, TotalSpend
from playcall.harness.resources.disk import DiskMonitor
from playcall.harness.resources.shared import Shared
from playcall.harness.workspaces.attempts import Workspaces
from playcall.harness.workspaces.sandboxes import open_sandboxes
from playcall.ports.results import ScriptRequest
from playcall.supervision.abort import Abort
from playcall.supervision.script import run_script

PATIENCE = 20.0
"""The seconds that an actor gets to stop."""

# Only the hooks know that this is a secret, so an actor that redacts by itself lets it through.
_PLANTED = "heron-lantern-4417"
_PERSONA = Persona(
    id="conformance",
    name="Conformance Persona",
    summary=f"Your library card's password is {_PLANTED}.",
    traits=Traits("low", "medium", "keyboard_first"),
)


@attrs.frozen
class _RecordingPolicy(ApprovalPolicy):
    answers: list[str] = attrs.field(factory=list)

    def on_request(self, request: ApprovalRequest, cwd: Path) -> Decision:
        self.answers.append((answer := super().on_request(request, cwd)).decision)
        return answer


async def check_conformance(
    lab: Lab | str | os.PathLike[str],
    *,
    supplied: Mapping[str, Any] | None = None,
    patience: float = PATIENCE,
) -> list[str]:
    """Return how the actors of a live lab break the contract. An empty list is a pass.

    Each actor gets the first case five times: to its end, with no time, aborted at once,
    aborted half-way, and cancelled. Whether it does the task well is not looked at.
    """
    lab = lab if isinstance(lab, Lab) else load_lab(lab)
    if not lab.live:
        raise HarnessError("the check really runs the actors, so the lab must say `mode: live`")
    plan, breaches = make_plan(lab, supplied=supplied), list[str]()
    with tempfile.TemporaryDirectory(prefix="playcall-conformance-") as folder:
        root = Path(folder).resolve()  # noqa: ASYNC240
        # This starts the watchdog, which would otherwise pass for a process left behind.
        await run_script(ScriptRequest("watchdog", ":", folder, {}))
        async with open_sandboxes(plan, root, root / "run") as sandboxes:
            context = WorkerContext(
                plan=plan,
                digests=Digests(plan),
                run_root=root / "run",
                scratch=root,
                redaction=redaction_for(plan, _PLANTED),
                budget=Budget.of(lab, TotalSpend().add),
                signal=Abort(),
                shared=Shared(),
                disk=DiskMonitor(),
                workspaces=Workspaces(plan, root, sandboxes),
            )
            for number in range(len(plan.seats)):
                await (checker := _Checker(context, plan[number], patience)).check()
                breaches += checker.breaches
    return breaches


class _Checker:
    def __init__(self, context: WorkerContext, who: Participant, patience: float) -> None:
        self.breaches: list[str] = []
        self._context = context
        self._who = who
        self._patience = patience

    async def check(self) -> None:
        began, aborted = trio.current_time(), ("harness_aborted",)
        await self._try("run to its end", ())
        half = (trio.current_time() - began) / 2
        await self._try("with no time", ("timed_out", "time_limit"), timeout_ms=0)
        await self._try("aborted at once", aborted, abort_after=0)
        await self._try("aborted half-way", (), abort_after=half)
        await self._try("cancelled", aborted, cancelled=True)

    async def _try(
        self,
        how: str,
        endings: tuple[str, ...],
        *,
        timeout_ms: int | None = None,
        abort_after: float | None = None,
        cancelled: bool = False,
    ) -> None:
        async with self._context.workspaces.open(self._who) as attempt:
            await attempt.prepare()
            name = f"{self._who.number}-{how.replace(' ', '-')}"
            input = self._input(attempt.path, name, timeout_ms)
            async with attempt.confine_actor():
                found = await self._run(input, endings, abort_after, cancelled)
        self.breaches += [f"{self._who.seat.arm.actor}, {how}: {fault}" for fault in found]

    async def _run(
        self,
        input: ActorInput,
        endings: tuple[str, ...],
        abort_after: float | None,
        cancelled: bool,
    ) -> list[str]:
        before, found, result = _children(), list[str](), None
        try:
            async with run_and_cancelling(_abort_after, input.signal, abort_after):
                seconds = input.timeout_ms / 1000 if abort_after is None else abort_after
                if abort_after == 0:
                    input.signal.abort()
                with trio.move_on_after(seconds + self._patience) as limit:
                    with trio.move_on_after(0 if cancelled else float("inf")):
                        result = await self._who.seat.actor.run(input)
        except* Exception as errors:
            found.append(f"it raised {errors.exceptions[0]!r} in place of returning a result")
        else:
            late = limit.cancel_called
            found += ["it did not stop"] if late else self._faults(input, result, endings)
        return found + [f"it left the process {it.pid} running" for it in _children() - before]

    def _input(self, cwd: Path, name: str, timeout_ms: int | None) -> ActorInput:
        input = input_for(self._context, self._who, cwd, name)
        policy = input.approval or ApprovalPolicy()
        goal = f"{input.scenario.goal}\nThe password is {_PLANTED}."
        return attrs.evolve(
            input,
            scenario=attrs.evolve(input.scenario, goal=goal),
            persona=input.persona or _PERSONA,
            approval=_RecordingPolicy(policy.mode, policy.allow),
            timeout_ms=input.timeout_ms if timeout_ms is None else timeout_ms,
            signal=Abort(),
        )

    def _faults(self, input: ActorInput, result: object, endings: tuple[str, ...]) -> Iterator[str]:
        folder = input.run_root / input.folder
        try:
            trace = decode_trace((folder / TRACE_FILE).read_bytes())
        except (OSError, msgspec.DecodeError) as error:
            yield f"it left no valid {TRACE_FILE}: {error}"
            return
        yield from contradictions(trace)
        if endings and not {trace.completion_reason, trace.stop_cause} & {*endings}:
            yield f"it ended as {trace.completion_reason}, not {endings[0]}"
        if trace.completion_reason in ("actor_error", "harness_error") and not trace.stop_cause:
            yield f"it ended as {trace.completion_reason}, which proves nothing: {trace.reason}"
        if isinstance(result, ActorResult):
            yield from _result_faults(result, trace)
        elif not endings:
            yield "it returned no ActorResult"
        yield from self._trace_faults(input, trace)
        for path in folder.glob("*.*"):
            text = path.read_text(errors="replace")
            if leak := "the planted secret" if _PLANTED in text else Redaction().leak_in(text):
                yield f"{path.name} holds {leak}"

    def _trace_faults(self, input: ActorInput, trace: Trace) -> Iterator[str]:
        actor, policy = self._who.seat.actor, input.approval
        assert input.persona
        assert isinstance(policy, _RecordingPolicy)
        if trace.capabilities != actor.capabilities() or trace.lane != self._who.seat.arm.route:
            yield "the trace's capabilities or lane are not the actor's"
        if actor.uses_model and trace.persona.traits_applied != input.persona.traits_applied:
            yield "the persona did not reach the prompt"
        recorded = (item.status for item in trace.items if item.kind == "approval")
        if not all(answer in recorded for answer in policy.answers):
            yield "an answer of the approval policy is not among the items"
        for frame in filter(None, (item.screenshot_ref for item in trace.items)):
            if Path(frame.path).is_absolute() or not (input.run_root / frame.path).is_file():
                yield f"the frame {frame.path} is not in the run directory"


def _result_faults(result: ActorResult, stored: Trace) -> Iterator[str]:
    if decode_trace(encode(result.trace)) != stored:
        yield "the result's trace is not the stored one"
    if not (result.events_path.is_file() and result.transcript_path.is_file()):
        yield "the events or the transcript are missing"
    elif not result.transcript_path.read_text("utf-8").endswith(result.tail):
        yield "the tail is not the end of the transcript"


async def _abort_after(signal: Abort, seconds: float | None) -> None:
    if seconds is not None:
        await trio.sleep(seconds)
        signal.abort()


def _children() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))
