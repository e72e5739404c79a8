"""Calling the engine from an asyncio task. Each port is a task on the caller's loop."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import outcome
import trio

from playcall._bridge.block import Block
from playcall._bridge.engine_call import EngineCall, Items, wait_for_port
from playcall._bridge.handles import Handle
from playcall._bridge.relay import inward
from playcall._bridge.thread import Mailbox, hold

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer")

_mailboxes: WeakValueDictionary[asyncio.AbstractEventLoop, Mailbox] = WeakValueDictionary()


class AsyncioCall(EngineCall[T]):
    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(work)
        self._mailbox = _mailboxes.setdefault(loop, Mailbox(loop.call_soon_threadsafe))
        self._ended = asyncio.Event()

    async def wait(self) -> T:
        self._begin()
        while not self._ended.is_set():
            try:
                await self._ended.wait()
            except asyncio.CancelledError as cancellation:
                self._interrupt(cancellation)
        return self._conclude()

    async def run_port(self, port: Callable[[], Any], *, is_work: bool) -> Any:
        task = _PortTask(port, functools.partial(self._answer, trio.lowlevel.current_task()))
        self._mailbox.post(task.start)
        return await wait_for_port(lambda: self._tell(task.cancel), asyncio.CancelledError)

    async def run_async(self, function: Callable[[], Awaitable[Any]]) -> Any:
        return await self.run_port(function, is_work=True)

    def for_async(self, callback: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        return lambda *args: AsyncioCall(functools.partial(callback, *args)).wait()

    def _answer(self, task: trio.lowlevel.Task, ending: outcome.Outcome[Any]) -> None:
        self._trio.post(functools.partial(trio.lowlevel.reschedule, task, ending))

    def _wake_caller(self) -> None:
        self._tell(self._ended.set)

    def _tell(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop was closed, with the caller in it.
            self._mailbox.post(callback)


class _PortTask:
    __slots__ = ("_answer", "_begun", "_context", "_port", "_task")

    def __init__(
        self, port: Callable[[], Awaitable[Any]], answer: Callable[[outcome.Outcome[Any]], None]
    ) -> None:
        self._port = port
        self._answer = answer
        self._context = copy_context()
        self._begun = False

    def start(self) -> None:
        self._task = asyncio.create_task(self._run(), name="playcall port", context=self._context)
        self._task.add_done_callback(self._ended)

    def cancel(self) -> None:
        # As under Trio, a port always gets as far as its first wait.
        self._task.get_loop().call_soon(self._task.cancel)

    async def _run(self) -> outcome.Outcome[Any]:
        self._begun = True
        ending: outcome.Outcome[Any] = await outcome.acapture(self._port)
        return ending

    def _ended(self, task: asyncio.Task[outcome.Outcome[Any]]) -> None:
        if self._begun:
            self._answer(outcome.capture(lambda: task.result().unwrap()))
        else:  # `asyncio.run` ends by cancelling every task, but no event may be lost.
            self.start()


@contextlib.asynccontextmanager
async def entered(
    manager: AbstractAsyncContextManager[Inner], handle: Callable[[Inner, Block[Any]], T]
) -> AsyncIterator[T]:
    """Be inside one of the engine's context managers."""
    block, running = Block(manager), hold()
    try:
        await AsyncioCall(block.enter).wait()
        yield handle(block.inner, block)
    finally:
        try:
            await AsyncioCall(block.leave).wait()
        finally:
            running.release()


async def _within(block: Block[Any], work: Callable[[], Awaitable[T]]) -> T:
    with block.in_use():
        return await AsyncioCall(functools.partial(block.run, work)).wait()


# Each of these gives a function of the engine to asyncio, with its signature and its docstring. A
# handle takes the place of the first argument: a store, or the object that a method belongs to.


def awaited(
    function: Callable[Concatenate[Inner, P], Awaitable[T]],
) -> Callable[Concatenate[Handle[Inner], P], Coroutine[Any, Any, T]]:
    """Bridge a coroutine function."""

    @functools.wraps(function)
    async def bridged(handle: Handle[Inner], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _within(handle._block, inward(function, (handle, *args), kwargs))

    return bridged


def awaited_alone(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Bridge a coroutine function that takes no handle."""

    @functools.wraps(function)
    async def bridged(*args: P.args, **kwargs: P.kwargs) -> T:
        return await AsyncioCall(inward(function, args, kwargs)).wait()

    return bridged


def opened(
    function: Callable[Concatenate[Outer, P], AbstractAsyncContextManager[Inner]],
    make_handle: Callable[[Inner, Block[Any]], T],
) -> Callable[Concatenate[Handle[Outer], P], AbstractAsyncContextManager[T]]:
    """Bridge a context manager."""

    @functools.wraps(function)
    def bridged(
        handle: Handle[Outer], /, *args: P.args, **kwargs: P.kwargs
    ) -> AbstractAsyncContextManager[T]:
        return entered(inward(function, (handle, *args), kwargs)(), make_handle)

    return bridged


def iterated(
    function: Callable[Concatenate[Inner, P], AsyncIterator[T]],
) -> Callable[Concatenate[Handle[Inner], P], AsyncGenerator[T, None]]:
    """Bridge an async generator, which goes on only as its items are asked for."""

    @functools.wraps(function)
    async def bridged(
        handle: Handle[Inner], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        items = Items(inward(function, (handle, *args), kwargs)())
        try:
            while taken := await _within(handle._block, items.take):
                yield taken[0]
        finally:
            await AsyncioCall(items.aclose).wait()

    return bridged
