"""Opening a session as its one owner, and starting, answering, resuming and stopping it."""

import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping

from playcall.actors.judging.judge import named_outcome
from playcall.actors.script import script_key
from playcall.agents.registry import make_agent
from playcall.files.text import StrPath
from playcall.host.errors import FunctionsMissing, Refused
from playcall.host.inbox import OpenQuestion
from playcall.host.observer import Observer
from playcall.host.planning.config import Config
from playcall.host.planning.functions import AgentChoice, Functions, with_functions
from playcall.host.planning.plan import Plan, Player
from playcall.host.planning.prepare import rebind
from playcall.host.planning.reload import require_same_call, revised
from playcall.host.planning.stored_plan import get_plan, put_plan
from playcall.host.planning.task import Task, task_text
from playcall.host.records import FORMAT, Records
from playcall.host.report import OVER, CallRecord, Report
from playcall.host.running.controller import RunController
from playcall.host.sessions import find_session
from playcall.host.settings import Settings
from playcall.host.worktrees import follow_move
from playcall.machine.playbook import Playbook
from playcall.machine.states import AskState
from playcall.ports.values import PendingQuestion
from playcall.ports.wire import checked_text
from playcall.runtime.worktree import require_worktree
from playcall.snapshot.store import SessionStore
from playcall.supervision.abort import Abort
from playcall.supervision.process import end_leftovers


class Run:
    """A session with real agents, made by `open_run` or `reopen_run`. It takes one call at a time.

    Each returns a `Report`, also after a failure, an abort or a limit. What is raised is `Refused`,
    when nothing ran; ``StoreError``; an error of your own observer; or your task's cancellation.
    """

    def __init__(self, controller: RunController) -> None:
        self._controller = controller

    @property
    def controller(self) -> RunController:
        """For the host's own modules."""
        return self._controller

    @property
    def session_id(self) -> str:
        return self._controller.records.session_id

    @property
    def plan(self) -> Plan:
        return self._controller.plan

    @property
    def calls(self) -> list[CallRecord]:
        """Each agent call of the session, with its state, tokens and cost."""
        return list(self._controller.context.meter.calls.values())

    @property
    def report(self) -> Report:
        return self._controller.report

    async def start(self, text: Task = "", *, abort: Abort | None = None) -> Report:
        """Give the playbook its task, which one without ``input`` does not need.

        If ``input`` is a map, the task is an object with those fields, or its JSON.
        """
        root, text = await self._checked(text)
        async with self._controller.turn(abort, text):
            await self._controller.start(root, text)
            await self._controller.take_answers_and_timers()
        return self.report

    async def enqueue(self, text: Task = "") -> Report:
        """Check and store the task as `start` would, and leave it for a worker or for `resume`."""
        await self._controller.enqueue(*await self._checked(text))
        return self.report

    async def _checked(self, task: Task) -> tuple[str, str]:
        """Return the root playbook's id and the task as text, if the run can begin."""
        if self._controller.task is not None or self.plan.root is None:
            raise Refused(f"session {self.session_id} has already begun")
        text = task_text(self.plan, task)
        if self.plan.playbook.changes and (git := self._controller.context.settings.git):
            await require_worktree(git, str(self.plan.cwd), self.plan.playbook, self.session_id)
        return self.plan.root, text

    async def reply(
        self, text: str, *, question_id: str | None = None, abort: Abort | None = None
    ) -> Report:
        """Answer a pending question, at whatever depth. ``question_id`` picks among several."""
        question_id = self.question_for(text, question_id)
        async with self._controller.turn(abort):
            await self._controller.context.files.require_commits()
            await self._controller.answer(question_id, text)
            await self._controller.take_answers_and_timers()
        return self.report

    async def resume(
        self,
        *,
        retry: bool = False,
        accept_head: bool = False,
        abort: Abort | None = None,
        on_start: Callable[[], object] | None = None,
    ) -> Report:
        """Go on from the step that stopped, with a stored answer, or from a timer that is due.

        A run that still waits, or has finished, only reports. ``on_start`` is called once the
        checks have passed and the store lists the session as running.

        Raises:
            RetryNeeded: A crash interrupted a step that is not ``idempotent``, and ``retry`` is
                not set. `Report.repeats` names it.
            Refused: HEAD has lost commits of earlier steps, and ``accept_head`` is not set.
        """
        async with self._controller.turn(abort):
            self._controller.check_resumable(retry=retry)
            if self._controller.report_at_rest().status not in OVER:
                await self._controller.context.files.require_commits(accept_loss=accept_head)
            if on_start:
                await self._controller.records.flush()
                on_start()
            await self._controller.go_on()
            await self._controller.take_answers_and_timers()
        return self.report

    async def stop(self) -> Report:
        """End the run for good, calling no agent, and end the servers that its scripts detached.

        A run that is over keeps its status.
        """
        async with self._controller.turn(None, spending=False):
            await self._controller.stop()
            await end_leftovers(self._controller.records.process_key)
        return self.report

    def question_for(self, text: str, question_id: str | None = None) -> str:
        """Return the id of the question that `reply` would answer, or raise its refusal."""
        question_id = self.report.question(question_id).question_id
        assert self._controller.root is not None
        asked = {it.id: it for it in self._controller.root.open_questions()}
        check_answer(self.plan, self.session_id, asked[question_id], text)
        return question_id


def choices_for(report: Report | None, plan: Plan, question: PendingQuestion) -> list[str]:
    """The outcomes of the `ask` that put a question, unless its id could mean several.

    An id such as ``port[3]/gate`` does not say which playbook has the state. With no ``report``,
    no id does.
    """
    state_id = question.question_id
    playbooks = [plan.entries[report.stack[-1].playbook_id].playbook] if report else []
    if not playbooks or ("/" in state_id and state_id not in playbooks[0].working):
        state_id = state_id.rpartition("/")[2]
        playbooks = [entry.playbook for entry in plan.entries.values()]
    states = (it.working[state_id] for it in playbooks if state_id in it.working)
    found = {tuple(it.outcomes) if isinstance(it, AskState) else () for it in states}
    return list(found.pop()) if len(found) == 1 else []


def check_answer(plan: Plan, session_id: str, question: OpenQuestion, text: str) -> None:
    if not checked_text(text, "the reply").strip():
        raise Refused("the reply is blank")
    if (due := question.pending.due) is not None and due <= time.time():
        raise Refused(
            f"it is too late to answer {question.id}, which has timed out; "
            f"`playcall resume {session_id}` goes on with no answer"
        )
    state = plan.entries[question.playbook_id].playbook.working[question.state_id]
    if plan.captain or not isinstance(state, AskState):
        return
    if len(state.choices) > 1 and not named_outcome(state, text):
        raise Refused(f"with no Captain to read it, reply one of: {', '.join(state.choices)}")


@contextlib.asynccontextmanager
async def open_run(
    plan: Plan,
    settings: Settings | None = None,
    *,
    store: SessionStore | None = None,
    session_id: str | None = None,
) -> AsyncIterator[Run]:
    """Open a new session. Nothing runs, and nothing is stored, until `Run.start`.

    Leaving the block ends the session, unless it has a ``store``: `reopen_run` then continues it.
    """
    records = Records(session_id or str(uuid.uuid4()), store)
    async with store.lock(records.session_id) if store else contextlib.nullcontext():
        if store and session_id and await store.records(session_id, "format"):
            raise Refused(f"session {session_id} exists already; reopen it")
        records.put("format", FORMAT)
        if settings and settings.make_agent is not make_agent:
            records.put("ownAgents", True)
        put_plan(records, plan)
        async with contextlib.aclosing(RunController(plan, records, settings)) as controller:
            yield Run(controller)
            await controller.let_go()
    await controller.notify()


@contextlib.asynccontextmanager
async def reopen_run(
    store: SessionStore,
    session_id: str,
    settings: Settings | None = None,
    *,
    config: Config | None = None,
    players: Mapping[str, AgentChoice | Player] | None = None,
    captain: AgentChoice | None = None,
    functions: Functions | None = None,
    fresh: bool = False,
    reload: bool = False,
    playbook: StrPath | None = None,
    cwd: StrPath | None = None,
    playbooks: Iterable[Playbook] = (),
    check_agents: bool = True,
) -> AsyncIterator[Run]:
    """Take over a stored session, by its whole id. Nothing runs.

    It has the playbooks, players and directory that it started with. Whatever an owner that died
    left running is ended first, but for the servers that finished scripts detached.

    Args:
        config, players, captain: Agents to use from now on, as for `prepare`: for a key that was
            wrong, say. A role that they do not mention keeps its player.
        functions: Those that it began with, under their names in `Plan.functions` or in
            `functions_of`. Others are ignored.
        fresh: Have each player begin a new conversation, for when an agent has lost its own.
        reload: Read the playbook files again. A run that is over keeps its playbooks.
        playbook: The root playbook's file, if it has moved. This implies ``reload``.
        cwd: The session's directory, if it has moved.
        playbooks: Those that hold Python functions, and so could not be stored.
        check_agents: Whether a missing agent or directory is a fault. `Run.stop` needs neither.

    Raises:
        StoreError: There is no such session, or it has a live owner (``SessionLocked``).
        ValidationError: Its agents or its directory are no longer there, or a file has faults.
        SnapshotError: A playbook has been edited too much for where the run stands.
        FunctionsMissing: It needs functions that are not given.
    """
    session_id = (await find_session(store, session_id)).session_id
    async with store.lock(session_id):
        records = Records(session_id, store)
        await records.read()
        before = get_plan(records, playbooks)
        stored = await store.find(session_id)
        crashed = stored.summary.get("status") == "running"
        if stored.status in OVER:  # An edited final state would change how it ended.
            plan, _ = revised(before, config, reload=False, playbook=None, cwd=cwd, quiet=True)
            edits = ["This run is over; fork it to try an edit."] * bool(reload or playbook)
        else:
            quiet = settings is None or type(settings.observer) is Observer  # Nobody would hear.
            plan, edits = revised(
                before, config, reload=reload, playbook=playbook, cwd=cwd, quiet=quiet
            )
        plan = rebind(plan, config, players=players, captain=captain, check_agents=check_agents)
        plan = with_functions(plan, functions, check=check_agents)
        if check_agents and config is None and not players and not captain:
            _require_own_agents(records, settings)
        if plan != before or reload or playbook:
            put_plan(records, plan)
        if cwd is not None:
            await follow_move(plan, session_id)
        async with contextlib.aclosing(RunController(plan, records, settings)) as controller:
            if config is not None or players or captain:
                controller.context.waits.cut_short()
            notices = controller.agents.conversations.hand_over(before, plan, fresh=fresh)
            await controller.restore([*edits, *notices])
            _require_same_calls(controller)
            if crashed:
                spared = _finished_scripts(controller)
                await end_leftovers(records.process_key, sparing=spared)
            yield Run(controller)
            await controller.let_go()
    await controller.notify()


def _require_same_calls(controller: RunController) -> None:
    frames = (
        {it.identity.session_id: it for it in controller.root.frames()} if controller.root else {}
    )
    for called in frames.values():
        if caller := frames.get(called.identity.parent_session_id or ""):
            lone = called.address == caller.address
            key = caller.place.state_id or "" if lone else called.address[-1]
            playbook = caller.entry.playbook
            require_same_call(playbook, playbook.split_key(key)[0], called.identity.playbook_id)


def _require_own_agents(records: Records, settings: Settings | None) -> None:
    """Agents that were only placeholders for a ``make_agent`` must not finish the run."""
    if records.get("ownAgents", bool) and (settings or Settings()).make_agent is make_agent:
        raise FunctionsMissing(
            f"session {records.session_id} began with a `Settings.make_agent` of its own; "
            "reopen it from Python with that, or name other agents for it"
        )


def _finished_scripts(controller: RunController) -> list[str]:
    """The keys of the scripts that a crash did not cut short. Their servers may stay."""
    frames = controller.root.frames() if controller.root else []
    stopped = {(frame.place.playbook_id, frame.place.state_id) for frame in frames}
    cut_short = {
        (frame.identity.playbook_id, key)
        for frame in frames
        if (resume := frame.resume_action)
        for key in resume.repeats or ()
    }
    return [
        script_key(name, state_id)
        for name, entry in controller.plan.entries.items()
        for path, state_id, state in entry.playbook.walk()
        if state.runs_script
        and (name, state_id) not in cut_short
        and not (entry.playbook.working[state_id].idempotent and (name, path[1]) in stopped)
    ]
