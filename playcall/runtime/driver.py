"""What each kind of boundary does: start, take input, take a child's result, act, dispose."""

import contextlib

import outcome
import trio

from playcall.actors.judging.classifier import classify
from playcall.actors.judging.judge import named_outcome
from playcall.actors.nested import conclude
from playcall.machine import events
from playcall.machine.events import Answer, BossEvent, Jump, Start, name_of
from playcall.machine.inputs import read_input
from playcall.machine.position import (
    ParkedChild,
    Step,
    StepKey,
    descriptor,
    parked_calls,
    pending_questions,
)
from playcall.machine.states import AskState, CallState
from playcall.ports.errors import Aborted
from playcall.ports.results import PlaybookResult
from playcall.ports.values import ErrorInfo, Receipt, RunResult
from playcall.ports.wire import to_json
from playcall.runtime.boundary import Boundary
from playcall.runtime.children import dismiss_children, finish_call
from playcall.runtime.control import offers, open_jumps, result_of
from playcall.runtime.emitter import Emitter
from playcall.runtime.main_chain import MainChain
from playcall.runtime.payloads import located, settled_payload, started_payload
from playcall.runtime.worktree import hold_worktree, note_departure


class Driver:
    """The work of one boundary, from its first emission to its last.

    Each public method is one kind of boundary. None raises: see `Boundary.errors`.
    """

    __slots__ = ("_admitted", "_boundary", "_chain", "_delivered", "_engine", "_git_hold")

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self._engine = boundary.engine
        self._chain = MainChain(boundary, boundary.shield)
        self._admitted = False  # The call began before any stop.
        self._delivered = False  # Its event has gone to the machine.
        self._git_hold: contextlib.ExitStack | None = None

    async def start(self) -> None:
        engine = self._engine
        payload = started_payload(engine.setup.playbook, engine.position)
        engine.emitter.trace("session.started", payload)
        await self._boundary.drain()
        if not self._boundary.errors:
            engine.trace_transition(None, None, [])
            await self._boundary.drain(save=True)

    async def dispose(self) -> None:
        engine = self._engine
        engine.emit_unsent()
        state = descriptor(engine.position)
        if parked_calls(engine.position):
            await dismiss_children(self._boundary)
            # Only a store will see this, and can then resume the call.
            engine.stop_silently(ErrorInfo.of(Aborted("the session was disposed")))
        if state["status"] == "active":
            state["status"] = "stopped"
        engine.emitter.trace("session.disposed", located(state))
        await self._boundary.drain(save=True)

    async def take_input(self, text: str, question_id: str | None) -> RunResult:
        emitter = self._begin_turn()
        emitter.trace("boss.input.received", {"text": text})
        self._admitted = not self._boundary.shield.stopped
        try:
            await self._boundary.drain()
            self._chain.check()
            await self._hold_worktree()
            if text.strip() and (event := await self._interpret(text, question_id)):
                await self._deliver(event)
                await self._chain.run()
        except BaseException as failure:
            self._boundary.absorb(failure)
        result = await self._settle()
        emitter.trace("boss.input.settled", settled_payload(result) if emitter.heard else {})
        await self._boundary.drain(save=True)
        return result

    async def take_child_result(
        self, step: Step, child: ParkedChild, result: PlaybookResult
    ) -> RunResult:
        engine = self._engine
        state = engine.setup.playbook.working[step.state_id]
        assert isinstance(state, CallState)
        engine.emit_unsent()
        try:
            self._chain.check()
            await self._hold_worktree()
            event = conclude(step, state, result, engine.position.forked)
            self._admitted = self._delivered = True
            engine.emitter.set_turn(child.turn_id)
            finish_call(engine, step, child, to_json(result))
            if step.item is not None:
                engine.send(events.Recalled(step.key))
            await self._boundary.drain()
            forked = engine.position.forked
            self._chain.send(event)
            if forked:
                self._chain.send(events.Continued())
            await self._chain.run()
        except BaseException as failure:
            self._boundary.absorb(failure)
        run = await self._settle()
        await self._boundary.drain(save=True)
        return run

    async def apply(self, action_id: str, key: str) -> Receipt | None:
        """Return ``None`` if the action was stopped before it could be accepted or rejected."""
        engine, boundary = self._engine, self._boundary
        if self._boundary.shield.stopped:
            return None
        emitter = self._begin_turn()
        call_id = f"apply-{emitter.turn_id}"
        details = {"actionId": action_id, "key": key}
        state_id = descriptor(engine.position).get("stateId")
        emitter.trace(
            "apply.started", details | ({"stateId": state_id} if state_id else {}), call_id
        )
        await boundary.drain()

        event = {action.id: event for action, event in offers(engine).items()}.get(action_id)
        if event is not None:
            try:
                await self._hold_worktree()
            except BaseException as failure:
                boundary.absorb(failure)
        if stopped := self._boundary.shield.stopped:
            await self._release_worktree()
            receipt = Receipt("rejected", self._stop_cause().message)
        elif event is None:
            receipt = Receipt("rejected", f"the action {action_id} is not on offer now")
        else:
            receipt = await self._execute(event)
        emitter.trace("apply.finished", details | to_json(receipt), call_id)
        await boundary.drain(save=True)
        return None if stopped else receipt

    async def _execute(self, event: BossEvent) -> Receipt:
        self._admitted = True
        try:
            await self._deliver(event)
            await self._chain.run()
        except BaseException as failure:
            self._boundary.absorb(failure)
        run = await self._settle()
        self._boundary.take_error()  # The receipt reports it: an accepted action never raises.
        if run.outcome in ("failed", "aborted") or self._boundary.sink_aborted:
            return Receipt("failed", error=run.error or self._stop_cause())
        return Receipt("executed", run=run)

    async def _interpret(self, text: str, question_id: str | None) -> BossEvent | None:
        playbook, position = self._engine.setup.playbook, self._engine.position
        if question_id is not None:
            return Answer(StepKey(question_id), text)
        if position.phase not in ("waiting", "sleeping", "suspended"):
            return Start(text)
        state = playbook.states[position.at]
        if isinstance(state, AskState) and named_outcome(state, text):
            return Answer(position.step.key, text)
        questions, jumps = pending_questions(playbook, position), open_jumps(playbook, position)
        verdicts: list[outcome.Outcome[BossEvent | None]] = []

        @trio.lowlevel.enable_ki_protection
        async def judge() -> None:
            verdicts.append(await outcome.acapture(classify, self._chain, text, questions, jumps))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(judge, name="playcall judge classification")
        return verdicts.pop().unwrap()

    async def _deliver(self, event: BossEvent) -> None:
        self._chain.check()
        if type(event) is Start:
            event = Start(event.text, read_input(self._engine.setup.playbook, event.text))
        if type(event) is not events.Woken:
            await self._chain.emit_status(name_of(event))
        self._chain.check()
        self._delivered = True
        if isinstance(event, Start | Jump):
            await dismiss_children(self._boundary)
            self._engine.last_entry = event
        self._chain.send(event)

    async def _hold_worktree(self) -> None:
        if self._engine.setup.git:
            self._git_hold = contextlib.ExitStack()
            with self._boundary.shield:
                await hold_worktree(self._engine, self._engine.setup, self._git_hold)

    async def _release_worktree(self) -> None:
        if self._git_hold is not None:
            with self._git_hold:
                try:
                    await note_departure(self._engine, self._engine.setup)
                except BaseException as failure:
                    self._boundary.absorb(failure)

    async def _settle(self) -> RunResult:
        """Bring the machine to rest, and decide what the boundary's outcome is."""
        engine = self._engine
        if engine.position.running:
            engine.send(events.Stopped(self._boundary.last_error()))
            await self._boundary.drain()
        await self._release_worktree()
        result = result_of(engine.setup.playbook, engine.position)
        if self._boundary.errors:
            return RunResult("failed", result.state, self._stop_cause())
        if not self._boundary.shield.stopped:
            return result if self._delivered else RunResult("no-action", result.state)
        # `aborted` would hide a child that is still parked, or work that is complete.
        if result.outcome == "suspended" and self._admitted:
            return result
        if result.outcome == "terminal" and self._delivered:
            return result
        return RunResult("aborted", result.state, self._stop_cause())

    def _begin_turn(self) -> Emitter:
        self._engine.emit_unsent()
        emitter = self._engine.emitter
        emitter.set_turn(emitter.count("turn"))
        return emitter

    def _stop_cause(self) -> ErrorInfo:
        return ErrorInfo.of(self._boundary.cause)
