"""What follows an actor's work: the diff, the check and the scorer."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from playcall._wording import shorten
from playcall.harness import workspace
from playcall.harness.contract import ActorInput
from playcall.harness.evidence import MAX_OUTPUT, Evidence, script_item, transcript
from playcall.harness.outcomes import ABORTED, STATUS, Ending, excluded
from playcall.harness.plan import Participant, Plan
from playcall.harness.rows import Feedback
from playcall.harness.rundir import DIFF_FILE
from playcall.harness.scoring import ScoringContext, consult
from playcall.harness.trace import (
    CHECK_ID,
    Trace,
    TraceItem,
    exclusion_of,
    is_hollow,
    now,
    verdict_of,
)
from playcall.ports.errors import PlaycallError
from playcall.ports.results import ScriptRequest
from playcall.supervision.script import run_script
from playcall.supervision.timeouts import time_limit

Confinement = Callable[[], contextlib.AbstractAsyncContextManager[object]]


class Review:
    """Amends a trace in place, and stores it again."""

    def __init__(self, plan: Plan, who: Participant, input: ActorInput, trace: Trace) -> None:
        self.trace = trace
        self.feedback: list[Feedback] = []
        self._plan = plan
        self._case = who.case
        self._input = input
        self._evidence = Evidence(input)

    async def run(self, source: Path | None, sandbox: Confinement) -> None:
        await self._keep_diff(source)
        check = self._case.check or self._plan.lab.scenario.check
        if check and self.trace.status == "passed" and not is_hollow(self.trace):
            ending = Ending("timed_out", "The check ran out of time.")
            with self._in_time():
                ending = await self._check(check, sandbox)
            self._end(ending)
        if self._plan.scorer is not None and not exclusion_of(self.trace):
            problem: str | None = "it ran out of time"
            with self._in_time():
                problem = await self._score()
            if problem and not exclusion_of(self.trace):
                self._scorer_broke(problem)
        self._evidence.store(self.trace)

    @contextlib.contextmanager
    def _in_time(self) -> Iterator[None]:
        """The check and the scorer each get as long as the actor had."""
        with time_limit(self._input.timeout_ms / 1000, scope := trio.CancelScope()):
            self._input.signal.attach(scope)
            try:
                yield
            finally:
                self._input.signal.detach(scope)
        if scope.cancelled_caught and self._input.signal.aborted:
            self._end(ABORTED)

    async def _keep_diff(self, source: Path | None) -> None:
        sides = source, self._input.cwd, self._plan.hidden, self._evidence.clean
        try:
            diff = await trio.to_thread.run_sync(workspace.changes, *sides)
        except (OSError, RecursionError) as error:
            diff = self._evidence.clean(f"The workspace cannot be read: {error}\n")
        else:
            if diff and is_hollow(self.trace):  # A program may work without a word.
                self._add(TraceItem("changes", "file_change", "completed", "Changed the workspace"))
        if diff:
            self._evidence.write(DIFF_FILE, diff.encode())

    async def _check(self, command: str, sandbox: Confinement) -> Ending:
        lab, cwd = self._plan.lab, self._input.cwd
        try:
            if files := self._case.check_files or lab.scenario.check_files:
                await trio.to_thread.run_sync(workspace.lay_over, lab.path(files), cwd)
            # Or only the last line would count, and failing tests above a linter would pass.
            script = f"set -e; {command}" if "\n" in command.strip() else command
            request = ScriptRequest(CHECK_ID, script, str(cwd), {"PLAYCALL_CASE": self._case.id})
            async with sandbox():
                result = await run_script(request, whole_tree=True)
        except (OSError, PlaycallError) as error:
            return excluded("check", f"The check cannot run: {error}")
        self._add(item := script_item(CHECK_ID, f"Check: {command}", request, result))
        if result.exit_status:
            output = (item.command and item.command.output_tail) or ""
            last_line = output.strip().rpartition("\n")[2]
            reason = f"The check exited with status {result.exit_status}. {last_line}"
            return Ending("step_failed", reason.strip())
        return Ending("goal_satisfied", "The check passed.")

    async def _score(self) -> str | None:
        """Keep the scorer's findings, or return what is wrong with it."""
        shown = copy.deepcopy(self.trace)
        context = ScoringContext(self._case, shown, transcript(shown), self._input.cwd)
        try:
            score, feedback = await consult(self._plan.scorer, context)
            self.trace.adapter_score = score and self._evidence.clean_all(score)
            self.feedback += map(self._evidence.clean_all, feedback)
        except (Exception, SystemExit) as error:
            return f"{type(error).__name__}: {error}"
        return None

    def _scorer_broke(self, problem: str) -> None:
        summary = shorten(self._evidence.clean(f"The scorer broke: {problem}"), MAX_OUTPUT)
        self.trace.adapter_score = None
        # No score could have saved one that has failed, and its failure may be what broke it.
        if verdict_of(self.trace) == "pass":
            self._end(excluded("scorer", summary))
        self.feedback.append(
            Feedback(
                summary="The scorer broke.", expected="A score.", actual=summary, owner="harness"
            )
        )

    def _add(self, item: TraceItem) -> None:
        self._evidence.clean_item(item)
        self._evidence.log({"event": "item", "item": item})
        self.trace.items.append(item)

    def _end(self, ending: Ending) -> None:
        trace = self.trace
        if not exclusion_of(trace):
            trace.exclusion = ending.exclusion
            trace.completion_reason, trace.stop_cause = ending.completion_reason, ending.stop_cause
            trace.status = STATUS[ending.completion_reason]
            trace.reason = shorten(self._evidence.clean(ending.reason), MAX_OUTPUT)
            self._evidence.log({"event": "reviewed", "at": now(), "as": trace.completion_reason})
