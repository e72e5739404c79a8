"""What the participants of one worker use together, such as a browser."""

import contextlib
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import trio

from playcall.supervision.confinement import confined

T = TypeVar("T")


class _Held:
    def __init__(self) -> None:
        self.ready = trio.Event()
        self.released = trio.Event()
        self.value: Any = None
        self.error: Exception | None = None


class Shared:
    """Opens a resource for its first user, and closes it when the worker is done.

    Made without `open_shared`, it shares nothing: each use opens and closes its own.
    """

    def __init__(self, nursery: trio.Nursery | None = None) -> None:
        self._nursery = nursery
        self._held: dict[Hashable, _Held] = {}

    @contextlib.asynccontextmanager
    async def use(
        self,
        opener: Callable[..., AbstractAsyncContextManager[T]],
        *arguments: Hashable,
        alive: Callable[[T], bool] = lambda resource: True,
    ) -> AsyncIterator[T]:
        """Yield the value of ``opener(*arguments)``. One that is not ``alive`` is replaced.

        If opening fails, all who wait for it get the error, and the next user tries again.
        """
        if self._nursery is None:
            async with opener(*arguments) as resource:
                yield resource
            return
        key = opener, arguments
        held = self._held.get(key)
        if held and held.ready.is_set() and (held.error or not alive(held.value)):
            held.released.set()
            held = None
        if held is None:
            held = self._held[key] = _Held()
            with confined(None):  # It outlives the sandbox of whoever came first.
                self._nursery.start_soon(_hold, held, opener(*arguments))
        await held.ready.wait()
        if held.error:
            raise held.error
        yield held.value


async def _hold(held: _Held, manager: AbstractAsyncContextManager[Any]) -> None:
    # A task of its own, so that the resource outlives the deadline of whoever came first.
    try:
        async with manager as held.value:
            held.ready.set()
            await held.released.wait()
    except Exception as error:
        held.error = error
        held.ready.set()


@contextlib.asynccontextmanager
async def open_shared() -> AsyncIterator[Shared]:
    """Leaving the block cancels the resources, so their teardown must be shielded."""
    async with trio.open_nursery() as nursery:
        yield Shared(nursery)
        nursery.cancel_scope.cancel()
