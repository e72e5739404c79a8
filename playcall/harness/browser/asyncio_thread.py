"""Lets Trio await Playwright, whose asyncio code runs on a private loop in a thread.

Playwright's sync API in a thread would be simpler, but nothing can cancel its calls.
"""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

import trio

T = TypeVar("T")


class AsyncioThread:
    """Runs coroutines on an asyncio loop in another thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await an asyncio coroutine. Cancelling this cancels that, without waiting for it.

        Raises:
            trio.ClosedResourceError: The thread was closed before the coroutine finished.
        """
        token, finished = trio.lowlevel.current_trio_token(), trio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(finished.set)

        if self._loop.is_closed():
            coroutine.close()
            raise trio.ClosedResourceError
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        future.add_done_callback(wake)
        try:
            await finished.wait()
        finally:
            future.cancel()
        if future.cancelled():
            raise trio.ClosedResourceError
        return future.result()


@contextlib.asynccontextmanager
async def open_asyncio_thread() -> AsyncIterator[AsyncioThread]:
    """Leaving the block cancels what still runs on the loop, and waits for its thread."""
    loop, closing = asyncio.new_event_loop(), asyncio.Event()
    # Calls that were given up on fail later, and asyncio would print each of them.
    loop.set_exception_handler(lambda loop, context: None)

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(closing.wait())

    thread = threading.Thread(target=serve, name="playcall-playwright", daemon=True)
    thread.start()
    try:
        yield AsyncioThread(loop)
    finally:
        loop.call_soon_threadsafe(closing.set)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(thread.join)
