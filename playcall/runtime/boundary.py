"""One call into a session: who may stop it, and what its failures mean.

    the caller's task          waits, so that it notices when it is cancelled
    └─ the boundary's nursery  its scope is the abort signal
       └─ the driver           shielded; emits, and settles
          └─ invocations       one named task each; cancellable only around a port

Cancellation therefore reaches ports and nothing else, and all that must follow an abort (paired
traces, the move to ``failed``, a checkpoint) is ordinary straight-line code.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import attrs
import trio

from playcall.machine.position import StepKey
from playcall.ports.errors import (
    Aborted,
    EmissionTimeout,
    Interrupted,
    TeardownError,
    WorkflowError,
)
from playcall.ports.values import ErrorInfo
from playcall.runtime.buffered import BufferedPorts, next_agent
from playcall.runtime.emitter import emit
from playcall.runtime.engine import Engine
from playcall.runtime.shared_drains import SharedDrains
from playcall.supervision.abort import Abort
from playcall.supervision.shield import (
    GRACE,
    AbortShield,
    StartBranch,
    is_cancellation,
    is_cancelled,
)
from playcall.supervision.signals import is_from_signal

T = TypeVar("T")


@attrs.define(eq=False, repr=False)
class Boundary:
    """Runs one call into a session, delivers what it emits, and keeps why it stopped.

    It stops for an abort (the caller's cancellation, its `Abort`, a signal) or for a control error:
    any failure but a step's own ``WorkflowError``, which is the machine's to deal with.
    """

    engine: Engine
    _abort: Abort | None = None
    shield: AbortShield = attrs.Factory(AbortShield)
    errors: tuple[BaseException, ...] = ()
    """The control errors so far. The first one is raised."""
    sink_aborted: bool = False
    """Whether an emission was answered with the abort's own reason."""
    wake: Callable[[StepKey, str | None], bool] | None = None
    """Set while branches or items work. It has one that waits go on, or says that it cannot."""
    _reason: BaseException | None = None
    _interrupt: BaseException | None = None
    _step_error: ErrorInfo | None = None
    _drains: SharedDrains | None = None
    _ended: trio.Event | None = None

    @property
    def cause(self) -> BaseException:
        """Why the boundary stopped: its first control error, or else the reason of the abort."""
        if self.errors:
            return self.errors[0]
        if self._reason is None:
            given = self._abort.reason if self._abort else None
            self._reason = Aborted("the caller was cancelled") if given is None else given
        return self._reason

    def run(self, work: Awaitable[T], only_traces: bool = False) -> Awaitable[T]:
        """Run ``work`` to its end behind the shield. Failures are left in ``errors``.

        Work that ``only_traces``, with nobody to take the trace, never waits and needs no shield.
        """
        self.engine.emitter.connect(self.engine.setup.ports)
        if only_traces and not self.engine.emitter.heard:
            return work
        return self.shield.run(work, "playcall boundary", self._abort, self.absorb)

    def end(self) -> None:
        self.engine.emitter.set_turn(None)
        if self._ended is not None:
            self._ended.set()

    async def wait_ended(self) -> None:
        """Wait, shielded, for the `end` of a boundary that is under way or is yet to come."""
        if self._ended is None:
            self._ended = trio.Event()
        with trio.CancelScope(shield=True):
            await self._ended.wait()

    async def fork(self, begin: Callable[[StartBranch], None]) -> None:
        """Run the branches that ``begin`` starts side by side. They share their `drain` calls."""
        self._drains = SharedDrains()
        try:
            await self.shield.run_branches(begin, self.absorb)
        finally:
            self.wake = None  # It refers back to this, and would keep a failed session alive.
        self._drains = None

    @property
    def winding_down(self) -> bool:
        return self._abort is not None and self._abort.winding_down

    @property
    def wound_down(self) -> bool:
        """Whether it stops only so that another may go on. A failure then takes its usual route."""
        return self._abort is not None and self._abort.wound_down and not self.errors

    async def wind_down(self) -> None:
        assert self._abort is not None
        await self._abort.wind_down()

    def deferring_abort(self) -> AbstractContextManager[None]:
        return self._abort.deferring() if self._abort else nullcontext()

    def abort(self, reason: BaseException) -> None:
        if self._reason is None and not (self._abort and self._abort.aborted):
            self._reason = reason
        self.shield.cancel()

    def fail(self, error: BaseException) -> None:
        if not any(error is known for known in self.errors):
            self.errors += (error,)
        self.shield.close()

    def absorb(self, failure: BaseException) -> bool:
        """Take a failure, and say whether it is a control error rather than the abort."""
        if self._is_abort(failure):
            return False
        if isinstance(failure, BaseExceptionGroup):
            aborts, rest = failure.split(lambda leaf: self._is_abort(leaf))
            if rest is None:
                return False
            failure = rest if aborts else failure
        self.fail(failure)
        return True

    def is_step_failure(self, failure: BaseException) -> bool:
        return isinstance(failure, WorkflowError) and not self._is_reason(failure)

    def note_step_error(self, error: ErrorInfo) -> None:
        """Keep why a step failed, if the boundary stopped before the machine could be told."""
        if self.shield.stopped and self._step_error is None:
            self._step_error = error

    def last_error(self) -> ErrorInfo:
        """The error that the machine stops with.

        The caller learns of the stop anyway, so a step that failed before it keeps its error,
        unless whoever resumes must know that processes may be left, or steps were cut short.
        """
        earlier, cause = self.engine.position.error or self._step_error, self.cause
        matters_more = isinstance(cause, TeardownError | Interrupted)
        return earlier if earlier and not matters_more else ErrorInfo.of(cause)

    def take_error(self) -> BaseException | None:
        """Return the first control error and forget all, as their tracebacks keep the session."""
        errors, self.errors = self.errors, ()
        return errors[0] if errors else None

    def raise_failure(self) -> None:
        try:
            if self.errors:
                raise self.errors[0]
            if self._interrupt:
                raise self._interrupt
        finally:
            self.take_error()

    async def drain(self, save: bool = False) -> None:
        """Deliver all that has been emitted, one at a time.

        A checkpoint comes first if the machine has moved, or if ``save`` asks for one.
        """
        engine = self.engine
        checkpointer = engine.emitter.checkpointer
        if (drains := self._drains) is not None:
            behind = checkpointer is not None and checkpointer.is_behind(engine.position)
            try:
                if (asked := await drains.enter(save, behind)) is None:
                    return
            except trio.Cancelled as failure:
                self._sink_failed(failure)
                return
            save = asked
        batch, ports = engine.emitter.take_queue(), engine.setup.ports
        if checkpointer is not None and (save or checkpointer.is_behind(engine.position)):
            try:
                await checkpointer.save(engine.saved)
            except BaseException as failure:
                self._sink_failed(failure)
        if isinstance(ports, BufferedPorts):
            ports.keep(batch)
            if save or not self._defer(ports):
                await ports.flush(self._sink_failed)
        else:
            for topic, payload in batch:
                try:
                    await emit(ports, topic, payload)
                except BaseException as failure:
                    self._sink_failed(failure)
        if drains is not None:
            drains.leave()

    def _defer(self, ports: BufferedPorts) -> bool:
        """Leave the delivery to the call of an agent, if that is what comes next."""
        state = next_agent(self.engine.setup.playbook, self.engine.position)
        if state is None or not self._may_go_on():
            return False
        ports.defer(self._sink_failed, self._may_go_on, state.timeout is not None)
        return True

    def _may_go_on(self) -> bool:
        abort = self._abort
        return not (self.shield.stopped or (abort and (abort.aborted or abort.winding_down)))

    def _sink_failed(self, failure: BaseException) -> None:
        self.sink_aborted |= self._is_reason(failure)
        if not self.absorb(failure) and is_cancelled():
            self.fail(EmissionTimeout(f"a sink still blocked {GRACE:g} s after the abort"))

    def _is_reason(self, failure: BaseException) -> bool:
        return self._abort is not None and failure is self._abort.reason

    def _is_abort(self, failure: BaseException) -> bool:
        if is_from_signal(failure):
            self._interrupt = failure
            is_exit = isinstance(failure, SystemExit)
            self.abort(Aborted("a signal handler ended the program") if is_exit else failure)
            return True
        return is_cancellation(failure) or self._is_reason(failure)
