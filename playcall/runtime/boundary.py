"""One call into a session: who may stop it, and what its failures mean.

    the caller's task          waits, so that it notices when it is cancelled
    └─ the boundary's nursery  its scope is the abort signal
       └─ the driver           behind a gate; emits, and settles
          └─ invocations       one named task each; open the gate only around a port

Cancellation therefore reaches ports and nothing else, and all that must follow an abort (paired
traces, the move to ``failed``, a checkpoint) is ordinary straight-line code.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from playcall.ports.errors import Aborted, EmissionTimeout
from playcall.ports.values import ErrorInfo
from playcall.runtime.emitter import NOTICE
from playcall.runtime.engine import Engine
from playcall.supervision.abort import Abort
from playcall.supervision.gate import Gate, Halted, is_cancelled
from playcall.supervision.lane import Lane

T = TypeVar("T")

EMISSION_GRACE = 30.0


class Boundary:
    __slots__ = (
        "_abort",
        "_branches",
        "_ended",
        "_lane",
        "_over",
        "_reason",
        "_result",
        "_scope",
        "_stopped",
        "engine",
        "errors",
        "gates",
        "interrupt",
        "sink_aborted",
        "step_error",
    )

    def __init__(self, engine: Engine, abort: Abort | None = None) -> None:
        self.engine = engine
        self.errors: list[BaseException] = []
        """The control errors so far. The first one is raised."""
        self.interrupt: KeyboardInterrupt | None = None
        self.gates: list[Gate] = []
        """The main line's, and then one for each branch of a parallel state."""
        self.sink_aborted = False
        """Whether an emission was answered with the abort's own reason."""
        self.step_error: ErrorInfo | None = None
        """Why a step failed, if the boundary was stopped before the machine could be told."""
        self._abort = abort
        self._branches: trio.CancelScope | None = None
        self._reason: BaseException | None = None
        self._scope: trio.CancelScope | None = None
        self._stopped = False
        self._lane: Lane | None = None
        self._result: Any = None
        self._over = False
        self._ended: trio.Event | None = None

    @property
    def reason(self) -> BaseException:
        """Why the boundary was aborted."""
        if self._reason is None:
            given = self._abort.reason if self._abort else None
            self._reason = Aborted("the caller was cancelled") if given is None else given
        return self._reason

    @trio.lowlevel.enable_ki_protection
    async def run(self, body: Callable[..., Awaitable[T]], *args: object) -> T:
        """Run ``body`` to its end behind the first gate. Failures are left in ``errors``."""
        if is_cancelled():
            self._stop()  # With no cancellation left to wait for, the caller can drive.
            await self._drive(body, args, None)
        else:
            async with trio.open_nursery() as nursery:
                self._scope = scope = nursery.cancel_scope
                if self._abort:
                    self._abort.attach(scope)
                caller = nursery.parent_task
                nursery.start_soon(self._drive, body, args, caller, name="playcall boundary")
                # Trio calls back at the very moment of a cancellation. An ordinary wait would
                # learn of it a turn of the scheduler later, after the next port might be called.
                await trio.lowlevel.wait_task_rescheduled(self._cancelled)
                if self._abort:
                    self._abort.detach(scope)
        result: T = self._result
        return result

    @trio.lowlevel.enable_ki_protection
    async def _drive(
        self,
        body: Callable[..., Awaitable[object]],
        args: tuple[object, ...],
        caller: trio.lowlevel.Task | None,
    ) -> None:
        engine = self.engine
        engine.outbox.address(engine.stage.ports)
        if engine.late_error is not None:
            self.fail(engine.late_error)
            engine.late_error = None
        try:
            with self.gates[0].shield:
                self._result = await body(*args)
        except BaseException as failure:
            self.absorb(failure)
        engine.outbox.turn_id = None
        self._over = True
        if caller is not None:
            trio.lowlevel.reschedule(caller)
        if self._ended is not None:
            self._ended.set()

    @trio.lowlevel.enable_ki_protection
    def _cancelled(self, raise_cancel: trio.lowlevel.RaiseCancelT) -> trio.lowlevel.Abort:
        try:
            raise_cancel()
        except KeyboardInterrupt as interrupt:
            self.absorb(interrupt)
        except trio.Cancelled:
            self._stop()
        return trio.lowlevel.Abort.FAILED

    async def wait_ended(self) -> None:
        if not self._over:
            if self._ended is None:
                self._ended = trio.Event()
            await self._ended.wait()

    def new_gate(self) -> Gate:
        self.gates.append(gate := Gate())
        return gate

    def abort(self, reason: BaseException) -> None:
        if self._reason is None and not (self._abort and self._abort.aborted):
            self._reason = reason
        self._stop()

    def fork(self, branches: trio.CancelScope) -> None:
        """Until ``join``, several tasks emit, so they have to take turns."""
        self._branches, self._lane = branches, Lane()

    def join(self) -> None:
        self._branches = self._lane = None
        del self.gates[1:]

    def cancel_branches(self) -> None:
        if self._branches:
            self._branches.cancel()
            for gate in self.gates[1:]:
                gate.stop()

    def is_reason(self, failure: BaseException) -> bool:
        return self._abort is not None and failure is self._abort.reason

    def absorb(self, failure: BaseException) -> bool:
        """Take a failure, and say whether it is a control error rather than the cancellation."""
        if self._is_cancellation(failure):
            return False
        if isinstance(failure, BaseExceptionGroup):
            cancellation, rest = failure.split(lambda leaf: self._is_cancellation(leaf))
            if rest is None:
                return False
            failure = rest if cancellation else failure
        self.fail(failure)
        return True

    def fail(self, error: BaseException) -> None:
        if not any(error is known for known in self.errors):
            self.errors.append(error)
        self.cancel_branches()
        self.gates[0].stop()

    def note_step_error(self, error: ErrorInfo) -> None:
        if self.gates[0].stopped and self.step_error is None:
            self.step_error = error

    def raise_failure(self) -> None:
        try:
            if self.errors:
                raise self.errors[0]
            if self.interrupt:
                raise self.interrupt
        finally:
            self.errors.clear()  # Their tracebacks lead back here, and would keep the session.

    async def drain(self, save: bool = False) -> None:
        """Deliver all that has been emitted, one at a time.

        A checkpoint comes first if the machine has moved, or if ``save`` asks for one.
        """
        if (lane := self._lane) is not None:
            try:
                await lane.enter()
            except trio.Cancelled as failure:
                self._sink_failed(failure)
                return
        engine = self.engine
        outbox, ports = engine.outbox, engine.stage.ports
        batch, outbox.queue = outbox.queue, []
        journal = outbox.journal
        if journal is not None and (save or journal.is_behind(engine.position)):
            try:
                await journal.save(engine.saved)
            except BaseException as failure:
                self._sink_failed(failure)
        for topic, payload in batch:
            try:
                if topic is None:
                    await ports.emit_status(*payload)
                elif topic is NOTICE:
                    await ports.emit_notice(*payload)
                else:
                    await ports.emit_telemetry(topic, payload)
            except BaseException as failure:
                self._sink_failed(failure)
        if lane is not None:
            lane.leave()

    def _sink_failed(self, failure: BaseException) -> None:
        self.sink_aborted |= self.is_reason(failure)
        if not self.absorb(failure) and is_cancelled():
            self.fail(EmissionTimeout(f"a sink still blocked {EMISSION_GRACE:g} s after the abort"))

    def _is_cancellation(self, failure: BaseException) -> bool:
        if isinstance(failure, KeyboardInterrupt):
            self.interrupt = failure
            self.abort(failure)
            return True
        return isinstance(failure, (trio.Cancelled, Halted)) or self.is_reason(failure)

    def _stop(self) -> None:
        if self._stopped:
            return
        self._stopped = True
        deadline = trio.current_time() + EMISSION_GRACE
        if self._scope:
            self._scope.cancel()
        for gate in self.gates:
            gate.stop_by(deadline)
