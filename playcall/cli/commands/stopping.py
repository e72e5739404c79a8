"""Stopping a session, which another process may be running."""

import contextlib
import signal

import psutil
import trio

from playcall.host import Report, default_store_path, find_session, open_store, reopen_run
from playcall.snapshot.sqlite import SqliteStore
from playcall.supervision import clock

OWNER_PATIENCE = 30


async def stop_session(prefix: str) -> Report:
    async with open_store(default_store_path()) as store:
        session_id = (await find_session(store, await store.complete_id(prefix))).session_id
        await _end_owner(store, session_id)
        async with reopen_run(store, session_id, check_agents=False) as run:
            return await run.stop()


async def _end_owner(store: SqliteStore, session_id: str) -> None:
    """Only a ``playcall`` command is signalled: a program that embeds us has other work to do."""
    if not (pid := store.owner(session_id)):
        return
    with contextlib.suppress(psutil.Error), clock.move_on_after(OWNER_PATIENCE):
        owner = psutil.Process(pid)
        if "playcall" in (word.rpartition("/")[2] for word in owner.cmdline()[:3]):
            owner.send_signal(signal.SIGTERM)
            owner.resume()  # After Ctrl-Z it would not see the signal.
            while store.owner(session_id) == pid:  # noqa: ASYNC110 (a lock has no event to wait on)
                await trio.sleep(0.05)
