"""Being inside one of the engine's context managers, for a host that is on another thread."""

import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context
from typing import Any, Generic, TypeVar

import trio

from playcall._bridge.engine_call import EngineCall, bridge_call
from playcall._bridge.thread import run_between_tasks

T = TypeVar("T")
Inner = TypeVar("Inner")


class Block(Generic[Inner]):
    """Keeps one Trio task inside ``manager`` from `enter` to `leave`, as its cancel scopes need.

    A manager may cancel its block, as a store does when it loses a lock. The host's calls are then
    cancelled as if they were inside it, and they and `leave` raise what the manager raises.
    """

    inner: Inner

    def __init__(self, manager: AbstractAsyncContextManager[Inner]) -> None:
        self._manager = manager
        self._scope = trio.CancelScope()
        self._entered, self._leaving, self._left = trio.Event(), trio.Event(), trio.Event()
        self._leaver: EngineCall[Any] | None = None
        self._calls: set[trio.CancelScope] = set()
        self._calls_ended: trio.Event | None = None
        self._cancelled = False
        self._error: BaseException | None = None
        self._users = 0
        self._lock = threading.RLock()

    async def enter(self) -> None:
        spawn = trio.lowlevel.spawn_system_task
        spawn(self._stay_inside, name="playcall block", context=copy_context())
        await self._wait_for(self._entered)

    async def leave(self) -> None:
        self._leaver = bridge_call.get()
        self._leaving.set()
        try:
            await self._wait_for(self._left)
        finally:
            self._leaver = None  # It refers to this, and so would keep the session alive.

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do ``work`` for the host, unless or until the manager cancels its block."""
        if not self._cancelled:
            with trio.CancelScope() as scope:
                self._calls.add(scope)
                try:
                    return await work()
                finally:
                    self._calls.remove(scope)
                    if self._calls_ended is not None and not self._calls:
                        self._calls_ended.set()
        await self._left.wait()
        raise self._error or trio.ClosedResourceError("its block has ended")

    def __enter__(self) -> None:
        """On the host's thread, mark a call during which the engine may change ``inner``."""
        with self._lock:
            self._users += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._users -= 1

    def look(self, function: Callable[[], T]) -> T:
        """On the host's thread, read the engine's objects."""
        # Between calls the engine has no task that could touch them, so no hop is needed.
        with self._lock:
            if not self._users and not self._cancelled:
                return function()
        return run_between_tasks(function)

    async def _stay_inside(self) -> None:
        try:
            with self._scope:
                async with self._manager as self.inner:
                    self._entered.set()
                    await self._wait_until_told()
        except BaseException as error:
            self._error = error
        self._entered.set()
        self._left.set()

    async def _wait_until_told(self) -> None:
        try:
            await self._leaving.wait()
        except trio.Cancelled:
            self._cancelled = True
            for scope in self._calls:
                scope.cancel()
            if self._calls:
                self._calls_ended = trio.Event()
                with trio.CancelScope(shield=True):
                    await self._calls_ended.wait()
            raise
        finally:
            if self._leaver is not None:
                bridge_call.set(self._leaver)  # The ports that closing reaches go to it.

    async def _wait_for(self, event: trio.Event) -> None:
        """A cancellation is passed on to the manager, which is waited for all the same."""
        try:
            await event.wait()
        except trio.Cancelled:
            self._scope.cancel()
            with trio.CancelScope(shield=True):
                await self._left.wait()
        if self._error is not None:
            raise self._error
