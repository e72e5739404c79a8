"""A chain of invocations: the run's main line, a branch of a parallel state, or an item."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

import trio

from playcall.actors.captain import call_captain
from playcall.actors.context import StepRuntime
from playcall.actors.function import run_function
from playcall.actors.judging.judge import adjudicate
from playcall.actors.nested import call_playbook
from playcall.actors.player import call_player
from playcall.actors.script import run_script
from playcall.actors.wait import wait
from playcall.machine.events import (
    CancelBranches,
    Due,
    Effect,
    Event,
    Failed,
    Invoke,
    Postponed,
    Retry,
)
from playcall.machine.position import Step, StepKey
from playcall.machine.states import (
    CallState,
    CaptainState,
    FunctionState,
    PlayerState,
    ScriptState,
    WorkingState,
)
from playcall.machine.template import render
from playcall.machine.wait import WaitState
from playcall.ports.current import PortKind
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import Json, JsonObject
from playcall.runtime.boundary import Boundary
from playcall.runtime.call_events import CallEvents
from playcall.supervision.clock import sleep_on_wall_clock
from playcall.supervision.shield import AbortShield
from playcall.supervision.timeouts import backoff_delay, step_timeout

Actor = Callable[[StepRuntime, Step, Any], Awaitable[None]]

ACTORS: dict[type, tuple[str, Actor]] = {
    PlayerState: ("player", call_player),
    CaptainState: ("captain", call_captain),
    ScriptState: ("script", run_script),
    FunctionState: ("function", run_function),
    WaitState: ("wait", wait),
    CallState: ("playbook", call_playbook),
}
_JUDGE: tuple[str, Actor] = ("judge", adjudicate)
_NO_LOCK = contextlib.nullcontext()


class InvocationChain:
    """Runs invocations one after another, each in a task, and is their `StepRuntime`.

    Only one of them runs at a time, so they can share a nursery and a shield. A nursery and a
    cancel scope for each would double the cost of a step.
    """

    __slots__ = ("_boundary", "_call", "_effect", "_engine", "_shield", "judge_lock", "setup")

    def __init__(
        self,
        boundary: Boundary,
        shield: AbortShield,
        judge_lock: AbstractAsyncContextManager[None] = _NO_LOCK,
    ) -> None:
        self.judge_lock = judge_lock
        self._boundary = boundary
        self._engine = boundary.engine
        self.setup = boundary.engine.setup
        self._shield = shield
        self._call = CallEvents(boundary)
        self._effect: Effect | None = None

    async def run(self, first: Effect | None = None) -> None:
        """Do ``first``, or what the machine last asked for, and so on until it rests or stops."""
        self._effect = first or self._effect
        await self._boundary.drain()
        if self._effect is not None:
            async with trio.open_nursery() as nursery:
                self._start_next(nursery)

    def _start_next(self, nursery: trio.Nursery) -> None:
        effect, self._effect = self._effect, None
        if type(effect) is Invoke:
            step = effect.step
            key, state = step.key, self.setup.playbook.working[step.state_id]
            kind, actor = self._actor_for(step, state)
            actor = self._wind_down if self._boundary.winding_down else actor
            work = actor(self, step, state) if step.not_before is None else self._wait(step)
            nursery.start_soon(self._invoke, nursery, key, work, name=f"playcall {kind} {key}")
        elif effect is not None:
            self._start_group(nursery, effect)

    def _actor_for(self, step: Step, state: WorkingState) -> tuple[str, Actor]:
        return ACTORS[type(state)] if step.reply is None else _JUDGE

    def _start_group(self, nursery: trio.Nursery, effect: Effect) -> None:
        """Only the main line forks."""

    def _fails_step(self, failure: Exception) -> bool:
        return self._boundary.is_step_failure(failure)

    @trio.lowlevel.enable_ki_protection
    async def _invoke(self, nursery: trio.Nursery, key: StepKey, work: Awaitable[None]) -> None:
        failed = False
        try:
            try:
                await work
            except Exception as failure:
                if not self._fails_step(failure):
                    raise
                self.send(Failed(key, ErrorInfo.of(failure)))
                failed = True
        except BaseException as failure:
            self._boundary.absorb(failure)
            return
        if self._call.moved or not self._engine.emitter.is_drained:
            # A save delivers all: steps that keep failing may reach no port to take their events.
            await self._call.drain(save=failed)
        self._start_next(nursery)

    def _back_off(self, step: Step) -> None:
        """Set the next attempt's time at once, so that no checkpoint has the failure without it."""
        restart = self.setup.playbook.working[step.state_id].restart
        assert restart is not None
        until = time.time() + backoff_delay(restart.backoff, step.attempt)
        self.send(Postponed(step.key, until))

    async def _wind_down(self, runtime: StepRuntime, step: Step, state: object) -> None:
        with self._shield:
            await self._boundary.wind_down()

    async def _wait(self, step: Step) -> None:
        assert step.not_before is not None
        with self._shield:
            await sleep_on_wall_clock(step.not_before - time.time())
        self.send(Due(step.key))
        await self._boundary.drain()  # From here on, a crash may have cut work short.

    # What follows is the StepRuntime.

    @property
    def turn_id(self) -> int | None:
        return self._engine.emitter.turn_id

    @property
    def context(self) -> Mapping[str, Json]:
        return self._engine.position.context

    def render(self, template: str) -> str:
        return render(template, self._engine.position.context, self.setup.identities)

    def call(self, kind: PortKind, start: JsonObject, finish: JsonObject) -> CallEvents:
        self._shield.check()
        return self._call.begin(kind, start, finish)

    def send(self, event: Event) -> None:
        # Finished work counts even after an abort, but a failure must not be recovered from then.
        # The second test leaves out a branch that a sibling's failure has cancelled.
        if self._shield.stopped and (not self._boundary.wound_down or self._engine.position.error):
            if type(event) is Failed:
                self._boundary.note_step_error(event.error)
            if type(event) is Failed or self._boundary.errors:
                self._shield.check()
        self._effect = effect = self._engine.send(event)
        self._call.moved = self._engine.emitter.checkpointer is not None
        if type(effect) is CancelBranches:
            self._boundary.shield.cancel_branches()
        elif type(effect) is Retry:
            self._back_off(effect.step)

    async def emit_status(
        self, message: str, *, notice: bool = False, **traced: JsonObject
    ) -> None:
        self._engine.status(message, None, traced, notice)
        await self._boundary.drain()

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        self._engine.emitter.put(topic, payload)
        await self._boundary.drain()

    def deferring_abort(self) -> AbstractContextManager[None]:
        return self._boundary.deferring_abort()

    def check(self) -> None:
        self._shield.check()

    def cancellable(self, timeout: float | None) -> AbstractContextManager[None]:
        return self._shield if timeout is None else self._timed(timeout)

    @contextlib.contextmanager
    def _timed(self, timeout: float) -> Iterator[None]:
        with self._shield, step_timeout(timeout):
            yield
