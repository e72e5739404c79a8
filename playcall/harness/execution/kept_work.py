"""Puts one participant's work back in a workspace from its patch, and reviews it anew."""

import re
from pathlib import Path

import msgspec
import trio

from playcall.harness.actors.contract import ActorInput
from playcall.harness.actors.folder import Evidence
from playcall.harness.evidence.outcomes import (
    ABORTED,
    STATUS,
    CompletionReason,
    Ending,
    HarnessError,
    excluded,
)
from playcall.harness.evidence.reading import beside, read_file
from playcall.harness.evidence.rows import GRADER_CALL, Receipt, Row
from playcall.harness.evidence.rundir import DIFF_FILE, EVENTS_FILE, PATCH_FILE, RunDirectory
from playcall.harness.evidence.trace import CHECK_ID, Trace, Work, now
from playcall.harness.execution.participant import WorkerContext, input_for, row_of
from playcall.harness.execution.review import Review
from playcall.harness.planning.plan import Participant
from playcall.harness.workspaces.attempts import Attempt, LabChangedError
from playcall.harness.workspaces.commands import last_line, run_command
from playcall.harness.workspaces.in_image import attempt_class
from playcall.supervision.abort import until_aborted

_PATCH = ".playcall-patch"
# Outside a repository, Git reads no settings or attributes that would have it rewrite a file.
_APPLY = f"GIT_DIR=/dev/null git apply --whitespace=nowarn {_PATCH} && rm {_PATCH}"
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}


async def review_again(
    context: WorkerContext, who: Participant, source: RunDirectory, old: Row
) -> Row:
    """Write the new evidence under the context's root, and return the new row.

    Raises:
        HarnessError: The workspace cannot be prepared, which says nothing about this work.
    """
    folder = old.trace_path.rpartition("/")[0]
    trace, events = source.trace(old), read_file(source, beside(old, EVENTS_FILE))
    work = _undo_review(trace, events)
    if old.digests and old.exclusion != "patch":
        if old.check == "passed":
            work.passed_check = work.passed_check or old.digests.check
        elif old.check:
            work.failed_check = work.failed_check or old.digests.check
    digests = context.digests.of(who.seat, who.case)
    async with context.workspaces.open(who, attempt_class(who.case)) as attempt:
        hidden = source.path, *context.plan.answers(who.case)
        input = input_for(context, who, attempt.path, folder, hidden)
        (evidence := Evidence(input)).folder.mkdir(exist_ok=True)
        evidence.write(EVENTS_FILE, events)
        evidence.log({"event": "rescored", "at": now()})
        evidence.log(Receipt(call=GRADER_CALL))  # The last grader's is accounted for elsewhere.
        diff = source.path / beside(old, DIFF_FILE)
        review = Review(attempt, input, trace)
        ending = await _restore(attempt, input, work, diff.with_name(PATCH_FILE))
        if ending is None:
            await review.again(diff.read_text(errors="replace") if diff.exists() else "")
            ending = _doubt(trace, work, attempt.check or "", digests.check)
        if ending:
            trace.adapter_score = None
            evidence.amend(trace, ending)
            evidence.store(trace)
    row = row_of(who, old.case, input, trace, review.feedback)
    row.index, row.usage, row.cost = old.index, old.usage, old.cost
    row.refused_hosts, row.digests, row.grading = old.refused_hosts, digests, review.grading
    return row


def _undo_review(trace: Trace, events: bytes) -> Work:
    """Make a trace what it was when its actor ended."""
    if trace.work is None:  # It had no review, or one that kept the first ending only as an event.
        ended = re.findall(rb'^\{"event":"ended",.*"as":"(\w+)"\}$', events, re.MULTILINE)
        first = msgspec.convert(ended[-1].decode(), CompletionReason) if ended else None
        if first is None:
            raise HarnessError("the events of a participant do not say how it ended")
        is_own = first == trace.completion_reason and not trace.check
        reason = trace.reason if is_own or STATUS[first] != "passed" else "The actor finished."
        trace.work = Work(first, reason, trace.stop_cause, "There is no patch" in trace.reason)
    work = trace.work
    trace.completion_reason, trace.stop_cause = work.completion_reason, work.stop_cause
    trace.status, trace.reason = STATUS[work.completion_reason], work.reason
    trace.exclusion = trace.check = trace.adapter_score = None
    trace.withheld, trace.rewards = (), {}
    trace.items = [item for item in trace.items if item.id != CHECK_ID]
    return work


async def _restore(attempt: Attempt, input: ActorInput, work: Work, patch: Path) -> Ending | None:
    """Return the participant's ending if its work is not there to be judged."""
    ending: Ending | None = ABORTED

    async def apply() -> None:
        nonlocal ending
        await attempt.prepare()
        if has_patch:
            await trio.to_thread.run_sync(attempt.work.put, _PATCH, patch)
            async with attempt.confine(attempt.work):
                _, result = await run_command(_APPLY, attempt.work.path, _NO_SETTINGS)
            if result.exit_status:
                ending = excluded("patch", f"Its patch does not apply: {last_line(result.output)}")
                return
        ending = None

    if not (has_patch := await trio.Path(patch).exists()) and work.needs_patch:
        return excluded("patch", "There is no patch of its work.")
    try:
        await until_aborted(input.signal, apply)
    except LabChangedError:
        raise
    except HarnessError as error:
        raise HarnessError(f"the case {attempt.case.id!r} cannot be rescored: {error}") from error
    return ending


def _doubt(trace: Trace, work: Work, check: str, check_digest: str) -> Ending | None:
    """Exclude work whose verdict may come from what its patch leaves out."""
    if not trace.check or trace.exclusion or STATUS[work.completion_reason] != "passed":
        return None
    passes = trace.check == "passed"
    earlier = work.passed_check, work.failed_check
    agreed, disagreed = earlier if passes else earlier[::-1]
    if agreed == check_digest:
        return None
    has_turned = disagreed == check_digest
    is_new_failure = not passes and (work.passed_check or not work.failed_check)
    # Most agents commit, and few checks look at that.
    reads_git = re.search(r"\bgit(?:/| (?!apply))", check)
    if lacking := [
        name
        for name in work.left_out
        if has_turned or (reads_git if name == ".git" else is_new_failure)
    ]:
        names = ", ".join(lacking)
        return excluded("patch", f"Its patch lacks its changes to {names}, which may decide this.")
    return None
