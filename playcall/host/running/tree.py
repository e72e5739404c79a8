"""One running playbook, and through its child the whole stack below it.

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
from playcall.host.running.agent_calls import Crew
from playcall.host.running.agent_ports import Wiring
from playcall.host.running.conversations import RoleTokens
from playcall.machine.states import READY
from playcall.ports.errors import PlaycallError, StoreError, WorkflowError
from playcall.ports.results import PlaybookResult, Settled, Suspended
from playcall.ports.values import (
    ErrorInfo,
    Identity,
    PlaybookRequest,
    Receipt,
    RunResult,
    View,
)
from playcall.runtime.session import Session, open_session

Act: TypeAlias = Callable[["Frame"], Awaitable[object]]


class Frame:
    session: Session

    def __init__(self, crew: Crew, identity: Identity, callers: tuple[str, ...]) -> None:
        self.identity = identity
        self.entry = crew.plan.entries[identity.playbook_id]
        self.child: Frame | None = None
        self.dismissed = False
        self._crew = crew
        self._restored_finished = False
        self._path = (*callers, identity.playbook_id)
        self._exit = contextlib.AsyncExitStack()
        self._result: RunResult | None = None
        self._last_view: View | None = None

    @classmethod
    async def open(cls, crew: Crew, identity: Identity, callers: tuple[str, ...] = ()) -> Self:
        """Start a playbook, or restore it and its descendants if the store has them."""
        frame = cls(crew, identity, callers)
        entry = frame.entry
        wiring = Wiring(crew, entry, frame._call)
        frame._exit.callback(wiring.disconnect)
        opening = open_session(
            entry.playbook,
            wiring,
            cwd=crew.plan.cwd,
            options=dict(entry.options),
            identity=identity,
            role_bindings=entry.bindings,
            player_sessions=RoleTokens(crew.ledger, entry.roles),
            store=crew.records if crew.records.store else None,
            run_script=wiring.run_script,
            git=crew.settings.git,
        )
        frame.session = await frame._exit.enter_async_context(opening)
        frame._restored_finished = frame.result.outcome == "terminal"
        child_id = frame._child_id() if crew.records.store else None
        if child_id and (child := await crew.records.identity_of(child_id)):
            frame.child = await cls.open(crew, child, frame._path)
        elif frame.suspended:
            raise StoreError(f"session {identity.session_id} waits for {child_id}, which is gone")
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
            state_id = view.actions[0].id.removeprefix("resume:")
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

    def stack(self) -> list["Frame"]:
        """This frame and the descendants whose calls are still open."""
        if self.child and self.child.identity.session_id == self._child_id():
            return [self, *self.child.stack()]
        return [self]

    def floor(self) -> "Frame":
        """The frame that takes the Boss's input: the first that waits for no child."""
        return next(frame for frame in self.stack() if not frame.suspended)

    async def at_floor(self, act: Act) -> None:
        """Act on the floor, then give each result that this brings to the caller that waits."""
        if not self.suspended:
            await act(self)
            return
        child = self.child
        assert child is not None
        if not child.dismissed:
            await child.at_floor(act)
        if child.dismissed or child.result.outcome == "terminal":
            await self._hand_back(await self._collect(child))

    async def go_on(self, text: str) -> None:
        """Do what is left to do, if anything. ``text`` is the task, should it not have begun."""
        if self.result.state.state_id == READY:
            await self.tell(text)
        elif self.result.outcome == "failed":
            await self.apply(self.view.actions[0].id)

    async def tell(self, text: str, question_id: str | None = None) -> RunResult:
        with self._keeping_failures():
            return await self._moving().handle_boss_input(
                text, abort=self._crew.brake, question_id=question_id
            )
        return self.result

    async def apply(self, action_id: str) -> Receipt:
        brake = self._crew.brake
        try:
            return await self._moving().apply(action_id, str(uuid.uuid4()), abort=brake)
        except BaseException as failure:
            if failure is not brake.reason:
                raise
            return Receipt("rejected", ErrorInfo.of(failure).message)

    async def dismiss(self) -> None:
        """As an act on the floor, end a child, whose caller then gets an ``aborted`` result."""
        self.dismissed = True
        await self.close(park=False)

    async def close(self, *, park: bool) -> None:
        """Leave the stack from the leaf up: for a later process, or else for good."""
        if self.closed:
            return
        if self._restored_finished and not park:
            # A trace ends with one disposal, which an earlier process may have written.
            park = await self._crew.records.was_disposed(self.identity.session_id)
        child, live = self.child, self.stack()
        self._result, self._last_view = self.result, self.view
        async with self._exit:
            try:
                if child:
                    await child.close(park=park and child in live)
            finally:
                if park:
                    self.session.park()

    async def _call(self, request: PlaybookRequest) -> Settled | Suspended:
        self._admit(request.playbook_id)
        identity = self.identity.child(request)
        if self.child is None or self.child.identity.session_id != identity.session_id:
            if self.child:
                await self.child.close(park=False)
            self.child = await Frame.open(self._crew, identity, self._path)
            await self._say(f"/{self.child.entry.command} called by /{self.entry.command}")
        child = self.child
        await child.at_floor(lambda frame: frame.go_on(request.text))
        await trio.lowlevel.checkpoint_if_cancelled()
        if child.result.outcome == "terminal":
            return Settled(await self._collect(child))
        return Suspended(identity.session_id)

    def _admit(self, target: str) -> None:
        plan = self._crew.plan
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

    async def _hand_back(self, result: PlaybookResult) -> None:
        pending = self.result.pending_call
        assert pending is not None
        with self._keeping_failures():
            await self._moving().resume_playbook_call(
                pending.call_id, result, abort=self._crew.brake
            )

    def _moving(self) -> Session:
        """The session, for a call that outdates `result`."""
        if not self.closed:
            self._result = None
        return self.session

    def _child_id(self) -> str | None:
        if pending := self.result.pending_call:
            return pending.child_session_id
        return next(iter(self.view.stopped_calls or ()), None)

    async def _say(self, line: str) -> None:
        await self._crew.observer.notice(f"◇ {line}", None)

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
