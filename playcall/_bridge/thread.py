"""The process's one background Trio run, which lasts as long as anything holds it."""

import contextlib
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import outcome
import trio

T = TypeVar("T")

_BRIEFLY = 0.0005
"""Seconds: enough for a host to wake up and run ports that do not wait."""


class Mailbox:
    """Runs callbacks on another thread's event loop, in order. A signal handler may post too.

    Waking a loop is a system call, so one wake-up serves all that is posted before it is answered.
    """

    def __init__(self, wake: Callable[[Callable[[], None]], object]) -> None:
        self._wake = wake
        self._callbacks: deque[Callable[[], object]] = deque()
        self.is_woken = False

    def post(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if not self.is_woken:
            try:
                self.is_woken = True
                self._wake(self.deliver)
            except BaseException:
                self.is_woken = False
                raise

    def deliver(self) -> None:
        try:
            self.is_woken = False
            for _ in range(len(self._callbacks)):
                self._callbacks.popleft()()
        except BaseException:  # Ctrl-C, on an asyncio loop that will run again to wind down.
            self._wake(self.deliver)
            raise


class TrioThread:
    def __init__(self) -> None:
        self.holders = 0
        self._last_nursery = 0
        self._listening = False
        self._posted: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stop = trio.Event()
        started: Future[trio.lowlevel.TrioToken] = Future()
        # A daemon, so that a session which nobody closed cannot keep the process alive.
        self.thread = threading.Thread(
            target=self._run, args=[started], name="playcall", daemon=True
        )
        self.thread.start()
        self._token = started.result()
        self._mailbox = Mailbox(self._wake)

    def post(self, callback: Callable[[], object]) -> None:
        # Another thread's wake-up can deliver the callback, and the run end, before ours is sent.
        with contextlib.suppress(trio.RunFinishedError):
            self._mailbox.post(callback)

    def wait_briefly(self) -> None:
        """In Trio, after a crossing is sent, block for a moment until something is posted.

        That costs a fifth less than a wake-up through Trio's socket, but in a crowd many answers
        share one. So it is only for a chain of tasks that also sent the crossing before.
        """
        last, self._last_nursery = (
            self._last_nursery,
            id(trio.lowlevel.current_task().parent_nursery),
        )
        if last != self._last_nursery:
            return
        self._listening = True
        if not self._mailbox.is_woken:
            with contextlib.suppress(queue.Empty):
                self._posted.get(timeout=_BRIEFLY)
        self._listening = False
        self._mailbox.deliver()

    def release(self) -> None:
        """Undo one `hold`. Every call is a holder, so the last finds no task to wait for."""
        global _current
        with _lock:
            self.holders -= 1
            if self.holders or _current is not self:
                return
            _current = None
        self.post(self._stop.set)
        self.thread.join()

    def _wake(self, deliver: Callable[[], None]) -> None:
        if self._listening:
            self._posted.put(None)
        else:
            self._token.run_sync_soon(deliver)

    def _run(self, started: Future[trio.lowlevel.TrioToken]) -> None:
        async def idle() -> None:
            started.set_result(trio.lowlevel.current_trio_token())
            await self._stop.wait()

        try:
            trio.run(idle)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)


_current: TrioThread | None = None
_lock = threading.RLock()


def hold() -> TrioThread:
    """Return the run, starting it if need be. It goes on at least until its ``release``."""
    global _current
    with _lock:
        if _current is None:
            _current = TrioThread()
        elif _current.thread is threading.current_thread():
            raise RuntimeError("Trio code cannot use playcall.sync; use playcall itself")
        _current.holders += 1
        return _current


def post_if_running(callback: Callable[[], object]) -> None:
    if (running := _current) is not None:
        running.post(callback)


def run_between_tasks(function: Callable[[], T]) -> T:
    """Call ``function`` on the Trio thread, which never waits for a host and so cannot deadlock."""
    answer: Future[outcome.Outcome[T]] = Future()
    running = hold()
    try:
        running.post(lambda: answer.set_result(outcome.capture(function)))
        return answer.result().unwrap()
    finally:
        running.release()


def _forget_after_fork() -> None:
    global _current, _lock
    _current, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_forget_after_fork)
