"""A worker: takes what is due in a store, up to a concurrency, until it is told to drain."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import trio

from playcall.host.errors import Refused, RetryNeeded
from playcall.host.planning.functions import Functions
from playcall.host.report import OVER, Report
from playcall.host.run import Run, reopen_run
from playcall.host.running.controller import RunController
from playcall.host.settings import Settings
from playcall.host.workers.crashes import SUSPECT_AFTER, with_one_more
from playcall.host.workers.directory import has_directory, mark_directory
from playcall.machine.playbook import Playbook
from playcall.ports.errors import Interrupted, PlaycallError, StoreError
from playcall.snapshot.store import SessionLocked, SessionStore, UnknownSession
from playcall.supervision.abort import Abort, until_aborted
from playcall.supervision.functions import call_function

CONCURRENCY = 8
GRACE = 25.0
"""Seconds that a drain allows. Kubernetes kills a pod 30 seconds after its SIGTERM."""
PARK_AFTER = 10.0
"""Seconds of a ``wait`` for which a run keeps its place in a worker."""

_LOOK_EVERY = 1.0
"""Nothing tells of a timer that falls due, or of an owner that dies."""
_LOOK_AT_MOST_EVERY = 0.02
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0

log = logging.getLogger("playcall.worker")


async def run_worker(
    store: SessionStore,
    settings: Settings | None = None,
    *,
    concurrency: int = CONCURRENCY,
    functions: Functions | None = None,
    playbooks: Iterable[Playbook] = (),
    check_agents: bool = True,
    drain: Abort | None = None,
    grace: float = GRACE,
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
    settings = settings or Settings()
    if settings.park_after is None:
        settings = attrs.evolve(settings, park_after=PARK_AFTER)
    worker = _Worker(store, settings, reopening, concurrency, on_report)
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
    _paused: dict[str, tuple[float, float]] = attrs.Factory(dict)
    """The sessions to leave to others for now: until when, and for how long that was."""
    _place_freed: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    _abort: Abort = attrs.Factory(Abort)
    _has_suspect: bool = False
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
        now = trio.current_time()
        self._paused = {id_: it for id_, it in self._paused.items() if now < it[0] + _LONGEST_PAUSE}
        skip = {*self._taken, *(id_ for id_, (until, _) in self._paused.items() if now < until)}
        try:
            return [it.session_id for it in await self._store.due(room, skip)]
        except StoreError as error:
            log.warning("%s", error)
            await trio.sleep(_LOOK_EVERY)
            return []

    async def _serve(self, session_id: str) -> None:
        opening = reopen_run(self._store, session_id, self._settings, **self._reopening)
        try:
            # Only the abort reaches the run, so a step that is cut short is stored as interrupted.
            with trio.CancelScope(shield=True):
                async with opening as run:
                    self._taken[session_id] = run.controller
                    report = run.report if await self._go_on(run) else None
            if report and self._on_report:
                await call_function(self._on_report, report)
        except (SessionLocked, UnknownSession):
            pass  # Another worker came first.
        except Exception as error:
            if session_id not in self._paused:
                known = isinstance(error, PlaycallError)
                log.warning("session %s is left for now: %s", session_id, error, exc_info=not known)
            self._pause(session_id)
        finally:
            del self._taken[session_id]
            self._place_freed.unpark_all()

    async def _go_on(self, run: Run) -> bool:
        """Do what the run is due for. Return whether it was this worker's to do."""
        controller, queueing = run.controller, run.controller.context.queueing
        summary = (await self._store.find(run.session_id)).summary
        if self._draining or summary.get("due") is None or summary["due"] > time.time():
            return False  # Another had it between the listing and the lock.
        if not has_directory(controller):
            raise Refused(f"its files are in {run.plan.cwd} on {queueing.host}")
        crashed = summary["status"] == "running"
        crashes = await with_one_more(self._store, controller) if crashed else queueing.crashes
        with self._alone_if(crashed and crashes.count >= SUSPECT_AFTER) as may:
            if not may:
                self._pause(run.session_id, longest=_FIRST_PAUSE)
                return False
            self._paused.pop(run.session_id, None)
            controller.context.hook.has_news = True
            if crashes != queueing.crashes:
                queueing.count(crashes)
                await controller.records.flush()
            # A failure or an abort that its owner died too soon to list is still a person's.
            if crashes.set_aside or run.report.status in ("failed", "aborted", "stopped"):
                await controller.settle()
            else:
                mark_directory(controller, in_use=True)
                await self._resume(run)
        if run.report.status in OVER:
            mark_directory(controller, in_use=False)
        return True

    async def _resume(self, run: Run) -> None:
        if self._draining:
            return
        with contextlib.suppress(RetryNeeded):
            await run.resume(abort=self._abort)

    @contextlib.contextmanager
    def _alone_if(self, suspect: bool) -> Iterator[bool]:
        """Yield whether the run may go on: a suspect may not while another does."""
        if not suspect or self._has_suspect:
            yield not suspect
            return
        self._has_suspect = True
        try:
            yield True
        finally:
            self._has_suspect = False

    def _pause(self, session_id: str, longest: float = _LONGEST_PAUSE) -> None:
        _, last = self._paused.get(session_id, (0, _FIRST_PAUSE / 2))
        seconds = min(2 * last, longest)
        self._paused[session_id] = trio.current_time() + seconds, seconds
