"""A worker: takes what is due in a store, up to a concurrency, until it is told to drain."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

import attrs
import trio

from playcall._defaults import WORKER_CONCURRENCY, WORKER_GRACE
from playcall.actors.function import is_interruption
from playcall.host import inbox
from playcall.host.errors import Refused, RetryNeeded
from playcall.host.planning.functions import Functions
from playcall.host.report import OVER, Report
from playcall.host.run import Run, reopen_run
from playcall.host.running.controller import RunController
from playcall.host.running.queueing import Crashes
from playcall.host.settings import Settings
from playcall.host.workers.backlog import FIRST_PAUSE, Backlog
from playcall.host.workers.crashes import SUSPECT_AFTER, wait_for_progress, with_one_more
from playcall.host.workers.directory import has_directory, mark_directory
from playcall.machine.playbook import Playbook
from playcall.ports.errors import Interrupted, PlaycallError, StoreError
from playcall.snapshot.store import (
    OwnershipLost,
    SessionLocked,
    SessionStore,
    StoreUnreachable,
    UnknownSession,
)
from playcall.supervision.abort import Abort, until_aborted
from playcall.supervision.background import in_background
from playcall.supervision.functions import call_function
from playcall.supervision.signals import ungrouped_signals

PARK_AFTER = 10.0
"""Seconds of a ``wait`` for which a run keeps its place in a worker."""

_LOOK_EVERY = 1.0
"""Nothing tells of a timer that falls due, or of an owner that dies."""
_LOOK_AT_MOST_EVERY = 0.02

log = logging.getLogger("playcall.worker")


async def run_worker(
    store: SessionStore,
    settings: Settings | None = None,
    *,
    concurrency: int = WORKER_CONCURRENCY,
    functions: Functions | None = None,
    playbooks: Iterable[Playbook] = (),
    check_agents: bool = True,
    drain: Abort | None = None,
    grace: float = WORKER_GRACE,
    on_report: Callable[[Report], object] | None = None,
) -> None:
    """Run queued sessions, those whose timer is due, and those whose owner died.

    What goes wrong with one run, or with the store, is logged to ``playcall.worker``.

    Args:
        functions, playbooks, check_agents: As for `reopen_run`. A run that lacks a function
            is left to other workers.
        drain: Once this aborts, take no more, leave each run after its present step, and return.
        grace: The seconds after which a drain interrupts the steps that are left. Cancelling the
            worker interrupts them at once.
        on_report: Gets the report of each run as the worker lets go of it.
    """
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")
    settings = attrs.evolve(settings or Settings(), store_approvals=True)
    reopening = {
        "functions": functions,
        "playbooks": tuple(playbooks),
        "check_agents": check_agents,
    }
    if settings.park_after is None:
        settings = attrs.evolve(settings, park_after=PARK_AFTER)
    worker = _Worker(store, settings, reopening, concurrency, on_report)
    with ungrouped_signals():
        async with trio.open_nursery() as runs:
            try:
                await until_aborted(drain or Abort(), lambda: worker.take_work(runs))
                with trio.move_on_after(grace):
                    await worker.drain()
            finally:
                worker.interrupt()


@attrs.define
class _Worker:
    _store: SessionStore
    _settings: Settings
    _reopening: Mapping[str, Any]
    _concurrency: int
    _on_report: Callable[[Report], object] | None
    _taken: dict[str, RunController | None] = attrs.Factory(dict)
    _backlog: Backlog = attrs.Factory(lambda self: Backlog(self._store), takes_self=True)
    _to_excuse: set[str] = attrs.Factory(set)
    _place_freed: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    _abort: Abort = attrs.Factory(Abort)
    _suspects: set[str] = attrs.Factory(set)
    _draining: bool = False

    async def take_work(self, runs: trio.Nursery) -> None:
        with self._store.watch(None) as watch:
            while True:
                while len(self._taken) >= self._concurrency:
                    await self._place_freed.park()
                room = self._concurrency - len(self._taken)
                for session_id in (due := await self._due(room)):
                    self._taken[session_id] = None
                    runs.start_soon(self._serve, session_id, name=f"playcall run {session_id}")
                await trio.sleep(_LOOK_AT_MOST_EVERY)
                if len(due) < room:
                    with trio.move_on_after(_LOOK_EVERY):
                        await watch.changed()

    async def drain(self) -> None:
        self._hand_over()
        # A supervisor may kill the process before the grace is over.
        self._to_excuse.update(id_ for id_, run in self._taken.items() if run)
        with contextlib.suppress(StoreError):
            await self._send_excuses()
        while self._taken:
            await self._place_freed.park()

    def interrupt(self) -> None:
        self._hand_over()
        self._abort.abort(Interrupted("its worker shut down in the middle of a step"))

    def _hand_over(self) -> None:
        self._draining = True
        for run in filter(None, self._taken.values()):
            run.context.limits.hand_over()

    async def _due(self, room: int) -> list[str]:
        try:
            await self._send_excuses()
            return await self._backlog.next(room, self._taken)
        except StoreError as error:
            log.warning("%s", error)
            await trio.sleep(_LOOK_EVERY)
            return []

    async def _send_excuses(self) -> None:
        for session_id in list(self._to_excuse):
            await inbox.send(self._store, session_id, inbox.Excuse())
            self._to_excuse.discard(session_id)

    async def _serve(self, session_id: str) -> None:
        opening = reopen_run(self._store, session_id, self._settings, **self._reopening)
        try:
            # Only the abort reaches the run, so a step that is cut short is stored as interrupted.
            with trio.CancelScope(shield=True):
                async with opening as run:
                    self._taken[session_id] = run.controller
                    report = run.report if await self._go_on(run) else None
        except (SessionLocked, UnknownSession):
            pass  # Another worker came first.
        except (OwnershipLost, StoreUnreachable) as error:
            log.warning("session %s is left for now: %s", session_id, error)
            self._to_excuse.add(session_id)
            self._backlog.pause(session_id, longest=FIRST_PAUSE)
        except BaseException as error:  # A module may exit on import, or an observer be cancelled.
            if is_interruption(error):
                raise
            await self._leave(session_id, error)
        else:
            await self._report(report)
        finally:
            del self._taken[session_id]
            self._place_freed.unpark_all()

    async def _leave(self, session_id: str, error: BaseException) -> None:
        is_news = not self._backlog.was_left(session_id)
        self._backlog.pause(session_id)
        if is_news:
            known = isinstance(error, PlaycallError)
            why = str(error) if known else repr(error)
            log.warning("session %s is left for now: %s", session_id, why, exc_info=not known)
            await self._backlog.say_why(session_id, why)

    async def _report(self, report: Report | None) -> None:
        if report and self._on_report:
            try:
                await call_function(self._on_report, report)
            except BaseException as error:
                if is_interruption(error):
                    raise
                log.exception("on_report failed for session %s", report.session_id)

    async def _go_on(self, run: Run) -> bool:
        """Do what the run is due for. Return whether it was this worker's to do."""
        controller, queueing = run.controller, run.controller.context.queueing
        summary = (await self._store.find(run.session_id)).summary
        if self._draining or summary.get("due") is None or summary["due"] > time.time():
            return False  # Another had it between the listing and the lock.
        if not has_directory(controller):
            raise Refused(f"its files are in {run.plan.cwd} on {queueing.host}")
        crashes = queueing.crashes
        if crashed := summary["status"] == "running":
            crashes = await with_one_more(self._store, run.session_id, crashes)
        suspect = crashed and crashes.count >= SUSPECT_AFTER and not crashes.set_aside
        if suspect and self._suspects:
            self._backlog.pause(run.session_id, longest=FIRST_PAUSE)
            return False
        async with self._as_suspect(run, crashes) if suspect else contextlib.nullcontext():
            controller.context.hook.has_news = True
            controller.context.inbox.takes_over = summary["status"] in ("running", "queued")
            if crashes != queueing.crashes:
                queueing.count(crashes)
                await controller.records.flush()
            # A failure or an abort that its owner died too soon to list is still a person's.
            if crashes.set_aside or run.report.status in ("failed", "aborted", "stopped"):
                await controller.settle()
            else:
                mark_directory(controller, in_use=True)
                await self._resume(run)
        self._backlog.forget(run.session_id)
        if run.report.status in OVER:
            mark_directory(controller, in_use=False)
        return True

    async def _resume(self, run: Run) -> None:
        if self._draining:
            return
        with contextlib.suppress(RetryNeeded):
            await run.resume(abort=self._abort)

    @contextlib.asynccontextmanager
    async def _as_suspect(self, run: Run, crashes: Crashes) -> AsyncIterator[None]:
        """Keep other suspects waiting until this one has finished a step, or the block ends."""

        async def clear() -> None:
            with contextlib.suppress(StoreError):
                await wait_for_progress(self._store, run.session_id, crashes)
                self._suspects.discard(run.session_id)

        self._suspects.add(run.session_id)
        try:
            async with in_background(clear):
                yield
        finally:
            self._suspects.discard(run.session_id)
