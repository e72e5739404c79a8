"""Sessions and runs for code that has no event loop.

Each name is the one of `playcall` or `playcall.host`, and takes the same arguments. Ports,
observers and stores of your own are plain functions. They run on the thread that called the
session, or on helper threads while a parallel state keeps that one busy. One that is ``async def``
is Trio code, and the engine runs it itself.

Ctrl-C aborts the call: the port is interrupted and waited for, the trace is paired, and only then
is ``KeyboardInterrupt`` raised. Nothing else can break into a plain function, so a port that takes
long should call `check_cancelled` or `sleep` now and then.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Literal, Protocol, Unpack, final

from playcall import host
from playcall._bridge.from_thread import Cancelled, blocking, check_cancelled, entered, sleep
from playcall._bridge.handles import Abort, RunHandle, SessionHandle, StoreHandle, timeout_paused
from playcall._bridge.relay import ReopenOptions, SessionOptions, relayed_session, relayed_settings
from playcall.machine.playbook import Playbook
from playcall.ports import ports as trio_ports
from playcall.ports.errors import PortError
from playcall.ports.results import (
    CaptainResult,
    PlayerResult,
    ScriptRequest,
    ScriptResult,
    Settled,
    Suspended,
)
from playcall.ports.values import PendingCall, PlaybookRequest
from playcall.ports.wire import JsonObject
from playcall.runtime import session
from playcall.snapshot import sqlite

__all__ = [
    "Abort",
    "Cancelled",
    "Ports",
    "Run",
    "Session",
    "SqliteStore",
    "Store",
    "check_cancelled",
    "explain",
    "list_sessions",
    "open_run",
    "open_session",
    "open_store",
    "reopen_run",
    "sleep",
    "timeout_paused",
]


class Ports:
    """``playcall.Ports`` with plain functions. Override the ports that your playbook needs."""

    def call_player(self, role: str, prompt: str, *, resume: str | None) -> PlayerResult:
        raise self._missing("call_player")

    def call_captain(
        self,
        prompt: str,
        *,
        visibility: Literal["visible", "hidden"],
        resume: str | None,
        allowed_tools: Sequence[str] | None = None,
    ) -> CaptainResult:
        raise self._missing("call_captain")

    def call_judge(self, prompt: str) -> str:
        raise self._missing("call_judge")

    def call_playbook(self, request: PlaybookRequest) -> Settled | Suspended:
        raise self._missing("call_playbook")

    def dismiss_playbook(self, call: PendingCall) -> None:
        pass

    def emit_status(self, message: str, data: JsonObject | None) -> None:
        pass

    def emit_notice(self, message: str, data: JsonObject | None) -> None:
        self.emit_status(message, data)

    def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        pass

    def _missing(self, port: str) -> PortError:
        return PortError(f"this playbook needs {type(self).__name__} to implement {port}")


class Store(Protocol):
    """``playcall.Store`` with plain functions."""

    def save(self, checkpoint: trio_ports.Checkpoint, /) -> None: ...

    def load(self, session_id: str, /) -> Mapping[str, bytes]: ...


@final
class Session(SessionHandle):
    """Made by `open_session`."""

    handle_boss_input = blocking(session.Session.handle_boss_input)
    resume_playbook_call = blocking(session.Session.resume_playbook_call)
    apply = blocking(session.Session.apply)
    dispose = blocking(session.Session.dispose)


@final
class SqliteStore(StoreHandle):
    """Made by `open_store`."""

    sessions = blocking(sqlite.SqliteStore.sessions)
    family = blocking(sqlite.SqliteStore.family)
    find = blocking(sqlite.SqliteStore.find)
    trace = blocking(sqlite.SqliteStore.trace)
    put = blocking(sqlite.SqliteStore.put)
    records = blocking(sqlite.SqliteStore.records)

    def lock(self, session_id: str) -> AbstractContextManager[None]:
        """Be the session's one owner for the block, or raise ``SessionLocked``."""
        return entered(self._inner.lock(session_id), lambda _: None)


@final
class Run(RunHandle):
    """Made by `open_run` or `reopen_run`."""

    start = blocking(host.Run.start)
    reply = blocking(host.Run.reply)
    resume = blocking(host.Run.resume)
    stop = blocking(host.Run.stop)


explain = blocking(host.explain)
list_sessions = blocking(host.list_sessions)


def open_session(
    playbook: Playbook,
    ports: Ports | trio_ports.Ports,
    *,
    store: SqliteStore | Store | trio_ports.Store | None = None,
    run_script: Callable[[ScriptRequest], ScriptResult] | trio_ports.ScriptRunner | None = None,
    **options: Unpack[SessionOptions],
) -> AbstractContextManager[Session]:
    """Start or restore a session, and dispose of it after the block unless it was parked."""
    return entered(relayed_session(playbook, ports, Ports, store, run_script, options), Session)


def open_store(path: str | os.PathLike[str]) -> AbstractContextManager[SqliteStore]:
    """Open the SQLite store at ``path``. Any number of threads can share it."""
    return entered(sqlite.open_store(path), SqliteStore)


def open_run(
    plan: host.Plan,
    settings: host.Settings | None = None,
    *,
    store: SqliteStore | None = None,
    session_id: str | None = None,
) -> AbstractContextManager[Run]:
    """Open a new session with real agents, from a plan that ``playcall.host.prepare`` made."""
    inner = store._inner if store else None
    opening = host.open_run(plan, relayed_settings(settings), store=inner, session_id=session_id)
    return entered(opening, Run)


def reopen_run(
    store: SqliteStore,
    session_id: str,
    settings: host.Settings | None = None,
    **options: Unpack[ReopenOptions],
) -> AbstractContextManager[Run]:
    """Take over a stored session, by its whole id. This only restores it."""
    opening = host.reopen_run(store._inner, session_id, relayed_settings(settings), **options)
    return entered(opening, Run)
