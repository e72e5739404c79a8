"""One participant from start to row: its workspace, its actor, the check and the scorer."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs
import msgspec
import trio

from playcall._wording import shorten
from playcall.agents.secrets.redaction import Redaction
from playcall.harness.actors.contract import ActorInput, ActorResult, Scenario, Solution
from playcall.harness.actors.folder import Evidence
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.evidence.outcomes import ABORTED, Ending, HarnessError, shortage_behind
from playcall.harness.evidence.rows import Feedback, Row
from playcall.harness.evidence.rundir import TRACE_FILE
from playcall.harness.evidence.trace import Trace, exclusion_of, judged_status, score_of, verdict_of
from playcall.harness.execution.review import Review
from playcall.harness.lab.cases import Case
from playcall.harness.planning.digests import Digests
from playcall.harness.planning.plan import Participant, Plan, folder_of
from playcall.harness.resources.budget import Budget
from playcall.harness.resources.disk import DiskMonitor
from playcall.harness.resources.shared import Shared
from playcall.harness.workspaces.app import open_app
from playcall.harness.workspaces.attempts import Attempt, LabChangedError, Workspaces
from playcall.harness.workspaces.in_image import attempt_class
from playcall.ports.errors import PlaycallError
from playcall.ports.wire import Json
from playcall.supervision.abort import Abort, until_aborted
from playcall.supervision.timeouts import time_limit

OVERTIME = 60.0
"""Seconds after which an actor that ignores its deadline or an abort is cancelled."""
MAX_ROW_TEXT = 300
MAX_ROW_ENTRIES = 10


@attrs.frozen(kw_only=True)
class WorkerContext:
    """What the participants of one worker have in common."""

    plan: Plan
    digests: Digests
    first_folder: int = 0
    run_root: Path
    scratch: Path
    redaction: Redaction
    budget: Budget
    signal: Abort
    shared: Shared
    disk: DiskMonitor
    workspaces: Workspaces


async def run_participant(context: WorkerContext, participant: Participant) -> Row:
    """Run a participant. What goes wrong is in its row, unless it is the run that cannot go on."""
    case, digests = participant.case, context.digests.of(participant.seat, participant.case)
    if (label := context.redaction.redact_text(case.id)) != case.id:
        # Reports go by the label, and two ids may be redacted to the same words.
        label += digests.mark
    row = await _run(context, participant, label)
    row.digests = digests
    return row


async def _run(context: WorkerContext, participant: Participant, label: str) -> Row:
    plan, case, number = context.plan, participant.case, context.first_folder + participant.number
    folder = folder_of(number, participant.seat.arm.actor, label)
    scenario = plan.lab.scenario
    scripted = (
        case.check or scenario.check or case.setup or scenario.setup or plan.lab.subject.serve
    )
    if not (scripted or plan.scorer is not None or participant.seat.actor.uses_workspace):
        input = input_for(context, participant, context.scratch, folder)
        return _row(participant, label, input, await _act(participant, input), [])
    await until_aborted(context.signal, context.disk.wait_for_room)
    async with context.workspaces.open(participant, attempt_class(case)) as attempt:
        hidden = context.run_root, *plan.answers(case)
        input = input_for(context, participant, attempt.path, folder, hidden)
        async with context.disk.watching(attempt.folder) as disk:
            watched = attrs.evolve(input, disk=disk)
            result, review = await _in_workspace(participant, attempt, watched)
    if disk.ending:
        await until_aborted(context.signal, context.disk.wait_for_room)
        _store_with_ending(input, result.trace, disk.ending)
    row = _row(participant, label, input, result, review.feedback if review else [])
    row.grading = review.grading if review else None
    row.refused_hosts = _first_few(map(context.redaction.redact_text, attempt.refused_hosts))
    return row


def input_for(
    context: WorkerContext,
    participant: Participant,
    cwd: Path,
    folder: str,
    hidden: tuple[Path, ...] = (),
) -> ActorInput:
    lab, seat, case = context.plan.lab, participant.seat, participant.case
    goal = "\n\n".join(filter(None, (seat.actor.setup.entry.mission, case.goal)))
    return ActorInput(
        cwd=cwd,
        run_root=context.run_root,
        folder=folder,
        scenario=Scenario(case.id, context.plan.title or case.id, goal, case.success_text),
        solution=_solution(case) if seat.actor.sees_answers else None,
        timeout_ms=participant.timeout_ms,
        persona=seat.persona,
        lane_focus=seat.focus,
        approval=lab.policies.approval,
        hidden=hidden,
        redaction=context.redaction,
        blur_frames=lab.policies.redact_screenshots,
        model=seat.actor.setup.entry.model,
        signal=context.signal,
        budget=context.budget,
        shared=context.shared,
    )


def _solution(case: Case) -> Solution | None:
    if case.solution is None or (task := case.task) is None:
        return Solution(case.solution) if case.solution else None
    env = task.harbor.solution_env if task.harbor else {}
    return Solution(case.solution, task.solution_input, env)


async def _act(participant: Participant, input: ActorInput) -> ActorResult:
    actor = participant.seat.actor
    try:
        if actor.waits_only_in_record:
            return await actor.run(input)
        with time_limit(input.timeout_ms / 1000 + OVERTIME, trio.CancelScope()):
            result = await actor.run(input)
            if not isinstance(result, ActorResult):
                raise TypeError(f"the actor returned {type(result).__name__}, not an ActorResult")
            return result
    except Exception as error:
        return await _failure(participant, input, error)
    return await _failure(participant, input, Ending("timed_out", "It went on past its deadline."))


async def _failure(
    participant: Participant, input: ActorInput, cause: Exception | Ending
) -> ActorResult:
    async def fail(recorder: Recorder) -> Ending:
        if isinstance(cause, Ending):
            return cause
        raise cause

    seat = participant.seat
    driver = Driver(seat.arm.type, "json-stream", seat.arm.route, seat.actor.capabilities())
    return await record(input, driver, fail, prompt=input.prompt())


async def _in_workspace(
    participant: Participant, attempt: Attempt, input: ActorInput
) -> tuple[ActorResult, Review | None]:
    try:
        await until_aborted(input.signal, attempt.prepare)
        if input.signal.aborted:
            return await _failure(participant, input, ABORTED), None
        input = attrs.evolve(input, cwd=attempt.path)  # An image may have named it only now.
        if input.disk:
            input.disk.begin()
        async with open_app(attempt, input) as served, attempt.confine_actor():
            result = await _act(participant, served)
    except LabChangedError:
        raise
    except OSError as error:
        cause = shortage_behind(error) or "setup"
        problem = HarnessError(f"the workspace cannot be copied: {error}", cause)
        return await _failure(participant, input, problem), None
    except PlaycallError as error:
        return await _failure(participant, input, error), None
    review = Review(attempt, input, result.trace)
    await review.run()
    return result, review


def _store_with_ending(input: ActorInput, trace: Trace, ending: Ending) -> None:
    """Store a trace that may not have fitted on the disk, with the ending that this calls for."""
    evidence = Evidence(input)
    evidence.folder.mkdir(exist_ok=True)
    trace.adapter_score = None
    evidence.amend(trace, ABORTED if exclusion_of(trace) == "stopped" else ending)
    evidence.store(trace)


def _row(
    who: Participant, case: str, input: ActorInput, result: ActorResult, findings: list[Feedback]
) -> Row:
    row = row_of(who, case, input, result.trace, findings)
    row.add_spend(result.spend, result.spend)
    return row


def row_of(
    who: Participant, case: str, input: ActorInput, trace: Trace, findings: list[Feedback]
) -> Row:
    """All of a row that follows from the trace."""
    arm = who.seat.arm
    trace_path = f"{input.folder}/{TRACE_FILE}"
    status, score = judged_status(trace), trace.adapter_score
    verdict, reason = verdict_of(trace), trace.reason
    if status == "incomplete" and trace.status == "passed":
        reason = f"It neither acted nor said anything. {reason}"
    elif status == "passed" and score and score.status != "pass":
        reason = f"The score is {score.status}: {score.summary}"
    row = Row(
        id="/".join(filter(None, (arm.actor, arm.lane, case, str(who.repeat)))),
        index=who.number,
        actor=arm.actor,
        lane=arm.lane,
        persona=arm.persona,
        case=case,
        repeat=who.repeat,
        status=trace.status,
        completion_reason=trace.completion_reason,
        stop_cause=trace.stop_cause,
        verdict=verdict,
        exclusion=exclusion_of(trace),
        reason=shorten(reason, MAX_ROW_TEXT),
        duration_ms=trace.duration_ms,
        trace_path=trace_path,
        score=score_of(trace),
        rewards=trace.rewards,
        check=trace.check,
        withheld=trace.withheld,
    )
    if who.case.data:
        columns = Evidence(input).clean_all(who.case.data)
        row.data = {name: _brief(value) for name, value in columns.items()}
    if trace.counts.get("approvals"):
        asked = (item for item in trace.items if item.kind == "approval")
        row.declined = _first_few(item.title for item in asked if item.status == "decline")
    if candidates := [*_frictions(trace), *findings]:
        for candidate in candidates:
            candidate.evidence = (trace_path,)
        row.feedback = tuple(candidates)
    return row


def _brief(value: Json) -> Json:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return value if len(text) <= MAX_ROW_TEXT else shorten(text, MAX_ROW_TEXT)


def _first_few(texts: Iterable[str]) -> tuple[str, ...]:
    different = list(dict.fromkeys(texts))[:MAX_ROW_ENTRIES]
    return tuple(shorten(text, MAX_ROW_TEXT) for text in different)


def _frictions(trace: Trace) -> Iterator[Feedback]:
    def friction(summary: str, actual: str) -> Feedback:
        expected = "The participant reaches its goal unhindered."
        return Feedback(summary=summary, expected=expected, actual=actual, owner="unknown")

    if trace.completion_reason == "gave_up":
        yield friction("The participant gave up.", trace.reason)
    if trace.debrief and trace.debrief.report:
        for report in trace.debrief.report.friction_reports:
            yield friction("The participant reported friction.", report)
