"""Calling the engine from an asyncio task. Each port is a task on the caller's loop."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import outcome

from playcall._bridge.block import Block
from playcall._bridge.crossing import Backlog, Crossing, Port
from playcall._bridge.engine_call import EngineCall, Items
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
        self.loop = loop = asyncio.get_running_loop()
        super().__init__(work)
        if (mailbox := _mailboxes.get(loop)) is None:
            mailbox = _mailboxes[loop] = Mailbox(loop.call_soon_threadsafe)
        self._mailbox = mailbox
        self._waiter: asyncio.Future[None] = loop.create_future()
        self._ended = False

    async def wait(self) -> T:
        self._begin()
        while not self._ended:
            try:
                await self._waiter
            except asyncio.CancelledError as cancellation:
                self._waiter = self.loop.create_future()
                self._interrupt(cancellation)
        return self._conclude()

    def send(
        self, context: Context, port: Port | None, *, is_work: bool, backlog: Backlog | None = None
    ) -> Crossing:
        crossing = _TaskCrossing(self, context, port, is_work, backlog)
        self._mailbox.post(crossing.start)
        return crossing

    async def run_async(self, function: Callable[[], Awaitable[Any]]) -> Any:
        return await self.run_port(function, is_work=True)

    def for_async(self, callback: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        return lambda *args: AsyncioCall(functools.partial(callback, *args)).wait()

    @property
    def interrupted(self) -> bool:
        # A task that has been cancelled learns of it only when the loop gets round to it.
        return super().interrupted or self._waiter.cancelled()

    def answer(self, crossing: Crossing) -> None:
        if self._waiter.cancelled():  # The engine must hear of that first.
            self.post(self._scope.cancel)
        self.post(crossing.finish)

    def tell(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop was closed, with the caller in it.
            self._mailbox.post(callback)

    def _wake_caller(self) -> None:
        self.tell(self._end)

    def _end(self) -> None:
        self._ended = True
        if not self._waiter.done():
            self._waiter.set_result(None)


class _TaskCrossing(Crossing):
    __slots__ = ("_begun", "_task")

    cancellation = asyncio.CancelledError
    _caller: AsyncioCall[Any]
    _task: asyncio.Task[None] | None

    def start(self, _: object = None) -> None:
        loop, self._task, self._begun = self._caller.loop, None, False
        run = self._run()
        try:
            self._task = loop.create_task(run, name="playcall port", context=self.context)
        except BaseException as error:
            if self._begun:
                return
            # The task factory's error becomes the port's. The events before it are still sent.
            run.close()
            self._port = outcome.Error(error).unwrap
            self._task = asyncio.Task(self._run(), loop=loop, context=self.context)
        if not self._begun:  # An eager task factory has begun it already.
            # `asyncio.run` ends by cancelling every task, begun or not, but no event may be lost.
            self._task.add_done_callback(self.start)

    def _cancel(self) -> None:
        self._caller.tell(self._cancel_once_begun)

    def _cancel_once_begun(self) -> None:
        """As under Trio, a port always gets as far as its first wait."""
        if self._begun and self._task is not None:
            self._task.cancel()
        else:
            self._caller.loop.call_soon(self._cancel_once_begun)

    async def _run(self) -> None:
        self._begun = True
        if self._task is None:
            self._task = asyncio.current_task()
        else:
            self._task.remove_done_callback(self.start)
        result = None
        try:
            for port in self.ports():
                try:
                    result = await port()
                except asyncio.CancelledError:
                    # A sink that ends with its caller, as the loop ends, has not failed.
                    in_sink = self._backlog is not None and not self.is_work
                    if self.cancelled or not (in_sink and self._caller.interrupted):
                        raise
            self.ending = outcome.Value(result)
        except BaseException as error:
            self.ending = outcome.Error(error)
        self._caller.answer(self)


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
    with block:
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
