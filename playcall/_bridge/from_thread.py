"""Calling the engine from plain code. While the caller waits, its thread runs the ports."""

import contextlib
import functools
import inspect
import queue
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import Context, ContextVar
from typing import Any, Concatenate, ParamSpec, TypeVar

import outcome
import trio

from playcall._bridge.block import Block
from playcall._bridge.crossing import Backlog, Caller, Crossing, Port
from playcall._bridge.engine_call import EngineCall, Items
from playcall._bridge.exits import catching_exits
from playcall._bridge.handles import Handle
from playcall._bridge.relay import inward
from playcall._bridge.thread import hold, post_if_running
from playcall.supervision.shield import is_cancelled

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer")


class Cancelled(BaseException):
    """Unwinds a plain port that was cancelled. Let it pass."""


def _longest_wait() -> float:
    """A signal that comes as a wait begins, or to another thread, is handled only when it ends."""
    return 0.1 if threading.current_thread() is threading.main_thread() else 3600.0


class _ThreadCrossing(Crossing):
    """Made and cancelled by Trio, and run by one of the host's threads."""

    __slots__ = ("_uncancelled", "nested")

    cancellation = Cancelled

    def __init__(
        self,
        caller: Caller,
        context: Context,
        port: Port | None,
        is_work: bool,
        backlog: Backlog | None,
    ) -> None:
        super().__init__(caller, context, port, is_work, backlog)
        # Ctrl-C inside an `Event.wait` can leave its lock held, and Trio would then block in `set`.
        self._uncancelled = threading.Lock()
        self._uncancelled.acquire()
        self.nested: set[Callable[[BaseException], None]] = set()
        """Interrupts each call into the engine that the port is making."""

    def run_once(self) -> None:
        if self.ending is None:
            self.ending = outcome.capture(self.context.run, self._run)

    @trio.lowlevel.disable_ki_protection
    def _run(self) -> Any:
        result, token = None, _current_port.set(self)
        try:
            for port in self.ports():
                if self.is_work and (self._caller.interrupted or self.cancelled):
                    raise Cancelled  # Once begun, it might block for as long as it likes.
                result = port()
        finally:
            _current_port.reset(token)  # The two would keep each other alive.
        return result

    def _cancel(self) -> None:
        self._uncancelled.release()
        for interrupt in self.nested.copy():
            interrupt(Cancelled())

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.cancelled and (left := deadline - time.monotonic()) > 0:
            if self._uncancelled.acquire(timeout=min(left, _longest_wait())):
                self._uncancelled.release()  # For any thread of the port's own that sleeps too.
        if self.cancelled:
            raise Cancelled


_current_port: ContextVar[_ThreadCrossing | None] = ContextVar("port", default=None)


def sleep(seconds: float) -> None:
    """Sleep. In a plain port or function, raise as soon as that is cancelled."""
    if (port := _current_port.get()) is not None:
        port.sleep(seconds)
        return
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(RuntimeError):  # The thread is not one of Trio's.
            trio.from_thread.check_cancelled()
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.05))


def check_cancelled() -> None:
    """In a plain port or function that has been cancelled, raise."""
    sleep(0)


class ThreadCall(EngineCall[T]):
    _runs_ports = True

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        super().__init__(work)
        self._inbox: queue.SimpleQueue[_ThreadCrossing | None] = queue.SimpleQueue()
        self._on_caller: _ThreadCrossing | None = None
        self._ended = False

    @trio.lowlevel.enable_ki_protection
    def wait(self) -> T:
        with catching_exits(self._signalled), self._cancelled_with_port():
            self._begin()
            patience = _longest_wait()
            while not self._ended:
                try:
                    if crossing := self._inbox.get(timeout=patience):
                        self._serve(crossing)
                except queue.Empty:
                    pass
                except BaseException as error:  # Whatever else a signal handler raises.
                    self._interrupt(error)
                    self._inbox.put(self._on_caller)  # It may have been taken and not answered.
        return self._conclude()

    def crosses(self, port: Callable[..., Any]) -> bool:
        return not inspect.iscoroutinefunction(port)

    def send(
        self, context: Context, port: Port | None, *, is_work: bool, backlog: Backlog | None = None
    ) -> Crossing:
        crossing = _ThreadCrossing(self, context, port, is_work, backlog)
        # The host may take it before Trio gets to pass on a cancellation that is already there.
        crossing.cancelled = crossing.is_work and is_cancelled()
        is_free = self._runs_ports and (self._on_caller is None or self._on_caller.finished)
        if is_free and not self._ended:
            self._on_caller = crossing
            self._inbox.put(crossing)
        else:  # Branches must overlap; and a block that is cancelled has no caller waiting.
            trio.lowlevel.start_thread_soon(
                crossing.run_once, lambda _: self.post(crossing.finish), "playcall port"
            )
        return crossing

    async def run_plain(self, function: Callable[[], Any]) -> Any:
        return await self.run_port(function, is_work=True)

    def for_plain(self, callback: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        return lambda *args: ThreadCall(functools.partial(callback, *args)).wait()

    def _wake_caller(self) -> None:
        self._ended, self._on_caller = True, None
        self._inbox.put(None)

    def _serve(self, crossing: _ThreadCrossing) -> None:
        crossing.run_once()
        self.post(crossing.finish)

    @contextlib.contextmanager
    def _cancelled_with_port(self) -> Iterator[None]:
        if (port := _current_port.get()) is None:
            yield
            return
        port.nested.add(self._interrupt)
        try:
            if port.cancelled:
                self._interrupt(Cancelled())
            yield
        finally:
            port.nested.discard(self._interrupt)

    def _signalled(self, error: BaseException) -> bool:
        """Abort the call, even if a port swallows the error. Return whether to raise it now."""
        self._interrupt(error)
        port = self._on_caller
        # A sink is spared, until the engine itself gives up on it.
        stoppable = port is not None and (port.is_work or port.cancelled)
        return stoppable and not trio.lowlevel.currently_ki_protected()


class WorkerCall(ThreadCall[T]):
    """Only waits, so that what a signal handler raises stops the worker and is no step's error."""

    _runs_ports = False


@contextlib.contextmanager
def entered(
    manager: AbstractAsyncContextManager[Inner], handle: Callable[[Inner, Block[Any]], T]
) -> Iterator[T]:
    """Be inside one of the engine's context managers."""
    block, running = Block(manager), hold()
    try:
        ThreadCall(block.enter).wait()
        yield handle(block.inner, block)
    finally:
        try:
            ThreadCall(block.leave).wait()
        finally:
            running.release()


def _within(
    block: Block[Any], work: Callable[[], Awaitable[T]], call: type[ThreadCall[T]] = ThreadCall
) -> T:
    with block:
        return call(functools.partial(block.run, work)).wait()


# As in `from_asyncio`, each of these gives a function of the engine to plain code.


def blocking(
    function: Callable[Concatenate[Inner, P], Awaitable[T]],
    call: type[ThreadCall[T]] = ThreadCall,
) -> Callable[Concatenate[Handle[Inner], P], T]:
    """Bridge a coroutine function."""

    @functools.wraps(function)
    def bridged(handle: Handle[Inner], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _within(handle._block, inward(function, (handle, *args), kwargs), call)

    return bridged


def blocking_alone(function: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    """Bridge a coroutine function that takes no handle."""

    @functools.wraps(function)
    def bridged(*args: P.args, **kwargs: P.kwargs) -> T:
        return ThreadCall(inward(function, args, kwargs)).wait()

    return bridged


def opened(
    function: Callable[Concatenate[Outer, P], AbstractAsyncContextManager[Inner]],
    make_handle: Callable[[Inner, Block[Any]], T],
) -> Callable[Concatenate[Handle[Outer], P], AbstractContextManager[T]]:
    """Bridge a context manager."""

    @functools.wraps(function)
    def bridged(
        handle: Handle[Outer], /, *args: P.args, **kwargs: P.kwargs
    ) -> AbstractContextManager[T]:
        return entered(inward(function, (handle, *args), kwargs)(), make_handle)

    return bridged


def iterated(
    function: Callable[Concatenate[Inner, P], AsyncIterator[T]],
) -> Callable[Concatenate[Handle[Inner], P], Generator[T, None, None]]:
    """Bridge an async generator, which goes on only as its items are asked for."""

    @functools.wraps(function)
    def bridged(
        handle: Handle[Inner], /, *args: P.args, **kwargs: P.kwargs
    ) -> Generator[T, None, None]:
        items = Items(inward(function, (handle, *args), kwargs)())
        try:
            while taken := _within(handle._block, items.take):
                yield taken[0]
        finally:
            # The garbage collector may close this on any thread, or as Python exits.
            post_if_running(lambda: trio.lowlevel.spawn_system_task(items.aclose))

    return bridged
