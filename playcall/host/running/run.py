"""A session with real agents: start it, answer it, resume it, stop it."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Sequence

import attrs
import trio

from playcall.actors.judging.judge import named_outcome
from playcall.host.errors import Refused, RetryNeeded
from playcall.host.planning.plan import Plan
from playcall.host.report import OVER, CallRecord, Report, Status, Summary
from playcall.host.running.agent_calls import Crew
from playcall.host.running.leftovers import process_key
from playcall.host.running.limit_abort import Brake
from playcall.host.running.status import report_on
from playcall.host.running.tree import Act, Frame
from playcall.machine.states import AskState
from playcall.ports.values import Identity
from playcall.ports.wire import checked_text
from playcall.runtime.worktree import require_worktree
from playcall.supervision.abort import Abort
from playcall.supervision.process import end_leftovers, owned_by

_TITLE_LENGTH = 100


@attrs.frozen
class Engagement:
    """A root playbook and its task. A run has one, and a chat has one after another."""

    session_id: str
    playbook_id: str
    text: str
    stopped: bool = False


class Run:
    """Made by `open_run` or `reopen_run`. One call at a time; each returns where the run stands.

    A failure of the work, an abort and a limit are all reports. What is raised is `Refused`, when
    nothing ran; ``StoreError``; an error of your own observer; or your task's cancellation.
    """

    def __init__(self, crew: Crew, notices: Sequence[str] = ()) -> None:
        self.crew = crew
        self._notices = notices
        self.root: Frame | None = None
        self.title = crew.records.get("title", str)
        self._engagement = crew.records.get("engagement", Engagement)
        self._roots = sum(1 for _ in crew.records.under("root", str))
        self._busy = False
        self._aborted = False
        if crew.records.store is not None:
            crew.on_spend = lambda: self._summarise("running")

    @property
    def session_id(self) -> str:
        return self.crew.records.session_id

    @property
    def plan(self) -> Plan:
        return self.crew.plan

    @property
    def calls(self) -> list[CallRecord]:
        """Each agent call of the session, with its state, tokens and cost."""
        return list(self.crew.meter.calls.values())

    @property
    def report(self) -> Report:
        meter = self.crew.meter
        report = Report(session_id=self.session_id, status="running", spend=meter.spend)
        report = report if self._busy else self.standing()
        return attrs.evolve(report, max_usd=meter.cap, declined=tuple(self.crew.declined.all))

    async def start(self, text: str = "", *, abort: Abort | None = None) -> Report:
        """Give the playbook its task, which one without ``input`` does not need."""
        if self._engagement is not None or self.plan.root is None:
            raise Refused(f"session {self.session_id} has already begun")
        if self.plan.playbook.input and not checked_text(text, "the task").strip():
            raise Refused(f"{self.plan.root} needs a task, and the text is blank")
        if self.plan.playbook.changes and (git := self.crew.settings.git):
            await require_worktree(git, str(self.plan.cwd), self.plan.playbook, self.session_id)
        async with self.turn(abort, text):
            await self.engage(self.plan.root, text)
        return self.report

    async def reply(
        self, text: str, *, question_id: str | None = None, abort: Abort | None = None
    ) -> Report:
        """Answer a pending question, at whatever depth. ``question_id`` picks among several."""
        question_id = self._question_for(checked_text(text, "the reply"), question_id)
        async with self.turn(abort):
            await self.act(lambda frame: frame.tell(text, question_id))
        return self.report

    async def resume(self, *, retry: bool = False, abort: Abort | None = None) -> Report:
        """Go on from the step that stopped. A run that waits or has finished only reports.

        Raises:
            RetryNeeded: A crash interrupted a step that is not ``idempotent``, and ``retry`` is
                not set. `Report.repeats` names it.
        """
        async with self.turn(abort):
            self.check_resumable(retry=retry)
            await self.go_on()
        return self.report

    async def stop(self) -> Report:
        """End the run for good, calling no agent, and end the servers that its scripts detached.

        A run that is over keeps its status.
        """
        async with self.turn(None, spending=False):
            await self.disengage()
            await end_leftovers(process_key(self.crew.records))
        return self.report

    # The rest is what those four are made of. The Captain shell makes its turns of it too.

    @contextlib.asynccontextmanager
    async def turn(
        self, abort: Abort | None, text: str = "", *, spending: bool = True
    ) -> AsyncIterator[None]:
        if self._busy:
            raise Refused(f"session {self.session_id} is busy")
        caveat = self.crew.meter.begin() if spending else None
        if self.title is None:
            self.title = " ".join(text[: 4 * _TITLE_LENGTH].split())[:_TITLE_LENGTH]
            self.crew.records.put("title", self.title)
        self._busy = True
        self.crew.brake = Brake(abort)
        self._summarise("running")
        try:
            notices, self._notices = self._notices, ()
            for notice in filter(None, (*notices, caveat)):
                await self.crew.observer.notice(notice, None)
            with owned_by(process_key(self.crew.records)):
                yield
            if spending and self.crew.meter.account.passed and not self.crew.brake.limit:
                await self.crew.observer.notice(self.crew.meter.overspent(), None)
        finally:
            self._busy = False
            self._aborted = abort is not None and abort.aborted
            if self.crew.records.store is not None:
                self._summarise(self.standing().status)
                with trio.CancelScope(shield=True):
                    await self.crew.records.flush()

    def standing(self) -> Report:
        spend = self.crew.meter.spend
        if self.root is not None:
            report = report_on(self.root, self.session_id, self.crew.meter, self.crew.waits)
        else:
            status: Status = "idle" if self._engagement is None else "interrupted"
            report = Report(session_id=self.session_id, status=status, spend=spend)
        if self._engagement and self._engagement.stopped:
            return attrs.evolve(report, status="stopped", pending_questions=(), repeats=())
        if self._aborted and report.status in ("failed", "interrupted") and not report.repeats:
            return attrs.evolve(report, status="aborted")
        return report

    async def restore(self) -> None:
        session_id = self._engagement and self._engagement.session_id
        if session_id and (identity := await self.crew.records.identity_of(session_id)):
            self.root = await Frame.open(self.crew, identity)

    async def engage(self, playbook_id: str, text: str) -> None:
        await self.close()
        self.root = None
        root_id = self.session_id if self.plan.root else str(uuid.uuid4())
        self._keep(Engagement(root_id, playbook_id, text if text.strip() else "start"))
        self._roots += 1
        self.crew.records.put(f"root/{self._roots:09}", root_id)
        await self.go_on()

    def check_resumable(self, *, retry: bool, how: str = "resume with --retry") -> None:
        report = self.standing()
        if report.status in ("idle", "stopped"):
            raise Refused(
                f"session {self.session_id} is {report.status}: nothing is left to resume"
            )
        if report.repeats and not retry:
            raise RetryNeeded(
                f"{', '.join(report.repeats)} was cut short by a crash, and may have had effects; "
                f"look at {self.plan.cwd}, then {how} to run it again"
            )

    async def go_on(self) -> None:
        engagement = self._engagement
        assert engagement is not None
        if self.root is None:
            identity = Identity(engagement.session_id, engagement.playbook_id)
            self.root = await Frame.open(self.crew, identity)
            await self._say("started")
        await self.act(lambda frame: frame.go_on(engagement.text))

    async def act(self, act: Act) -> None:
        assert self.root is not None
        await self.root.at_floor(act)
        if self.root.result.outcome == "terminal" and not self.root.closed:
            await self.root.close(park=False)
            await self._say("finished")

    async def disengage(self) -> None:
        if self._engagement is None or self.standing().status in OVER:
            return
        self._keep(attrs.evolve(self._engagement, stopped=True))
        if self.root is not None:
            await self.root.close(park=False)
            await self._say("stopped")

    async def close(self) -> None:
        if self.root is not None and not self.root.closed:
            with trio.CancelScope(shield=True):
                await self.root.close(park=self.crew.records.store is not None)

    def _question_for(self, text: str, question_id: str | None) -> str:
        question_id = self.report.question(question_id).question_id
        if not text.strip():
            raise Refused("the reply is blank")
        assert self.root is not None
        state = self.root.floor().entry.playbook.working[question_id]
        if self.plan.captain or not isinstance(state, AskState):
            return question_id
        if len(state.choices) > 1 and not named_outcome(state, text):
            raise Refused(f"with no Captain to read it, reply one of: {', '.join(state.choices)}")
        return question_id

    def _keep(self, engagement: Engagement) -> None:
        self._engagement = engagement
        self.crew.records.put("engagement", engagement)

    def _summarise(self, status: Status) -> None:
        if self.crew.records.store is not None:
            summary = Summary(status, self.title or "", self.crew.meter.spend)
            self.crew.records.summarise(str(self.plan.cwd), summary)

    async def _say(self, what: str) -> None:
        assert self.root is not None
        await self.crew.observer.notice(f"◇ /{self.root.entry.command} {what}", None)
