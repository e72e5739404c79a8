"""A task that lasts as long as a block."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import trio


@contextlib.asynccontextmanager
async def in_background(task: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Run ``task``, which must not raise, until the block ends. Errors come out bare."""
    errors: list[BaseException] = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(task)
        try:
            yield
        except BaseException as error:
            errors.append(error)  # Raised below, where the nursery cannot put it in a group.
        nursery.cancel_scope.cancel()
    if errors:
        raise errors.pop()
