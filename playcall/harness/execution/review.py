"""What follows an actor's work: the patch, the check and the scorer."""

import contextlib
import copy
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import trio

from playcall._wording import shorten
from playcall.harness.actors.contract import ActorInput
from playcall.harness.actors.folder import MAX_OUTPUT, Evidence, script_item, transcript
from playcall.harness.evidence.outcomes import ABORTED, Ending, excluded, shortage_behind
from playcall.harness.evidence.rows import Feedback, Spending
from playcall.harness.evidence.rundir import DIFF_FILE, PATCH_FILE
from playcall.harness.evidence.trace import (
    CHECK_ID,
    Trace,
    TraceItem,
    Work,
    exclusion_of,
    is_hollow,
    verdict_of,
)
from playcall.harness.execution.grader import Grader
from playcall.harness.planning.folders import CACHES, DERIVED
from playcall.harness.planning.model_scorer import ModelScorer
from playcall.harness.planning.scoring import ScoringContext, findings, may_be_the_works_fault
from playcall.harness.suites.formats import grade_output
from playcall.harness.suites.grading import Grade, by_exit_status
from playcall.harness.workspaces.attempts import Attempt, LabChangedError
from playcall.harness.workspaces.commands import last_line, run_command
from playcall.harness.workspaces.patch import TooLargeError, patched, stage
from playcall.ports.errors import GitError, PlaycallError, WorkflowError, message_of, with_type
from playcall.supervision.sandboxes.workspace import Change, Workspace
from playcall.supervision.signals import is_from_signal
from playcall.supervision.timeouts import time_limit

MAX_WITHHELD = 20

_NAMED_IN_REASON = 3


class Review:
    """Amends a trace in place, and stores it again."""

    def __init__(self, attempt: Attempt, input: ActorInput, trace: Trace) -> None:
        self.trace = trace
        self.feedback: list[Feedback] = []
        self._attempt = attempt
        self._scorer = attempt.shared.plan.scorer
        seat = attempt.shared.plan.grader
        self._grader = seat and Grader(seat, attempt, input)
        self._diff = ""
        self._input = input
        self._evidence = Evidence(input)
        self._remarks: list[str] = []
        self._may_patch, self._patched = trio.Event(), trio.Event()
        """A small patch is made while the check runs. Sooner, redaction would delay its start."""

    @property
    def grading(self) -> Spending | None:
        return self._grader.spending if self._grader else None

    async def run(self) -> None:
        trace = self.trace
        trace.work = Work(trace.completion_reason, trace.reason, trace.stop_cause, needs_patch=True)
        with self._in_time(math.inf), self._reading():
            changes = await self._attempt.changes()
            trace.work.left_out = _left_out(changes)
            if is_hollow(self.trace) and any(map(_is_work, changes)):  # It may work without a word.
                self._add(TraceItem("changes", "file_change", "completed", "Changed the workspace"))
            files = patched(changes)
            trace.work.needs_patch = bool(files)
            staged, is_copied = await self._stage(files) if files else ([], True)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_patch, staged)
                if not is_copied:  # The check shares the actor's files, and may write to them.
                    await self._wait_for_patch()
                with self._reading():
                    await self._judge(changes)
                self._may_patch.set()
        self._store()

    async def again(self, diff: str) -> None:
        """Judge work that has been put back from its patch."""
        self._diff = diff
        self._patched.set()
        with self._in_time(math.inf), self._reading():
            await self._judge(await self._attempt.changes())
        self._store()

    def _store(self) -> None:
        if self._remarks:
            said = " ".join(map(_sentence, [self.trace.reason, *self._remarks]))
            self.trace.reason = shorten(self._evidence.clean(said), MAX_OUTPUT)
        self._evidence.store(self.trace)

    def _end(self, ending: Ending) -> None:
        """Give the trace another ending, unless it is excluded already."""
        if not exclusion_of(self.trace):
            self._evidence.amend(self.trace, ending)

    def _conclude(self, ending: Ending) -> None:
        """An actor that did not finish keeps its own ending, and the row reports both."""
        if self.trace.status == "passed":
            self._end(ending)
        else:
            self._remarks.insert(0, ending.reason)

    @contextlib.contextmanager
    def _in_time(self, seconds: float) -> Iterator[None]:
        with time_limit(seconds, scope := trio.CancelScope()), self._input.signal.cancelling(scope):
            yield
        if scope.cancelled_caught and self._input.signal.aborted:
            self._end(ABORTED)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # The lab's own files raise HarnessError, so this may be the actor's doing.
            reason, cause = f"The work cannot be read: {error}", shortage_behind(error)
            self._conclude(excluded(cause, reason) if cause else Ending("step_failed", reason))

    @contextlib.contextmanager
    def _patching(self) -> Iterator[None]:
        with self._reading():
            try:
                yield
            except (TooLargeError, GitError) as error:
                self._remarks.append(f"There is no patch: {error}.")

    async def _stage(self, files: list[Change]) -> tuple[list[Change], bool]:
        """Return the files that can be patched, and whether they were copied for that."""
        attempt = self._attempt
        with self._patching():
            return files, await trio.to_thread.run_sync(stage, attempt.work, files, attempt.folder)
        return [], True

    async def _keep_patch(self, staged: list[Change]) -> None:
        attempt, evidence = self._attempt, self._evidence
        if staged:
            await self._may_patch.wait()
            with self._patching():
                patch, diff = await attempt.shared.patches.make(staged, attempt.folder, evidence)
                patch.chmod(0o600)
                shutil.move(patch, evidence.folder / PATCH_FILE)
                evidence.write(DIFF_FILE, diff.encode())
                self._diff = diff
        self._patched.set()

    async def _wait_for_patch(self) -> None:
        self._may_patch.set()
        await self._patched.wait()

    async def _judge(self, changes: list[Change]) -> None:
        """The check and the scorer each get as long as the actor had."""
        check = None if is_hollow(self.trace) else self._attempt.check
        if exclusion_of(self.trace) or not (check or self._scorer is not None):
            return
        seconds = self._input.timeout_ms / 1000
        workspace, withheld = await self._attempt.submit(changes, self._input.scenario.goal)
        if withheld:
            self.trace.withheld = tuple(map(self._evidence.clean, withheld[:MAX_WITHHELD]))
            more = len(withheld) - _NAMED_IN_REASON
            names = ", ".join(withheld[:_NAMED_IN_REASON]) + f" and {more:,} more" * (more > 0)
            self._remarks.append(f"Withheld from review: {names}.")
        if check:
            try:
                self._conclude(await self._check(check, workspace, seconds))
            except LabChangedError:
                raise
            except (OSError, PlaycallError) as error:
                if type(error) is WorkflowError:  # The code under test printed without end.
                    self._conclude(self._graded(Grade(False, f"The check failed: {error}.")))
                elif not (cause := shortage_behind(error)) and (
                    grade := await self._attempt.blame(str(error))
                ):
                    self._conclude(self._graded(grade))
                else:
                    self._conclude(excluded(cause or "check", f"The check cannot run: {error}"))
        if self._scorer is not None and not exclusion_of(self.trace):
            await self._wait_for_patch()
            folder = await self._attempt.for_scorer(workspace)
            problem: BaseException | str | None = "it ran out of time"
            with self._in_time(seconds):
                problem = await self._score(folder)
            if self._grader and self._grader.unpriced:
                self._end(self._grader.unpriced)
            if problem and not exclusion_of(self.trace):
                self._scorer_broke(problem)

    async def _check(self, command: str, workspace: Workspace, seconds: float) -> Ending:
        attempt, task, result = self._attempt, self._attempt.task, None
        seconds = task.check_timeout_ms / 1000 if task.check_timeout_ms else seconds
        await attempt.add_check_files(workspace)
        stdin, whole = task.check_input, bool(task.grader)
        try:
            async with attempt.confine(workspace):
                self._may_patch.set()
                with time_limit(seconds, trio.CancelScope()):
                    request, result = await run_command(
                        command, workspace.path, attempt.env, stdin, whole=whole
                    )
        finally:
            await self._wait_for_patch()  # What went wrong with that is concluded first.
        if result is None:
            self.trace.check = "timed_out"
            return Ending("timed_out", "The check ran out of time.")
        self._add(item := script_item(CHECK_ID, f"Check: {command}", request, result))
        if fault := await attempt.fault_of_check(command, result):
            return excluded("check", f"The check cannot run: {fault}.")
        said = last_line((item.command and item.command.output_tail) or "")
        grade = await attempt.grade() or grade_output(task, result)
        return self._graded(grade or by_exit_status(result.exit_status, said))

    def _graded(self, grade: Grade) -> Ending:
        self.trace.check = "passed" if grade.passed else "failed"
        self.trace.rewards = {self._evidence.clean(name): it for name, it in grade.rewards.items()}
        return Ending("goal_satisfied" if grade.passed else "step_failed", grade.reason)

    async def _score(self, folder: Path) -> BaseException | None:
        """Keep the scorer's findings, or return what it raised."""
        shown, scorer = copy.deepcopy(self.trace), self._scorer
        context = ScoringContext(self._attempt.case, shown, transcript(shown), folder, self._diff)
        score, feedback = None, list[Feedback]()
        try:
            if not (isinstance(scorer, ModelScorer) and self._grader):
                score, feedback = await findings(scorer, context)
            elif not is_hollow(shown):
                score = await scorer.grade(self._input.scenario.goal, context, self._grader.ask)
            self.trace.adapter_score = score and self._evidence.clean_all(score)
            self.feedback += map(self._evidence.clean_all, feedback)
        except (Exception, SystemExit) as error:
            if is_from_signal(error):
                raise
            return error
        return None

    def _scorer_broke(self, cause: BaseException | str) -> None:
        if isinstance(cause, str):
            problem = cause
        else:
            problem = (isinstance(cause, PlaycallError) and message_of(cause)) or with_type(cause)
        actual = shorten(self._evidence.clean(problem), MAX_OUTPUT)
        self.trace.adapter_score = None
        # No score could have saved one that has failed, and its failure may be what broke it.
        if verdict_of(self.trace) == "pass":
            # With nothing else to vouch for the work, excluding it would raise the pass rate.
            is_unproven = self.trace.completion_reason == "turn_completed"
            may_blame = is_unproven and not (self._grader or self._input.signal.aborted)
            if may_blame and not isinstance(cause, str) and may_be_the_works_fault(cause):
                self._end(Ending("step_failed", f"The scorer cannot read the work: {problem}"))
            else:
                self._end(excluded("scorer", f"The scorer broke: {problem}"))
        self.feedback.append(
            Feedback(
                summary="The scorer broke.", expected="A score.", actual=actual, owner="harness"
            )
        )

    def _add(self, item: TraceItem) -> None:
        self._evidence.clean_item(item)
        self._evidence.log({"event": "item", "item": item})
        self.trace.items.append(item)


def _sentence(text: str) -> str:
    """A reason may end in a program's last line, which would run into the next remark."""
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


def _left_out(changes: list[Change]) -> tuple[str, ...]:
    """What kinds of changes a patch does not hold."""
    work = [change for change in changes if _is_work(change)]
    kinds = {part for change in work for part in DERIVED.intersection(change.name.split("/"))}
    parents = {change.name.rpartition("/")[0] for change in changes}
    plain = (it for it in work if DERIVED.isdisjoint(it.name.split("/")))
    if any(it.after in ("folder", "other") and it.name not in parents for it in plain):
        kinds.add("empty folders or special files")
    return tuple(sorted(kinds))


def _is_work(change: Change) -> bool:
    """Looking around leaves caches too, and ``git status`` rewrites the index."""
    return change.name != ".git/index" and CACHES.isdisjoint(change.name.split("/"))
