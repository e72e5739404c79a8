"""A run is a tree of frames: one for the root playbook, and one for each playbook called.

A child runs inside its parent's call, so one abort stops them all. It can then be left in two ways:

- It parked, for a question or in ``failed``, and the parent is *suspended* until it ends.
- An abort or a crash cut both short. The parent is ``failed`` in its call state; resuming it calls
  again, and the call finds the same child, because a child's id follows from the calling step.

Each checkpoint belongs to one frame, so a crash can leave a child ahead of its parent. Nothing
repairs that: `Frame.go_on` looks at where each frame is, and does only what is still to do.
"""

import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterator
from typing import Self, TypeAlias

import trio

from playcall.host.report import Place
from playcall.host.running.agent_calls import AgentCaller
from playcall.host.running.agent_ports import AgentPorts
from playcall.host.running.conversations import RoleTokens
from playcall.machine.states import READY
from playcall.ports.errors import PlaycallError, StoreError, WorkflowError
from playcall.ports.results import PlaybookResult, Settled, Suspended
from playcall.ports.values import Action, ErrorInfo, Identity, PlaybookRequest, RunResult, View
from playcall.runtime.session import Session, open_session

FrameWork: TypeAlias = Callable[["Frame"], Awaitable[object]]


class Frame:
    """One node of a run's tree: a playbook's session, and the frames of the playbooks it called."""

    session: Session

    def __init__(self, agents: AgentCaller, identity: Identity, callers: tuple[str, ...]) -> None:
        self.identity = identity
        self.entry = agents.context.plan.entries[identity.playbook_id]
        self.dismissed = False
        self._agents, self._context = agents, agents.context
        self._children: dict[str, Frame] = {}
        self._restored_finished = False
        self._path = (*callers, identity.playbook_id)
        self._exit = contextlib.AsyncExitStack()
        self._result: RunResult | None = None
        self._last_view: View | None = None
        self._failed_state_id: str | None = None

    @classmethod
    async def open(
        cls, agents: AgentCaller, identity: Identity, callers: tuple[str, ...] = ()
    ) -> Self:
        """Start a playbook, or restore it and its descendants if the store has them.

        It works in the directory of ``agents``, and in their conversations.
        """
        frame = cls(agents, identity, callers)
        entry, records = frame.entry, agents.context.records
        ports = AgentPorts(agents, entry.roles, frame._call)
        frame._exit.callback(ports.disconnect)
        opening = open_session(
            entry.playbook,
            ports,
            cwd=agents.cwd,
            options=dict(entry.options),
            identity=identity,
            role_bindings=entry.bindings,
            player_sessions=RoleTokens(agents.conversations, entry.roles),
            store=agents.context.files.store(),
            run_script=ports.run_script,
            functions=agents.context.plan.functions,
            git=agents.context.settings.git,
        )
        frame.session = await frame._exit.enter_async_context(opening)
        frame._restored_finished = frame.result.outcome == "terminal"
        for child_id in frame._open_calls() if records.store else ():
            if child := await records.identity_of(child_id):
                await frame._open_child(child)
            elif frame.suspended:
                waits = f"session {identity.session_id} waits for {child_id}"
                raise StoreError(f"{waits}, which is gone")
        return frame

    @property
    def result(self) -> RunResult:
        if self._result is None:
            self._result = self.session.result
        return self._result

    @property
    def view(self) -> View:
        return self._last_view or self.session.describe()

    @property
    def closed(self) -> bool:
        return self._last_view is not None

    @property
    def suspended(self) -> bool:
        return self.result.outcome == "suspended"

    @property
    def place(self) -> Place:
        result, view = self.result, self.view
        state_id = result.state.state_id
        if result.outcome == "failed":
            state_id = self._failed_state_id if self.closed else self.session.failed_state_id
        elif len(view.pending_questions) == 1:
            state_id = view.pending_questions[0].question_id
        elif state_id is None:
            state_id = result.state.active_state_ids[0]
        return Place(
            playbook_id=self.identity.playbook_id,
            session_id=self.identity.session_id,
            state_id=state_id,
            description=view.state_description,
        )

    @property
    def resume_action(self) -> Action | None:
        """In ``failed``, the action that goes on from the step that stopped."""
        return self.view.actions[0] if self.result.outcome == "failed" else None

    def stack(self) -> list["Frame"]:
        """This frame and, depth first, the descendants whose calls are still open."""
        called = [self._children[it] for it in self._open_calls() if it in self._children]
        return [self, *(frame for child in called for frame in child.stack())]

    def active(self) -> "Frame":
        """The frame that takes the Boss's input: the first that waits for no child."""
        return next(frame for frame in self.stack() if not frame.suspended)

    async def on_active(self, work: FrameWork) -> None:
        """Do ``work`` on the `active` frame, then give each child that ended to its caller."""
        if (pending := self.result.pending_call) is None:
            await work(self)
            return
        child = self._children[pending.child_session_id]
        if not child.dismissed:
            await child.on_active(work)
        if child.dismissed or child.result.outcome == "terminal":
            result, abort = await self._collect(child), self._context.limits.abort
            with self._keeping_failures():
                await self._advancing().resume_playbook_call(pending.call_id, result, abort=abort)

    async def go_on(self, text: str) -> None:
        """Do what is left to do, if anything. ``text`` is the task, should it not have begun."""
        if self.result.state.state_id == READY:
            await self.tell(text)
        elif resume := self.resume_action:
            await self.apply(resume.id)

    async def tell(self, text: str, question_id: str | None = None) -> RunResult:
        with self._keeping_failures():
            return await self._advancing().handle_boss_input(
                text, abort=self._context.limits.abort, question_id=question_id
            )
        return self.result

    async def apply(self, action_id: str) -> None:
        abort = self._context.limits.abort
        try:
            await self._advancing().apply(action_id, str(uuid.uuid4()), abort=abort)
        except BaseException as failure:
            if failure is not abort.reason:
                raise

    async def dismiss(self) -> None:
        """End this child for good. Under `on_active`, its caller gets an ``aborted`` result."""
        self.dismissed = True
        await self.close(park=False)

    async def close(self, *, park: bool) -> None:
        """Close this frame, children first: with ``park`` for a later process, else for good."""
        if self.closed:
            return
        if self._restored_finished and not park:
            # A trace ends with one disposal, which an earlier process may have written.
            park = await self._context.records.was_disposed(self.identity.session_id)
        live = self.stack()
        self._result, self._last_view = self.result, self.view
        self._failed_state_id = self.session.failed_state_id
        async with self._exit:  # Its callbacks run in reverse.
            if park:
                self._exit.callback(self.session.park)
            for child in self._children.values():
                self._exit.push_async_callback(child.close, park=park and child in live)

    async def _call(self, request: PlaybookRequest) -> Settled | Suspended:
        self._admit(request.playbook_id)
        identity = self.identity.child(request)
        if (child := self._children.get(identity.session_id)) is None:
            # A state makes one call, so the calls of the earlier children are over.
            while self._children:
                await self._children.popitem()[1].close(park=False)
            child = await self._open_child(identity)
            await self._say(f"/{child.entry.command} called by /{self.entry.command}")
        await child.on_active(lambda frame: frame.go_on(request.text))
        await trio.lowlevel.checkpoint_if_cancelled()
        if child.result.outcome == "terminal":
            return Settled(await self._collect(child))
        return Suspended(identity.session_id)

    async def _open_child(self, identity: Identity) -> "Frame":
        child = await Frame.open(self._agents, identity, self._path)
        self._children[identity.session_id] = child
        return child

    def _admit(self, target: str) -> None:
        plan = self._context.plan
        if target in self._path:
            raise WorkflowError(f"{target} is already running: {' -> '.join(self._path)}")
        if target not in plan.entries:
            reason = plan.unavailable.get(target, f"choose from {', '.join(plan.entries)}")
            raise WorkflowError(f"the playbook {target!r} is not enabled: {reason}")

    async def _collect(self, child: "Frame") -> PlaybookResult:
        await child.close(park=False)
        how = "stopped; returning" if child.dismissed else "returned"
        await self._say(f"/{child.entry.command} {how} to /{self.entry.command}")
        if child.dismissed:
            who = child.identity
            error = ErrorInfo("Aborted", f"the Boss dismissed {who.playbook_id}")
            return PlaybookResult("aborted", who.playbook_id, who.session_id, error=error)
        return PlaybookResult.of(child.identity, child.result)

    def _advancing(self) -> Session:
        """Return the session for a call that moves it, and forget the cached `result`."""
        if not self.closed:
            self._result = None
        return self.session

    def _open_calls(self) -> tuple[str, ...]:
        """The ids of the children that it waits for, or that resuming would go back to."""
        if pending := self.result.pending_call:
            return (pending.child_session_id,)
        return self.view.stopped_calls or ()

    async def _say(self, line: str) -> None:
        await self._context.observer.notice(f"◇ {line}", None)

    @contextlib.contextmanager
    def _keeping_failures(self) -> Iterator[None]:
        """A judge that broke leaves its frame in ``failed``, with the work that it was to judge.

        Raising that into the caller would fail the whole call, and the work would be done again.
        """
        try:
            yield
        except PlaycallError as error:
            if isinstance(error, StoreError) or self.result.error != ErrorInfo.of(error):
                raise
