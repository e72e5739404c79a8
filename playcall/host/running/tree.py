"""A run is a tree of frames: one for the root playbook, and one for each playbook called.

A child runs inside its parent's call, so one abort stops them all. It can then be left in two ways:

- It parked, for a question or in ``failed``, and the parent is *suspended* until it ends.
- An abort or a crash cut both short. The parent is ``failed`` in its call state; resuming it calls
  again, and the call finds the same child, because a child's id follows from the calling step.

The child of an item or of a parallel branch differs in one way: if it stops in ``failed``, so does
the step that called it, because a join must know. Trying that step again resumes the same child.

Each checkpoint belongs to one frame, so a crash can leave a child ahead of its parent. Nothing
repairs that: `Frame.go_on` looks at where each frame is, and does only what is still to do.
"""

import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Self, TypeAlias

import attrs
import trio

from playcall.host.errors import HandedOver
from playcall.host.inbox import OpenQuestion
from playcall.host.report import Place
from playcall.host.running.agent_calls import AgentCaller
from playcall.host.running.crowds import for_all
from playcall.host.running.frame_session import FrameSession
from playcall.host.running.side_calls import SideCall, admit_call, side_call_of
from playcall.host.running.waiters import Callers, Waiter
from playcall.ports.current import current_call
from playcall.ports.errors import (
    AdjudicationError,
    Interrupted,
    PlaycallError,
    StepTimeout,
    StoreError,
    WorkflowError,
    with_subclasses,
)
from playcall.ports.results import PlaybookResult, Settled, Suspended
from playcall.ports.values import (
    Action,
    ErrorInfo,
    Identity,
    PendingQuestion,
    PlaybookRequest,
    RunResult,
    View,
)
from playcall.runtime.session import Session
from playcall.supervision.timeouts import step_timeout

FrameWork: TypeAlias = Callable[["Frame"], Awaitable[object]]


class Frame:
    """One node of a run's tree: a playbook's session, and the frames of the playbooks it called."""

    _unpark: FrameWork

    def __init__(self, agents: AgentCaller, identity: Identity, callers: tuple[str, ...]) -> None:
        self.identity = identity
        self.entry = agents.context.plan.entries[identity.playbook_id]
        self.address = agents.address
        self.dismissed = False
        self._side: SideCall | None = None
        self._visit: int | None = None
        self._agents, self._context = agents, agents.context
        self._children: dict[str, Frame] = {}
        self._restored_finished = False
        self._untold: set[str] = set()
        """The children that had failed when this frame was cut short, perhaps before it knew."""
        self._path = (*callers, identity.playbook_id)
        self._session = FrameSession(identity, agents)
        self.closed = False

    @classmethod
    async def open(
        cls,
        agents: AgentCaller,
        identity: Identity,
        unpark: FrameWork,
        callers: tuple[str, ...] = (),
    ) -> Self:
        """Start a playbook, or restore it and its descendants if the store has them.

        It works in the directory of ``agents``, and in their conversations. ``unpark`` gives the
        child of an item or a branch the answers and the timers that it has parked for.
        """
        frame = cls(agents, identity, callers)
        frame._unpark = unpark
        records = agents.context.records
        await frame._advancing()
        if records.store is None:
            return frame
        frame._restored_finished = frame.result.outcome == "terminal"
        parked = {call.child_session_id for call in (frame.view.pending_calls or {}).values()}
        for child_id in frame._open_calls():
            if child := await records.identity_of(child_id):
                opened = await frame._open_child(child, records.get(f"child/{child_id}", SideCall))
                await opened._rest()
            elif child_id in parked:
                waits = f"session {identity.session_id} waits for {child_id}"
                raise StoreError(f"{waits}, which is gone")
        return frame

    @property
    def result(self) -> RunResult:
        return self._session.result

    @property
    def view(self) -> View:
        return self._session.view

    @property
    def place(self) -> Place:
        result, view = self.result, self.view
        state_id = result.state.state_id
        if result.outcome == "failed":
            state_id = self._session.position.at
        elif len(view.pending_questions) == 1 and result.state.items is None:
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

    def frames(self) -> list["Frame"]:
        """This frame and, depth first, the descendants whose calls are still open."""
        return [self, *(frame for child in self._called() for frame in child.frames())]

    def stack(self) -> list["Frame"]:
        """The frames from this one to the `active` one, and on to where a lone call stopped."""
        if not self._children:
            return [self]
        lone = (child for child in self._called() if child._side is None)
        child = self._toward(self.active()) or next(lone, None)
        return [self, *child.stack()] if child else [self]

    def active(self) -> "Frame":
        """The frame that takes the Boss's input: one that stopped short, asks, or else sleeps."""
        return min(self._leaves(), key=lambda frame: frame._rank) if self._children else self

    def next_timer(self) -> "Frame | None":
        """The frame, at any depth, that is parked with the earliest deadline."""
        timed = (frame for frame in self._leaves() if frame.view.due is not None)
        return min(timed, key=lambda frame: frame.view.due or 0, default=None)

    async def fire_timer(self) -> None:
        await self.apply(f"timer:{self.place.state_id}")

    @property
    def _rank(self) -> int:
        return 1 if self.view.pending_questions else 0 if self.view.due is None else 2

    def questions(self) -> dict[str, tuple["Frame", PendingQuestion]]:
        """Each pending question at any depth, by an id such as ``port[3]/review``."""
        return {
            "/".join((*frame.address, question.question_id)): (frame, question)
            for frame in self._leaves()
            for question in frame.view.pending_questions
        }

    @property
    def is_parked(self) -> bool:
        """Whether all that is left waits for answers or timers."""
        return not (self.closed or (active := self.active()).closed or active._rank == 0)

    def waiters(self, callers: Callers = ()) -> Iterator[Waiter]:
        """Each step with a question or a parked timer, at any depth. Frames may be at work."""
        if self.closed or self._session.position.phase == "failed":
            return
        playbook, inbox = self.entry.playbook, self._context.inbox
        for step in self._session.position.unfinished_steps():
            if waiter := Waiter.at(self._session, playbook, self.address, step, inbox, callers):
                yield waiter
            elif child := self._children.get(self.identity.child_id(step.number)):
                yield from child.waiters(callers + ((self._session, step.key),) * bool(step.child))

    def open_questions(self) -> list[OpenQuestion]:
        return [it.question for it in self.waiters() if it.question]

    async def on_active(self, work: FrameWork, target: "Frame | None" = None) -> None:
        """Do ``work`` on ``target`` or the `active` frame, and tell the callers of what ended."""
        target = target or self.active()
        if (child := self._toward(target)) is None:
            await work(self)
            return
        who, calls = child.identity, (self.view.pending_calls or {}).items()
        key, call = next(it for it in calls if it[1].child_session_id == who.session_id)
        timeout = self.entry.playbook.working[self.entry.playbook.split_key(key)[0]].timeout
        try:
            if not child.dismissed:
                with contextlib.nullcontext() if timeout is None else step_timeout(timeout):
                    await child.on_active(work, target)
            result = await self._collect(child)
        except StepTimeout as late:
            await child.close(park=False)
            error = ErrorInfo.of(late)
            result = PlaybookResult("error", who.playbook_id, who.session_id, error=error)
        if result is not None:
            abort = self._context.limits.abort
            session = await self._advancing()
            try:
                await session.resume_playbook_call(call.call_id, result, abort=abort)
            except PlaycallError as failure:
                if not self._has_kept(failure):
                    raise

    async def go_on(self, text: str) -> None:
        """Do what is left to do, if anything. ``text`` is the task, should it not have begun."""
        if self._session.position.phase == "ready":
            await self.tell(text)
        elif resume := self.resume_action:
            cut_short = (error := self.result.error) and error.is_a(Interrupted, HandedOver)
            children = self._called() if cut_short else ()
            self._untold = {it.identity.session_id for it in children if it._has_failed()}
            await self.apply(resume.id)

    async def tell(
        self, text: str, question_id: str | None = None, sent_at: float | None = None
    ) -> RunResult:
        session = await self._advancing()
        try:
            return await session.handle_boss_input(
                text, abort=self._context.limits.abort, question_id=question_id, sent_at=sent_at
            )
        except PlaycallError as failure:
            if not self._has_kept(failure):
                raise
        return self.result

    async def apply(self, action_id: str) -> None:
        abort, session = self._context.limits.abort, await self._advancing()
        try:
            await session.apply(action_id, str(uuid.uuid4()), abort=abort)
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
        live = set(self._called())
        self.closed = True
        try:
            if children := self._children.values():
                await for_all(children, lambda child: child.close(park=park and child in live))
        finally:
            await self._session.close(park=park)

    async def _call(self, request: PlaybookRequest) -> Settled | Suspended:
        side = side_call_of(current_call(), self.entry.playbook, self._agents.cwd)
        admit_call(self._agents, self._path, request.playbook_id, side)
        identity = self.identity.child(request)
        if (child := self._children.get(identity.session_id)) is None:
            if side is not None:
                self._context.records.put(f"child/{identity.session_id}", side)
            await self._close_earlier_children(side)
            child = await self._open_child(identity, side)
            await child._say(f"/{child.entry.command} called by /{self.entry.command}")
        if identity.session_id in self._untold:  # Only `restart`, or a person, tries it again.
            self._untold.remove(identity.session_id)
        else:
            await child.on_active(lambda frame: frame.go_on(request.text))
            if child._side:
                await self._unpark(child)
        await trio.lowlevel.checkpoint_if_cancelled()
        if (result := await self._collect(child)) is None:
            self._context.inbox.note_news()
            return Suspended(identity.session_id)
        if child.closed and child._side:  # Unless it is cancelled, the caller takes this result.
            await trio.lowlevel.checkpoint_if_cancelled()
            del self._children[identity.session_id]
        return Settled(result)

    async def _close_earlier_children(self, side: SideCall | None) -> None:
        """Close those of earlier states, whose calls are over. Branches leave that to others."""
        if side and side.visit in (None, self._visit):
            return
        self._visit = side.visit if side else None
        if earlier := [
            self._children.pop(child_id)
            for child_id, child in list(self._children.items())
            if not (side and child._side and child._side.visit == side.visit)
        ]:
            await for_all(earlier, lambda child: child.close(park=False))

    async def _open_child(self, identity: Identity, side: SideCall | None) -> "Frame":
        agents = self._agents
        if side is not None:
            cwd, shared = Path(side.cwd or agents.cwd), side.shared_under(agents)
            agents = attrs.evolve(agents.apart(side.key, identity.session_id, cwd), shared=shared)
        child = await Frame.open(agents, identity, self._unpark, self._path)
        child._side, self._children[identity.session_id] = side, child
        return child

    async def _collect(self, child: "Frame") -> PlaybookResult | None:
        """Return a child's result and close it, or ``None`` if its caller is to wait for it."""
        if not child.dismissed and child.result.outcome != "terminal":
            await child._rest()
            return child._failure() if child._side else None
        await child.close(park=False)
        how = "stopped; returning" if child.dismissed else "returned"
        await child._say(f"/{child.entry.command} {how} to /{self.entry.command}")
        if child.dismissed:
            who = child.identity
            error = ErrorInfo("Aborted", f"the Boss dismissed {who.playbook_id}")
            return PlaybookResult("aborted", who.playbook_id, who.session_id, error=error)
        return PlaybookResult.of(child.identity, child.result)

    async def _rest(self) -> None:
        """If it is an item's, leave its sessions to the store until they move again."""
        if self._side and self._side.visit is not None:
            for frame in self.frames():
                await frame._session.unload()

    def _has_failed(self) -> bool:
        """Whether it is an item's or a branch's, and stopped for a fault of its own."""
        error = self._side and (failure := self._failure()) and failure.error
        return bool(error and error.is_a(*with_subclasses(WorkflowError, AdjudicationError)))

    def _failure(self) -> PlaybookResult | None:
        """Why it stopped short, unless that was an abort or needs the Boss's consent to pass."""
        stack, who = self.stack(), self.identity
        actions = (frame.resume_action for frame in self.frames())
        if self._context.limits.abort.aborted or any(it and it.repeats for it in actions):
            return None
        if not (errors := [error for frame in stack if (error := frame.result.error)]):
            return None
        state = self.result.state
        return PlaybookResult("error", who.playbook_id, who.session_id, state, error=errors[-1])

    async def _advancing(self) -> Session:
        return await self._session.advancing(self._call)

    def _open_calls(self) -> tuple[str, ...]:
        """The ids of the children that it waits for, or that resuming would go back to."""
        parked = (call.child_session_id for call in (self.view.pending_calls or {}).values())
        return (*parked, *(self.view.stopped_calls or ()))

    def _called(self) -> list["Frame"]:
        calls = self._open_calls() if self._children else ()
        return [self._children[it] for it in calls if it in self._children]

    def _awaited(self) -> list["Frame"]:
        """The parked children whose results it could take now."""
        if not self._children or self.result.outcome == "failed":
            return []
        calls = (self.view.pending_calls or {}).values()
        return [self._children[call.child_session_id] for call in calls]

    def _leaves(self) -> Iterator["Frame"]:
        """The frames that wait for the Boss, and not only for children."""
        if not (awaited := self._awaited()) or self.view.pending_questions:
            yield self
        for child in awaited:
            yield from child._leaves()

    def _toward(self, leaf: "Frame") -> "Frame | None":
        return next((child for child in self._awaited() if leaf in child._leaves()), None)

    async def _say(self, line: str) -> None:
        if self._side is None or self._side.visit is None:  # Items have events of their own.
            await self._context.observer.notice(f"◇ {line}", None)

    def _has_kept(self, error: PlaycallError) -> bool:
        """A judge that broke leaves its frame in ``failed``, with the work that it was to judge.

        Raising that into the caller would fail the whole call, and the work would be done again.
        """
        return not isinstance(error, StoreError) and self.result.error == ErrorInfo.of(error)
