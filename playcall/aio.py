"""Sessions and runs for asyncio hosts.

Each name is the one of `playcall` or `playcall.host`, and takes the same arguments. Ports,
observers and stores of your own are asyncio coroutines. They run on the loop of whoever called the
session, each as a task with a copy of that caller's context variables.

Cancelling the caller aborts the call: the port is cancelled and awaited, the trace is paired, and
only then is ``CancelledError`` raised.
"""

import os
from contextlib import AbstractAsyncContextManager
from typing import Unpack, final

from playcall import host
from playcall._bridge.from_asyncio import awaited, entered
from playcall._bridge.handles import Abort, RunHandle, SessionHandle, StoreHandle, timeout_paused
from playcall._bridge.relay import ReopenOptions, SessionOptions, relayed_session, relayed_settings
from playcall.machine.playbook import Playbook
from playcall.ports.ports import Ports, ScriptRunner, Store
from playcall.runtime import session
from playcall.snapshot import sqlite

__all__ = [
    "Abort",
    "Ports",
    "Run",
    "Session",
    "SqliteStore",
    "explain",
    "list_sessions",
    "open_run",
    "open_session",
    "open_store",
    "reopen_run",
    "timeout_paused",
]


@final
class Session(SessionHandle):
    """Made by `open_session`."""

    handle_boss_input = awaited(session.Session.handle_boss_input)
    resume_playbook_call = awaited(session.Session.resume_playbook_call)
    apply = awaited(session.Session.apply)
    dispose = awaited(session.Session.dispose)


@final
class SqliteStore(StoreHandle):
    """Made by `open_store`."""

    sessions = awaited(sqlite.SqliteStore.sessions)
    family = awaited(sqlite.SqliteStore.family)
    find = awaited(sqlite.SqliteStore.find)
    trace = awaited(sqlite.SqliteStore.trace)
    put = awaited(sqlite.SqliteStore.put)
    records = awaited(sqlite.SqliteStore.records)

    def lock(self, session_id: str) -> AbstractAsyncContextManager[None]:
        """Be the session's one owner for the block, or raise ``SessionLocked``."""
        return entered(self._inner.lock(session_id), lambda _: None)


@final
class Run(RunHandle):
    """Made by `open_run` or `reopen_run`."""

    start = awaited(host.Run.start)
    reply = awaited(host.Run.reply)
    resume = awaited(host.Run.resume)
    stop = awaited(host.Run.stop)


explain = awaited(host.explain)
list_sessions = awaited(host.list_sessions)


def open_session(
    playbook: Playbook,
    ports: Ports,
    *,
    store: SqliteStore | Store | None = None,
    run_script: ScriptRunner | None = None,
    **options: Unpack[SessionOptions],
) -> AbstractAsyncContextManager[Session]:
    """Start or restore a session, and dispose of it after the block unless it was parked."""
    return entered(relayed_session(playbook, ports, Ports, store, run_script, options), Session)


def open_store(path: str | os.PathLike[str]) -> AbstractAsyncContextManager[SqliteStore]:
    """Open the SQLite store at ``path``. The engine saves to it without troubling your loop."""
    return entered(sqlite.open_store(path), SqliteStore)


def open_run(
    plan: host.Plan,
    settings: host.Settings | None = None,
    *,
    store: SqliteStore | None = None,
    session_id: str | None = None,
) -> AbstractAsyncContextManager[Run]:
    """Open a new session with real agents, from a plan that ``playcall.host.prepare`` made."""
    inner = store._inner if store else None
    opening = host.open_run(plan, relayed_settings(settings), store=inner, session_id=session_id)
    return entered(opening, Run)


def reopen_run(
    store: SqliteStore,
    session_id: str,
    settings: host.Settings | None = None,
    **options: Unpack[ReopenOptions],
) -> AbstractAsyncContextManager[Run]:
    """Take over a stored session, by its whole id. This only restores it."""
    opening = host.reopen_run(store._inner, session_id, relayed_settings(settings), **options)
    return entered(opening, Run)
