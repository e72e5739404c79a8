"""A chain of invocations: the run's main line, or one branch of a parallel state."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import trio

from playcall.actors.captain import call_captain
from playcall.actors.context import CallKind, Scene
from playcall.actors.judging.judge import adjudicate
from playcall.actors.nested import call_playbook
from playcall.actors.player import call_player
from playcall.actors.script import run_script
from playcall.machine.events import (
    CancelBranches,
    Due,
    Effect,
    Event,
    Failed,
    Fork,
    Invoke,
    Joined,
    Postponed,
    Retry,
)
from playcall.machine.position import Step, StepKey
from playcall.machine.states import CallState, CaptainState, PlayerState, ScriptState
from playcall.machine.template import render
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import Json, JsonObject
from playcall.runtime.boundary import Boundary
from playcall.runtime.call_events import Call, is_workflow_failure
from playcall.supervision.clock import sleep_on_wall_clock
from playcall.supervision.gate import Halted
from playcall.supervision.restart import backoff_delay
from playcall.supervision.timeouts import step_timeout

Actor = Callable[[Scene, Step, Any], Awaitable[None]]

ACTORS: dict[type, tuple[str, Actor]] = {
    PlayerState: ("player", call_player),
    CaptainState: ("captain", call_captain),
    ScriptState: ("script", run_script),
    CallState: ("playbook", call_playbook),
}
_JUDGE: tuple[str, Actor] = ("judge", adjudicate)


class Strand:
    """The ``Scene`` of its invocations, each of which is a task that starts the next as it ends.

    Only one of them runs at a time, so they can share a nursery and a gate. A nursery and a
    cancel scope for each would double the cost of a step.
    """

    __slots__ = ("_call", "_effect", "boundary", "engine", "gate", "stage")

    def __init__(self, boundary: Boundary) -> None:
        self.boundary = boundary
        self.engine = boundary.engine
        self.stage = boundary.engine.stage
        self.gate = boundary.new_gate()
        self._call = Call(boundary)
        self._effect: Effect | None = None

    async def run(self) -> None:
        """Do what the machine last asked for, and so on until it rests or the strand is stopped."""
        await self.boundary.drain()
        if self._effect is not None:
            async with trio.open_nursery() as nursery:
                self._start_next(nursery)

    def _start_next(self, nursery: trio.Nursery) -> None:
        effect, self._effect = self._effect, None
        if type(effect) is Invoke:
            step = effect.step
            key, state = step.key, self.stage.playbook.working[step.state_id]
            kind, actor = ACTORS[type(state)] if step.reply is None else _JUDGE
            work = actor(self, step, state) if step.not_before is None else self._wait(step)
            name = f"playcall {kind} {key}"
            nursery.start_soon(self._invoke, nursery, key, work, name=name)
        elif type(effect) is Fork:
            name = f"playcall parallel {effect.state_id}"
            nursery.start_soon(
                self._invoke, nursery, StepKey(effect.state_id), self._fork(effect), name=name
            )

    @trio.lowlevel.enable_ki_protection
    async def _invoke(self, nursery: trio.Nursery, key: StepKey, work: Awaitable[None]) -> None:
        try:
            try:
                await work
            except Exception as failure:
                if not is_workflow_failure(self.boundary, failure):
                    raise
                self.send(Failed(key, ErrorInfo.of(failure)))
        except BaseException as failure:
            self.boundary.absorb(failure)
            return
        if self.engine.outbox.queue:
            await self.boundary.drain()
        self._start_next(nursery)

    def _back_off(self, step: Step) -> None:
        """This follows the failure at once, so that no checkpoint has one without the other."""
        restart = self.stage.playbook.working[step.state_id].restart
        assert restart is not None
        until = time.time() + backoff_delay(restart.backoff, step.attempt)
        self.send(Postponed(step.key, until))

    async def _wait(self, step: Step) -> None:
        assert step.not_before is not None
        with self.gate:
            await sleep_on_wall_clock(step.not_before - time.time())
        self.send(Due(step.key))
        await self.boundary.drain()  # From here on, a crash may have cut work short.

    async def _fork(self, fork: Fork) -> None:
        boundary = self.boundary
        with self.gate:
            async with trio.open_nursery() as branches:
                boundary.fork(branches.cancel_scope)
                for step in fork.steps:
                    name = f"playcall branch {step.key}"
                    branches.start_soon(Strand(boundary)._run_branch, step, name=name)
            boundary.join()
        self.send(Joined(fork.state_id))

    @trio.lowlevel.enable_ki_protection
    async def _run_branch(self, step: Step) -> None:
        self._effect = Invoke(step)
        with self.gate.shield:
            await self.run()

    # What follows is the Scene.

    @property
    def turn_id(self) -> int | None:
        return self.engine.outbox.turn_id

    @property
    def context(self) -> Mapping[str, Json]:
        return self.engine.position.context

    def render(self, template: str) -> str:
        return render(template, self.engine.position.context, self.stage.identities)

    def call(self, kind: CallKind, start: JsonObject, finish: JsonObject) -> Call:
        if self.gate.stopped:
            raise Halted
        return self._call.begin(kind, start, finish)

    def send(self, event: Event) -> None:
        # Finished work counts even after an abort, but a failure must not be recovered from then.
        if self.boundary.errors or (type(event) is Failed and self.gate.stopped):
            if type(event) is Failed:
                self.boundary.note_step_error(event.error)
            raise Halted
        self._effect = self.engine.send(event)
        if type(self._effect) is CancelBranches:
            self.boundary.cancel_branches()
        elif type(self._effect) is Retry:
            self._back_off(self._effect.step)

    async def emit_status(
        self, message: str, *, notice: bool = False, **traced: JsonObject
    ) -> None:
        self.engine.status(message, None, traced, notice)
        await self.boundary.drain()

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        self.engine.outbox.queue.append((topic, payload))
        await self.boundary.drain()

    def check(self) -> None:
        if self.gate.stopped:
            raise Halted

    def cancellable(self, timeout: float | None) -> AbstractContextManager[None]:
        return self.gate if timeout is None else self._timed(timeout)

    @contextlib.contextmanager
    def _timed(self, timeout: float) -> Iterator[None]:
        with self.gate, step_timeout(timeout):
            yield
