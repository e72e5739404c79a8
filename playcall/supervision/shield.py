"""A shield that lets cancellation through only where it is wanted."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import trio

from playcall.supervision.abort import Abort

_OnFailure: TypeAlias = Callable[[BaseException], object]
_Branch: TypeAlias = Callable[["AbortShield"], Awaitable[object]]
StartBranch: TypeAlias = Callable[[str, _Branch], None]
"""Runs a branch in a task of that name, and gives it a shield of its own."""

GRACE = 30.0
"""Seconds after a cancellation until even the shielded code is cancelled."""
_MIN_GRACE = 5.0
"""Seconds that shielded code is still given when a cancellable block has used up the grace."""


def is_cancelled() -> bool:
    """Whether the next checkpoint would raise ``Cancelled``."""
    return trio.current_effective_deadline() == -math.inf


def is_cancellation(failure: BaseException) -> bool:
    return isinstance(failure, (trio.Cancelled, _Halted))


class _Halted(BaseException):
    """Unwinds work whose cancellation was seen where no checkpoint raised it."""


class AbortShield:
    """Runs work that a cancellation reaches only inside ``with shield:`` blocks.

    Such a block raises if the shield is ``stopped`` before it or during it, even if it ends well.
    It costs no cancel scope: the one shield is lowered when there is a cancellation to let in.
    """

    __slots__ = (
        "_branches",
        "_deadline",
        "_on_failure",
        "_open",
        "_outer",
        "_raise_cancel",
        "_result",
        "_scope",
        "stopped",
    )

    def __init__(self, outer: trio.CancelScope | None = None) -> None:
        self._scope = trio.CancelScope(shield=True)
        self._outer = outer
        self._branches: dict[AbortShield, None] | tuple[()] = ()
        self._open = False
        self._deadline = math.inf
        self._raise_cancel: trio.lowlevel.RaiseCancelT | None = None
        self._result: Any = None
        self.stopped = False

    @trio.lowlevel.enable_ki_protection
    async def run(
        self, work: Awaitable[object], name: str, abort: Abort | None, on_failure: _OnFailure
    ) -> Any:
        """Run ``work`` to its end in a task. Cancelling the caller, or ``abort``, calls `cancel`.

        ``on_failure`` gets what ``work`` raises, and a ``KeyboardInterrupt`` for the caller.
        """
        if is_cancelled():
            self.cancel()  # With no cancellation left to wait for, the caller can do the work.
            await self._shielded(work, on_failure, None)
            return self._result
        self._on_failure = on_failure
        async with trio.open_nursery() as nursery:
            self._outer = nursery.cancel_scope
            if abort:
                abort.attach(self)
            nursery.start_soon(self._shielded, work, on_failure, nursery.parent_task, name=name)
            # Trio calls back at the very moment of a cancellation. An ordinary wait would
            # learn of it a turn of the scheduler later, after the next block might be entered.
            await trio.lowlevel.wait_task_rescheduled(self._caller_cancelled)
            if abort:
                abort.detach(self)
        del self._on_failure  # Its owner refers to this shield.
        return self._result

    async def raise_if_cancelled(self) -> None:
        """After `run`, let a cancellation of the caller go on its way."""
        if self._raise_cancel is not None and is_cancelled():
            self._raise_cancel()  # It was only put off, so Trio need not deliver it again.
        await trio.lowlevel.checkpoint_if_cancelled()

    async def run_branches(
        self, begin: Callable[[StartBranch], None], on_failure: _OnFailure
    ) -> None:
        """In a cancellable block, run the branches that ``begin`` starts, until all have ended.

        A branch may start others in the same way, as long as this shield is not ``stopped``.
        """
        live: dict[AbortShield, None] = {}

        @trio.lowlevel.enable_ki_protection
        async def run(shield: AbortShield, branch: _Branch) -> None:
            await shield._shielded(branch(shield), on_failure, None)
            del live[shield]

        def start(name: str, branch: _Branch) -> None:
            live[shield := AbortShield(nursery.cancel_scope)] = None
            nursery.start_soon(run, shield, branch, name=name)

        with self:
            async with trio.open_nursery() as nursery:
                self._branches = live
                begin(start)
            self._branches = ()

    def cancel(self) -> None:
        """Cancel the cancellable blocks now, and the rest of the work after `GRACE`."""
        if self._deadline == math.inf:
            self._deadline = trio.current_time() + GRACE
            # A block that is slow to take its cancellation must not cost the code after it all
            # its time, so while one is open the deadline waits.
            if not self._open:
                self._scope.deadline = self._deadline
            for branch in self._branches:
                branch.cancel()
            self._interrupt()

    @property
    def takes_branches(self) -> bool:
        """Whether `run_branches` is under way, and would wait for one more."""
        return bool(self._branches) and not self.stopped

    def cancel_branches(self) -> None:
        for branch in self._branches:
            branch._interrupt()

    def close(self) -> None:
        """Refuse further blocks and cancel the branches, but set the shielded code no deadline."""
        self.stopped = True
        self.cancel_branches()

    def check(self) -> None:
        """If the shield is ``stopped``, raise something that `is_cancellation`."""
        if self.stopped:
            raise _Halted

    def __enter__(self) -> None:
        if self.stopped:
            raise _Halted
        self._open = True

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._open = False
        if self.stopped:
            self._scope.shield = True
            self._scope.deadline = max(self._deadline, trio.current_time() + _MIN_GRACE)
            if kind is None:  # The block outlasted its cancellation, so its result is not wanted.
                raise _Halted

    def _interrupt(self) -> None:
        self.stopped = True
        if self._outer:
            self._outer.cancel()
        if self._open:
            self._scope.shield = False

    @trio.lowlevel.enable_ki_protection
    async def _shielded(
        self, work: Awaitable[object], on_failure: _OnFailure, waiter: trio.lowlevel.Task | None
    ) -> None:
        try:
            with self._scope:
                self._result = await work
        except BaseException as failure:
            on_failure(failure)
        if waiter is not None:
            trio.lowlevel.reschedule(waiter)

    @trio.lowlevel.enable_ki_protection
    def _caller_cancelled(self, raise_cancel: trio.lowlevel.RaiseCancelT) -> trio.lowlevel.Abort:
        try:
            raise_cancel()
        except KeyboardInterrupt as interrupt:
            self._on_failure(interrupt)
            return trio.lowlevel.Abort.FAILED
        except trio.Cancelled:
            self._raise_cancel = raise_cancel
        self.cancel()  # Outside the handler, or the port's `Cancelled` would keep this one alive.
        return trio.lowlevel.Abort.FAILED
