"""One run of a playbook, as its host sees it."""

import copy
import math
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, Self, TypeVar, final

import attrs
import trio

from playcall.actors.agent import expect
from playcall.git.runner import LOCAL_GIT, GitRunner
from playcall.machine.inputs import input_text
from playcall.machine.playbook import Playbook, checked_options
from playcall.machine.position import Position, StepKey, parked_calls, pending_questions
from playcall.ports.errors import Aborted, SessionStateError
from playcall.ports.ports import PlayerSessions, Ports, ScriptRunner, Store
from playcall.ports.results import PlaybookResult
from playcall.ports.values import Identity, PendingCall, Receipt, RoleBinding, RunResult, View
from playcall.ports.wire import Json, JsonObject, checked_text
from playcall.runtime.boundary import Boundary
from playcall.runtime.control import is_overdue, result_of, view_of
from playcall.runtime.driver import Driver
from playcall.runtime.engine import Engine
from playcall.runtime.opening import SessionArguments
from playcall.runtime.ownership import Ownership, has_locks
from playcall.snapshot.codec import decode_snapshot, encode_snapshot
from playcall.supervision import script
from playcall.supervision.abort import Abort

T = TypeVar("T")


def open_session(
    playbook: Playbook,
    ports: Ports,
    *,
    cwd: str | os.PathLike[str] = ".",
    options: Mapping[str, Json] | None = None,
    snapshot: Mapping[str, Json] | None = None,
    identity: Identity | None = None,
    role_bindings: Mapping[str, RoleBinding] | None = None,
    player_sessions: PlayerSessions | None = None,
    store: Store | None = None,
    run_script: ScriptRunner = script.run_script,
    git: GitRunner | None = LOCAL_GIT,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    park_after: float | None = None,
) -> "Session":
    """Return a session for ``async with``, which starts or restores it and then disposes of it.

    Args:
        cwd: Where scripts run, and whose repository ``changes`` is checked in.
        options: Values for the playbook's declared options. A restore keeps the saved ones
            for those that are not given.
        snapshot: Restore from this, and take its identity unless ``identity`` is given.
        identity: The default is a new root. If ``store`` knows it, the session is restored.
        role_bindings: The player of each role. Roles with one player share a conversation.
        player_sessions: Keeps the resume tokens in place of the session.
        store: Takes a checkpoint at every step.
        run_script: Runs the script states, if something other than ``sh`` should.
        git: Runs the checks of ``changes``. ``None`` skips them, for a test with canned agents.
        functions: What the ``function`` states call, by name. A ``module:name`` is imported.
        park_after: A ``wait`` of more seconds than this ends the boundary, and `View.due` says
            when to go on. By default each is waited out.

    Raises:
        ValueError: An option, the identity or the bindings do not fit the playbook.
        SnapshotError: The snapshot is damaged, or does not fit the playbook.
        StoreError: On entering, if the session of that identity is open elsewhere.
    """
    arguments = SessionArguments(
        playbook,
        ports,
        os.path.abspath(cwd),  # noqa: PTH100 (a tenth of the cost of pathlib)
        checked_options(playbook, options) if options else {},
        None if snapshot is None else decode_snapshot(playbook, snapshot),
        identity,
        role_bindings,
        player_sessions,
        store,
        run_script,
        git,
        functions,
        math.inf if park_after is None else park_after,
    )
    return Session(arguments)


@final
@attrs.define(eq=False, repr=False)
class Session:
    """One run of a playbook, made by ``open_session``. Between boundaries it holds no task.

    The boundaries are ``handle_boss_input``, ``resume_playbook_call`` and ``apply``. One runs at
    a time, called from any task, and returns only when all that it started has ended. Cancelling
    the caller is an abort like any other, after which the cancellation goes on its way.
    """

    _arguments: SessionArguments | None
    _engine: Engine = attrs.field(init=False)
    _life: Literal["not started", "starting", "live", "closed"] = "not started"
    _boundary: Boundary | None = None
    _ownership: Ownership | None = None
    _receipts: dict[str, Receipt] = attrs.Factory(dict)
    _late_error: BaseException | None = None
    """A sink's failure after an action was accepted, for the next boundary to raise."""

    @property
    def identity(self) -> Identity:
        if self._arguments is not None:
            raise SessionStateError(f"the session is {self._life}")
        return self._engine.setup.identity

    @property
    def result(self) -> RunResult:
        """Where the session stands, in the form of a boundary's result."""
        engine = self._idle()
        return result_of(engine.setup.playbook, engine.position)

    async def handle_boss_input(
        self,
        text: str | Mapping[str, Json],
        *,
        abort: Abort | None = None,
        question_id: str | None = None,
        sent_at: float | None = None,
    ) -> RunResult:
        """Give the playbook the Boss's words, and run it until it ends, fails or has to wait.

        With ``question_id`` the text answers that pending question, and no judge classifies it.
        ``sent_at`` is when the Boss gave it, in seconds since the epoch, if that was not just now.
        A playbook whose ``input`` is a map takes an object, or its JSON, as its task.

        Raises:
            InputError: That object does not fit. The session stays where it was.
            SessionStateError: The pending question has timed out, so its timer must fire first.
        """
        boundary = Boundary(self._idle(), abort)
        text = input_text(text, "the Boss's text")
        question_id = _checked_question(boundary.engine, question_id, sent_at)
        result = await self._run(boundary, Driver.take_input, text, question_id)
        return await _returned(boundary, result)

    async def resume_playbook_call(
        self, call_id: str, result: PlaybookResult, *, abort: Abort | None = None
    ) -> RunResult:
        """Give a pending nested call its child's result, and run on from there."""
        position = self._idle().position
        parked = [] if position.phase == "failed" else parked_calls(position)
        expect(PlaybookResult, result, "a nested playbook")
        given = PendingCall(call_id, result.playbook_id, result.child_session_id)
        for step, child in parked:
            if child.call == given:
                boundary = Boundary(self._engine, abort)
                run = await self._run(boundary, Driver.take_child_result, step, child, result)
                return await _returned(boundary, run)
        if len(parked) > 1:
            raise SessionStateError(f"none of the {len(parked):,} pending calls is {given}")
        pending = parked[0][1].call if parked else None
        raise SessionStateError(f"the pending call is {pending}, not {given}")

    async def apply(self, action_id: str, key: str, *, abort: Abort | None = None) -> Receipt:
        """Do one of the actions that ``describe`` offers, at most once for each ``key``.

        An abort that comes before the action is accepted raises its reason. Once the action is
        accepted, every failure is reported in the receipt.
        """
        boundary = Boundary(self._idle(), abort)
        action_id, key = checked_text(action_id, "the action's id"), checked_text(key, "the key")
        if key in self._receipts:
            return copy.deepcopy(self._receipts[key])
        receipt = await self._run(boundary, Driver.apply, action_id, key)
        accepted = receipt is not None and receipt.disposition != "rejected"
        if receipt is not None and accepted:
            self._receipts[key] = copy.deepcopy(receipt)
            self._late_error = boundary.take_error()
        boundary.raise_failure()
        if not accepted:
            await boundary.shield.raise_if_cancelled()
        if receipt is None:
            raise boundary.cause
        return receipt

    def describe(self) -> View:
        """Return the state, the pending questions and the actions on offer."""
        return view_of(self._idle())

    def export_snapshot(self) -> JsonObject | None:
        """Return a snapshot, unless the session is closed, in a boundary, or finished."""
        if self._life != "live" or self._boundary or self._engine.position.phase == "done":
            return None
        return encode_snapshot(self._engine.setup.playbook, self._engine.saved())

    def park(self) -> JsonObject | None:
        """Close the session without a trace of it, to be restored later, and return its snapshot.

        A pending child is left as it is.
        """
        engine = self._idle()
        snapshot = self.export_snapshot()
        self._life = "closed"
        engine.setup.conversations.forget()
        if self._ownership:
            self._ownership.share()
        return snapshot

    async def dispose(self) -> None:
        """End the session and a pending child, once however many ask. This is not cancellable."""
        if self._life == "live":
            self._idle()
        await self._close()
        if self._ownership:
            self._ownership.share()

    async def __aenter__(self) -> Self:
        if self._arguments is None or self._life != "not started":
            raise SessionStateError("a session can be started only once")
        self._life = "starting"
        store, identity = self._arguments.store, self._arguments.identity
        try:
            if identity and has_locks(store):
                self._ownership = Ownership(store, identity.session_id)
                await self._ownership.acquire()
            self._engine, is_new = await self._arguments.build()
            if is_new:
                await self._start()
        except BaseException:
            if self._life == "starting":
                self._life = "not started"
            if self._ownership:
                await self._ownership.release()
            raise
        self._life, self._arguments = "live", None
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._life == "live" and self._boundary:
            self._boundary.abort(Aborted("the session was closed"))
        try:
            await self._close()
        finally:
            if self._ownership:
                await self._ownership.release()

    async def _start(self) -> None:
        boundary = Boundary(self._engine)
        await self._run(boundary, Driver.start, only_traces=True)
        try:
            if not self._engine.emitter.heard:  # Entering is a checkpoint, whoever listens.
                await trio.lowlevel.cancel_shielded_checkpoint()
            boundary.raise_failure()
            await boundary.shield.raise_if_cancelled()
        except BaseException:
            await self._run(Boundary(self._engine), Driver.dispose)
            raise

    @trio.lowlevel.enable_ki_protection
    async def _close(self) -> None:
        if self._life == "starting":
            raise SessionStateError("the session is starting")
        live, self._life = self._life == "live", "closed"
        running, boundary = self._boundary, Boundary(self._engine) if live else None
        self._boundary = boundary or running  # A second caller waits for the first one's disposal.
        if running is not None:
            await running.wait_ended()
        if boundary is None:
            return
        has_children = bool(parked_calls(self._engine.position))
        await self._run(boundary, Driver.dispose, only_traces=not has_children)
        self._engine.setup.conversations.forget()
        if len(boundary.errors) > 1:
            raise BaseExceptionGroup("disposal failed in several ways", boundary.errors)
        boundary.raise_failure()

    def _idle(self) -> Engine:
        if self._life != "live":
            raise SessionStateError(f"the session is {self._life}")
        if self._boundary:
            raise SessionStateError("the session is busy with another call")
        return self._engine

    @trio.lowlevel.enable_ki_protection
    async def _run(
        self,
        boundary: Boundary,
        body: Callable[..., Awaitable[T]],
        *args: object,
        only_traces: bool = False,
    ) -> T:
        self._boundary = boundary
        if self._late_error is not None:
            boundary.fail(self._late_error)
            self._late_error = None
        try:
            return await boundary.run(body(Driver(boundary), *args), only_traces)
        finally:
            boundary.end()
            if self._boundary is boundary:
                self._boundary = None


def _checked_question(engine: Engine, question_id: str | None, sent_at: float | None) -> str | None:
    playbook, position = engine.setup.playbook, engine.position
    sent_at = time.time() if sent_at is None else sent_at
    if position.phase == "waiting" and is_overdue(playbook, position, sent_at):
        raise SessionStateError(f"it is too late to answer {position.at}, which has timed out")
    if question_id is not None:
        question_id = checked_text(question_id, "the question's id")
        if all(it.question_id != question_id for it in pending_questions(playbook, position)):
            raise SessionStateError(f"no question with the id {question_id!r} is pending")
    return question_id


async def _returned(boundary: Boundary, result: RunResult) -> RunResult:
    """Return a boundary's result, unless it has a failure or a cancellation to raise."""
    boundary.raise_failure()
    if result.outcome != "terminal":  # Finished work is reported, whoever was cancelled.
        await boundary.shield.raise_if_cancelled()
    return result


def position_of(session: Session) -> Position:
    """For the host: where a session stands, also during a boundary."""
    return session._engine.position


def is_stored(session: Session) -> bool:
    """For the host: whether a session at rest could be parked, and come back from its store."""
    checkpointer = session._idle().emitter.checkpointer
    return checkpointer is not None and checkpointer.is_confirmed and not session._late_error


def wake(session: Session, key: StepKey, answer: str | None = None) -> bool:
    """For the host: have a branch or an item that waits go on, if others are at work.

    It takes the ``answer`` to its question. Without one, it calls its parked child again.
    """
    boundary = session._boundary
    return bool(boundary and boundary.wake and boundary.wake(key, answer))
