"""The steps that `Run` and the Captain shell both build their turns from."""

import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Sequence

import attrs
import trio

from playcall.host.errors import HandedOver, Refused, RetryNeeded
from playcall.host.planning.plan import Plan
from playcall.host.records import Records
from playcall.host.report import OVER, Report
from playcall.host.running.agent_calls import AgentCaller
from playcall.host.running.context import RunContext
from playcall.host.running.conversations import Conversations
from playcall.host.running.parked import give_answer, take_answers_and_timers
from playcall.host.running.status import report_on, report_with
from playcall.host.running.tree import Frame, FrameWork
from playcall.host.running.waking import Waker
from playcall.host.settings import Settings
from playcall.ports.errors import Interrupted
from playcall.ports.ports import Checkpoint
from playcall.ports.values import Identity
from playcall.supervision.abort import Abort
from playcall.supervision.background import in_background
from playcall.supervision.process import owned_by


@attrs.frozen
class RootTask:
    """A root playbook and its task. A run has one, and a chat has one after another."""

    session_id: str
    playbook_id: str
    text: str
    stopped: bool = False


class RunController:
    """Owns a session's root frame and its task. All that moves them happens inside a `turn`."""

    def __init__(self, plan: Plan, records: Records, settings: Settings | None = None) -> None:
        self.plan, self.records = plan, records
        self.context = RunContext(plan, records, settings or Settings())
        self.agents = AgentCaller(self.context, plan.cwd, Conversations(records))
        self.root: Frame | None = None
        self.task = records.get("engagement", RootTask)
        self._roots = len(list(records.under("root", str)))
        self._notices: Sequence[str] = ()
        self._busy = False
        self._aborted = False

    @property
    def report(self) -> Report:
        return report_with(self.context, "running") if self._busy else self.report_at_rest()

    def report_at_rest(self) -> Report:
        """Where the playbooks are while none is moving, even in the middle of a turn."""
        if self.root is not None:
            report = report_on(self.root, self.context)
        else:
            report = report_with(self.context, "idle" if self.task is None else "interrupted")
        if self.task and self.task.stopped:
            return attrs.evolve(
                report, status="stopped", pending_questions=(), due=None, repeats=()
            )
        if error := self.context.queueing.error:
            return attrs.evolve(report, error=error)
        if self.context.queueing.queued or self._handed_over(report):
            return attrs.evolve(report, status="queued", error=None)
        if self._aborted and report.status in ("failed", "interrupted") and not report.repeats:
            return attrs.evolve(report, status="aborted")
        return report

    def _handed_over(self, report: Report) -> bool:
        if report.error is None or report.repeats or self.context.inbox.aborted:
            return False
        cut_short = self.context.limits.handing_over and report.error.is_a(Interrupted)
        return cut_short or report.error.is_a(HandedOver)

    @contextlib.asynccontextmanager
    async def turn(
        self, abort: Abort | None, text: str = "", *, spending: bool = True
    ) -> AsyncIterator[None]:
        """Refuse other turns during the block, and store the session's summary afterwards."""
        context, records = self.context, self.records
        if self._busy:
            raise Refused(f"session {records.session_id} is busy")
        caveat = context.meter.begin() if spending else None
        records.entitle(text)
        context.queueing.note_taken()
        self._busy = True
        context.limits.begin_turn(abort)
        context.summarise("running")
        try:
            notices, self._notices = self._notices, ()
            for notice in filter(None, (*notices, caveat)):
                await context.observer.notice(notice, None)
            async with context.inbox.listening(context.limits.abort):
                with owned_by(records.process_key):
                    yield
            if spending and context.meter.account.passed and not context.limits.abort.limit:
                await context.observer.notice(context.meter.overspend_notice(), None)
        finally:
            self._busy = False
            if context.has_waker:
                context.live.show_questions([])
            self._aborted = context.inbox.aborted or (abort is not None and abort.aborted)
            if records.store is not None:
                report = self.report_at_rest()
                context.summarise(report.status, report.due)
                with trio.CancelScope(shield=True):
                    await records.flush()

    async def settle(self) -> None:
        """Store the summary of where the session stands, and run nothing."""
        async with self.turn(None, spending=False):
            pass

    async def restore(self, notices: Sequence[str] = ()) -> None:
        """Open the stored frames. The next turn begins by telling the observer ``notices``."""
        self._notices = notices
        if self.task and (identity := await self.records.identity_of(self.task.session_id)):
            self.root = await self._open(identity)

    async def start(self, playbook_id: str, text: str) -> None:
        """Run a new root playbook, in place of any earlier one."""
        await self.aclose()
        self.root = None
        self._take_task(playbook_id, text)
        await self.go_on()

    async def enqueue(self, playbook_id: str, text: str) -> None:
        """Store the task of a new session, and run nothing."""
        self.context.meter.begin()
        self.records.entitle(text)
        self._take_task(playbook_id, text)
        self.context.queueing.enqueue()
        self.context.summarise("queued")
        identity = Identity(self.records.session_id, playbook_id)
        await self.records.save(Checkpoint(identity, "ready", {}, ()))

    def _take_task(self, playbook_id: str, text: str) -> None:
        root_id = self.records.session_id if self.plan.root else str(uuid.uuid4())
        self._keep(RootTask(root_id, playbook_id, text if text.strip() else "start"))
        self._roots += 1
        self.records.put(f"root/{self._roots:09}", root_id)

    def check_resumable(self, *, retry: bool, how: str = "resume with --retry") -> None:
        report = self.report_at_rest()
        if (status := report.status) in ("idle", "stopped"):
            raise Refused(f"session {report.session_id} is {status}: nothing is left to resume")
        if report.repeats and not retry:
            raise RetryNeeded(
                f"{', '.join(report.repeats)} was cut short by a crash, and may have had effects; "
                f"look at {self.plan.cwd}, then {how} to run it again"
            )

    async def go_on(self) -> None:
        task = self.task
        assert task is not None
        new = self.root is None or self.context.queueing.queued
        self.context.queueing.begin_work()
        if new or self.report_at_rest().status not in ("waiting", *OVER):
            self.context.hook.has_news = True
        if self.root is None:
            self.root = await self._open(Identity(task.session_id, task.playbook_id))
        if new:
            await self._say("started")
        await self.on_active(lambda frame: frame.go_on(task.text))

    async def answer(self, question_id: str, text: str) -> None:
        assert self.root is not None
        await give_answer(self.root, self.context, self.on_active, question_id, text)

    async def take_answers_and_timers(self) -> None:
        if self.root is not None:
            await take_answers_and_timers(self.root, self.context, self.on_active)

    async def has_stored_answer(self) -> bool:
        if self.root is None or self.report_at_rest().status != "waiting":
            return False
        return bool(await self.context.inbox.stored_answers(self.root.open_questions()))

    async def let_go(self) -> None:
        """Leave the run due if an answer has come since its last turn."""
        if self.plan.root is None or self.records.store is None:
            return
        if await self.has_stored_answer():
            self.context.summarise("waiting", time.time())
            await self.records.flush()

    async def notify(self) -> None:
        """Run the hook. It may want to answer or resume, so release the session's lock first."""
        if self.context.hook.is_due:
            await self.context.hook.run_stopped(self.report)

    async def on_active(self, work: FrameWork, target: Frame | None = None) -> None:
        """As `Frame.on_active`, and close the root if that finishes it."""
        assert self.root is not None
        if self.context.has_waker:
            async with in_background(Waker(self.root, self.context).run):
                await self.root.on_active(work, target)
        else:
            await self.root.on_active(work, target)
        if self.root.result.outcome == "terminal" and not self.root.closed:
            await self.root.close(park=False)
            await self._say("finished")

    async def stop(self) -> None:
        """Give up the task for good, unless it is over."""
        if self.task is None or self.report_at_rest().status in OVER:
            return
        self._keep(attrs.evolve(self.task, stopped=True))
        if self.root is not None:
            await self.root.close(park=False)
            await self._say("stopped")

    async def aclose(self) -> None:
        if self.root is not None and not self.root.closed:
            with trio.CancelScope(shield=True):
                await self.root.close(park=self.records.store is not None)

    async def _open(self, identity: Identity) -> Frame:
        context = self.context  # A frame that referred to the controller would make a cycle.
        return await Frame.open(
            self.agents, identity, lambda it: take_answers_and_timers(it, context, it.on_active)
        )

    def _keep(self, task: RootTask) -> None:
        self.task = task
        self.records.put("engagement", task)

    async def _say(self, what: str) -> None:
        assert self.root is not None
        await self.context.observer.notice(f"◇ /{self.root.entry.command} {what}", None)
