"""One call into a session: who may stop it, and what its failures mean.

    the caller's task          waits, so that it notices when it is cancelled
    └─ the boundary's nursery  its scope is the abort signal
       └─ the driver           shielded; emits, and settles
          └─ invocations       one named task each; lower the shield only around a port

Cancellation therefore reaches ports and nothing else, and all that must follow an abort (paired
traces, the move to ``failed``, a checkpoint) is ordinary straight-line code.
"""

import math
from collections.abc import Awaitable, Callable

import trio

from playcall.ports.errors import Aborted, EmissionTimeout
from playcall.runtime.engine import Engine
from playcall.supervision.abort import Abort
from playcall.supervision.lane import Lane

EMISSION_GRACE = 30.0


class Halted(BaseException):
    """Unwinds an invocation whose cancellation was seen where no checkpoint raised it."""


class Boundary:
    __slots__ = (
        "_abort",
        "_deadline",
        "_lane",
        "_reason",
        "_scope",
        "_shields",
        "branches",
        "ended",
        "engine",
        "errors",
        "interrupt",
    )

    def __init__(self, engine: Engine, abort: Abort | None = None) -> None:
        self.engine = engine
        self.errors: list[BaseException] = []
        """The control errors so far. The first one is raised."""
        self.interrupt: KeyboardInterrupt | None = None
        self.branches: trio.CancelScope | None = None
        self.ended = trio.Event()
        self._abort = abort
        self._reason: BaseException | None = None
        self._scope: trio.CancelScope | None = None
        self._shields: list[trio.CancelScope] = []
        self._deadline = math.inf
        self._lane = Lane()

    @property
    def reason(self) -> BaseException:
        """Why the boundary was aborted."""
        if self._reason is None:
            given = self._abort.reason if self._abort else None
            self._reason = Aborted("the caller was cancelled") if given is None else given
        return self._reason

    @trio.lowlevel.enable_ki_protection
    async def run(self, driver: Callable[..., Awaitable[None]], *args: object) -> None:
        """Run ``driver``, which must not raise, to its end. Failures are left in ``errors``."""
        try:
            async with trio.open_nursery() as nursery:
                self._scope = nursery.cancel_scope
                if self._abort:
                    self._abort.attach(self._scope)
                nursery.start_soon(driver, *args, name="playcall boundary")
                try:
                    await self.ended.wait()
                except (trio.Cancelled, KeyboardInterrupt) as stop:
                    self.absorb(stop)
                    self._limit_emissions()
        except* KeyboardInterrupt as late:
            self.absorb(late)
        finally:
            if self._abort and self._scope:
                self._abort.detach(self._scope)

    def abort(self, reason: BaseException) -> None:
        if self._reason is None and not (self._abort and self._abort.aborted):
            self._reason = reason
        assert self._scope is not None
        self._scope.cancel()

    def is_reason(self, failure: BaseException) -> bool:
        return self._abort is not None and failure is self._abort.reason

    def absorb(self, failure: BaseException) -> bool:
        """Take a failure, and say whether it is a control error rather than the cancellation."""
        distinct: BaseException | None = failure
        if self._is_cancellation(failure):
            distinct = None
        elif isinstance(failure, BaseExceptionGroup):
            cancellation, rest = failure.split(lambda leaf: self._is_cancellation(leaf))
            distinct = rest if cancellation else failure
        if distinct is None:
            return False
        if not any(distinct is error for error in self.errors):
            self.errors.append(distinct)
        if self.branches:
            self.branches.cancel()
        return True

    def raise_failure(self) -> None:
        if self.errors:
            raise self.errors[0]
        if self.interrupt:
            raise self.interrupt

    def new_shield(self) -> trio.CancelScope:
        shield = trio.CancelScope(shield=True, deadline=self._deadline)
        self._shields.append(shield)
        return shield

    def drop_shield(self, shield: trio.CancelScope) -> None:
        self._shields.remove(shield)

    async def drain(self, *, last: bool = False) -> None:
        """Deliver all that has been emitted, one at a time, once the store has what it tells of."""
        engine = self.engine
        outbox, ports = engine.outbox, engine.stage.ports
        try:
            async with self._lane:
                batch, outbox.queue = outbox.queue, []
                if outbox.journal and (last or outbox.journal.is_behind(engine.position)):
                    try:
                        await outbox.journal.save(engine.saved())
                    except BaseException as failure:
                        self._sink_failed(failure)
                for topic, payload in batch:
                    try:
                        if topic is None:
                            await ports.emit_status(*payload)
                        else:
                            await ports.emit_telemetry(topic, payload)
                    except BaseException as failure:
                        self._sink_failed(failure)
        except trio.Cancelled as failure:
            self._sink_failed(failure)

    def _sink_failed(self, failure: BaseException) -> None:
        if not self.absorb(failure) and trio.current_time() >= self._deadline:
            self.absorb(
                EmissionTimeout(f"a sink still blocked {EMISSION_GRACE:g} s after the abort")
            )

    def _is_cancellation(self, failure: BaseException) -> bool:
        if isinstance(failure, KeyboardInterrupt):
            self.interrupt = failure
            self.abort(failure)
            return True
        return isinstance(failure, trio.Cancelled | Halted) or self.is_reason(failure)

    def _limit_emissions(self) -> None:
        self._deadline = trio.current_time() + EMISSION_GRACE
        for shield in self._shields:
            shield.deadline = self._deadline
