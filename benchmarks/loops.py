"""The little that the workloads need of an event loop, in each loop's own idiom."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, Protocol, TypeAlias

import trio

Task: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


class Loop(Protocol):
    def run(self, main: Callable[[], Coroutine[Any, Any, Any]], /) -> Any: ...

    async def sleep(self, seconds: float, /) -> None: ...

    async def pause(self) -> None:
        """Let the other sessions run."""

    async def hang(self) -> None:
        """Wait until cancelled."""

    async def together(
        self, tasks: Iterable[Task], cancel_after: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Run the tasks at once, and cancel them all if ``cancel_after`` returns."""


class TrioLoop:
    run = staticmethod(trio.run)
    sleep = staticmethod(trio.sleep)
    pause = staticmethod(trio.lowlevel.checkpoint)
    hang = staticmethod(trio.sleep_forever)

    @staticmethod
    async def together(
        tasks: Iterable[Task], cancel_after: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(task)
            if cancel_after:
                await cancel_after()
                nursery.cancel_scope.cancel()


class AsyncioLoop:
    sleep = staticmethod(asyncio.sleep)
    pause = staticmethod(partial(asyncio.sleep, 0))

    @staticmethod
    def run(main: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        return asyncio.run(main())

    @staticmethod
    async def hang() -> None:
        await asyncio.get_running_loop().create_future()

    @staticmethod
    async def together(
        tasks: Iterable[Task], cancel_after: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(task()) for task in tasks]
            if cancel_after:
                await cancel_after()
                for task in running:
                    task.cancel()
