"""A detached run that parks with a deadline: its process stays, with no lock, to fire the timer."""

import contextlib
import time

import trio

from playcall.cli.commands.session_command import SessionCommand
from playcall.cli.commands.store import open_user_store
from playcall.host import reopen_run
from playcall.snapshot.store import SessionLocked, UnknownSession

_LOOK_EVERY = 30.0
"""Nothing tells of an owner that dies, or of a machine that was suspended."""


async def stay_for_timers(command: SessionCommand, session_id: str) -> None:
    """Resume the run each time that it falls due, until it has no timer left to us."""
    with contextlib.suppress(UnknownSession):
        while await _falls_due(session_id):
            with contextlib.suppress(SessionLocked):
                await command.run(
                    lambda store, settings: reopen_run(store, session_id, settings),
                    lambda run, abort: run.resume(abort=abort),
                )
            await trio.sleep(0.1)


async def _falls_due(session_id: str) -> bool:
    """Wait for the run's timer. A later one is for whoever moved the run on."""
    async with open_user_store() as store:
        with store.watch(session_id) as watch:
            stored = await store.find(session_id)
            deadline = stored.summary.get("due")
            if deadline is None or stored.summary["status"] != "waiting":
                return False
            while True:
                due, pause = stored.summary.get("due"), _LOOK_EVERY
                if stored.summary["status"] == "waiting":
                    if due is None or due > deadline:
                        return False
                    if due <= time.time():
                        return True
                    pause = min(pause, due - time.time())
                elif stored.owner is None:
                    return False
                with trio.move_on_after(max(pause, 0)):
                    await watch.changed()
                stored = await store.find(session_id)
