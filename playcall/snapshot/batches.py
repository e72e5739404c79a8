"""Group commit: all that is asked for while a database is busy goes to it together."""

import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar, cast

import attrs
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.changes import Change, topics
from playcall.snapshot.watches import Watches

Query = TypeVar("Query")
_Query_contra = TypeVar("_Query_contra", contravariant=True)

_FEW = 16
"""A batch is not cut down to fewer requests than this: they would not be worth a commit."""


class Database(Protocol[_Query_contra]):
    """One connection. Its methods block, and one thread calls them at a time."""

    @property
    def path(self) -> object: ...

    def write(self, changes: Sequence[Change], before_waiting: Callable[[], None]) -> None:
        """Commit all of them or none. Call ``before_waiting`` when Python's part is done."""

    def fails_all(self, error: Exception) -> bool:
        """Whether any write would have met this error, and not only one with a bad value."""

    def read(self, queries: Sequence[_Query_contra]) -> list[Any]:
        """Return the answer to each, or the exception that it raised."""

    def explain(self, error: Exception) -> StoreError: ...

    def close(self) -> None: ...


@attrs.define(eq=False, weakref_slot=False)
class _Request(Generic[Query]):
    """A write, which is whole or absent; or a query; or, with neither, only a place in line."""

    changes: Sequence[Change] = ()
    query: Query | None = None
    answer: Any = None
    waiter: trio.lowlevel.Task | None = None

    def abandon(self, raise_cancel: trio.lowlevel.RaiseCancelT) -> trio.lowlevel.Abort:
        self.waiter = None
        return trio.lowlevel.Abort.SUCCEEDED


class Batches(Generic[Query]):
    """Owns a connection and a thread. What was asked for is done even if its caller is cancelled.

    The thread takes each batch for itself. If Trio had to hand it over, the database would be idle
    for as long as the tasks that the last batch woke keep Trio busy.
    """

    def __init__(self, database: Database[Query], watches: Watches) -> None:
        self._database = database
        self._watches = watches
        self._requests: queue.SimpleQueue[_Request[Query]] = queue.SimpleQueue()
        self._unanswered = 0
        self._thread: threading.Thread | None = None
        self._token = trio.lowlevel.current_trio_token()
        self._done: list[_Request[Query]] = []
        self._closed = self._stopping = False

    def write(self, changes: Sequence[Change]) -> Awaitable[None]:
        return self._ask(_Request(changes))

    def read(self, query: Query) -> Awaitable[Any]:
        """Answer ``query`` after every write that was asked for so far."""
        return self._ask(_Request(query=query))

    async def settle(self) -> None:
        """Wait, deaf to cancellation, for all that was asked for so far."""
        if self._unanswered:
            with trio.CancelScope(shield=True):
                await self._ask(_Request())

    async def close(self) -> None:
        self._closed = True
        while self._unanswered:
            await self.settle()
        with trio.CancelScope(shield=True):
            # Our own limiter: a host's other threads must not be able to hold this up.
            await trio.to_thread.run_sync(self._stop, limiter=trio.CapacityLimiter(1))

    @trio.lowlevel.enable_ki_protection
    async def _ask(self, request: _Request[Query]) -> Any:
        if self._closed and (request.changes or request.query is not None):
            raise StoreError(f"the session store {self._database.path} is closed")
        if self._thread is None:
            self._start()
        request.waiter = trio.lowlevel.current_task()
        self._unanswered += 1
        self._requests.put(request)
        await trio.lowlevel.wait_task_rescheduled(request.abandon)
        if isinstance(request.answer, Exception):
            raise self._database.explain(request.answer)
        return request.answer

    def _answer(self, batch: list[_Request[Query]]) -> None:
        self._unanswered -= len(batch)
        for request in batch:
            if request.waiter:
                trio.lowlevel.reschedule(request.waiter)
        if self._watches:
            self._watches.wake(topics(change for it in batch for change in it.changes))

    def _start(self) -> None:
        thread = threading.Thread(target=self._serve, name="playcall store", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            raise self._database.explain(error) from error
        self._thread = thread

    # What follows runs outside Trio's thread.

    def _stop(self) -> None:
        if self._thread:
            self._stopping = True
            self._requests.put(_Request())
            self._thread.join()
        self._database.close()

    def _serve(self) -> None:
        while not self._stopping:
            self._serve_batch()

    def _serve_batch(self) -> None:
        if self._requests.empty():
            self._report()
        batch = [self._requests.get()]
        # If all sessions shared each commit, Trio and the database would take turns. So a batch
        # takes only half of those that are busy, and the other half runs while it is committed.
        waiting = 1 + self._requests.qsize()
        share = max((waiting + len(self._done) + 1) // 2, _FEW)
        batch += [self._requests.get() for _ in range(min(waiting, share) - 1)]
        if writes := [it for it in batch if it.changes]:
            self._commit(writes)
        self._report()
        if reads := [it for it in batch if it.query is not None]:
            self._look_up(reads)
        self._done = batch

    def _report(self) -> None:
        """Wake the callers of the last batch.

        This waits until the next one is on its way, because they will keep the GIL from us.
        """
        if done := self._done:
            self._done = []
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._answer, done)

    def _commit(self, writes: list[_Request[Query]]) -> None:
        try:
            self._database.write([change for it in writes for change in it.changes], self._report)
        except Exception as error:
            if len(writes) == 1 or self._database.fails_all(error):
                for request in writes:
                    request.answer = error
            else:  # One write's bad value must not fail the others.
                half = len(writes) // 2
                self._commit(writes[:half])
                self._commit(writes[half:])

    def _look_up(self, reads: list[_Request[Any]]) -> None:
        answers = self._database.read([cast(Query, it.query) for it in reads])
        for request, answer in zip(reads, answers, strict=True):
            request.answer = answer
