"""What several commands do with the user's own session store."""

import contextlib
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import psutil
import trio

from playcall.cli import store_flag
from playcall.cli.signals import Signals
from playcall.host import (
    Refused,
    Report,
    abort_session,
    default_store_path,
    find_session,
    open_store,
    reopen_run,
)
from playcall.snapshot.sqlite import SqliteStore
from playcall.snapshot.store import SessionStore
from playcall.supervision import clock

T = TypeVar("T")

_OWNER_EXIT_TIMEOUT = 30
_OWNER_LETS_GO = 5


@contextlib.asynccontextmanager
async def open_user_store() -> AsyncIterator[SessionStore]:
    async with open_store(store_flag.address or default_store_path()) as store:
        store_flag.opened(store.path)
        yield store


async def enter_user_store(
    stack: contextlib.AsyncExitStack, signals: Signals
) -> SessionStore | None:
    """Return ``None`` if a signal came while another process held the file."""
    with signals.cancelling():
        return await stack.enter_async_context(open_user_store())
    return None


def with_user_store(work: Callable[[SessionStore], Awaitable[T]]) -> T:
    """Run ``work`` in Trio. No signal is caught, so Ctrl-C ends a wait for the store."""

    async def main() -> T:
        async with open_user_store() as store:
            return await work(store)

    return trio.run(main)


def complete_id(prefix: str) -> str:
    return with_user_store(lambda store: store.complete_id(prefix))


async def stop_session(store: SessionStore, prefix: str) -> Report:
    """Stop a session for good, after ending the process that runs it."""
    session_id = (await find_session(store, await store.complete_id(prefix))).session_id
    if isinstance(store, SqliteStore):
        await _end_owner(store, session_id)
    if (await find_session(store, session_id)).status == "running":
        await abort_and_wait(store, session_id)
    async with reopen_run(store, session_id, check_agents=False) as run:
        return await run.stop()


async def abort_and_wait(store: SessionStore, session_id: str) -> None:
    """Abort a running session, and give its owner time to stop and to let go of it."""
    session_id = (await find_session(store, session_id)).session_id
    await abort_session(store, session_id)
    with clock.move_on_after(_OWNER_EXIT_TIMEOUT) as waiting:
        while (await find_session(store, session_id)).status == "running":  # noqa: ASYNC110
            await trio.sleep(0.1)
    if waiting.cancelled_caught:
        owner = (await store.find(session_id)).owner
        raise Refused(f"the abort is stored, but {owner} has not stopped; is it suspended?")
    with clock.move_on_after(_OWNER_LETS_GO):
        while (await store.find(session_id)).owner:  # noqa: ASYNC110 (a lock has no event)
            await trio.sleep(0.05)


async def _end_owner(store: SqliteStore, session_id: str) -> None:
    """Signal a command that runs just this session. A worker or a program has other work to do."""
    if not (pid := store.owner(session_id)):
        return
    with contextlib.suppress(psutil.Error), clock.move_on_after(_OWNER_EXIT_TIMEOUT):
        owner = psutil.Process(pid)
        words = owner.cmdline()
        if "playcall" in (word.rpartition("/")[2] for word in words[:4]) and "worker" not in words:
            owner.send_signal(signal.SIGTERM)
            owner.resume()  # After Ctrl-Z it would not see the signal.
            while store.owner(session_id) == pid:  # noqa: ASYNC110 (a lock has no event to wait on)
                await trio.sleep(0.05)
