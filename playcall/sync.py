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
from typing import TYPE_CHECKING, Literal, Protocol, Unpack, final

from playcall import host
from playcall._bridge.from_thread import (
    Cancelled,
    WorkerCall,
    blocking,
    blocking_alone,
    check_cancelled,
    entered,
    iterated,
    opened,
    sleep,
)
from playcall._bridge.handles import (
    Abort,
    ChatHandle,
    RunHandle,
    SessionHandle,
    StoreHandle,
    timeout_paused,
)
from playcall._bridge.relay import SessionOptions, inward, overridden, relayed_session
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
from playcall.snapshot import store as stores

__all__ = [
    "Abort",
    "Cancelled",
    "Chat",
    "Ports",
    "Run",
    "Session",
    "SessionStore",
    "Store",
    "abort_session",
    "answer_approval",
    "answer_question",
    "calls_in_flight",
    "check_cancelled",
    "delete_session",
    "evaluate",
    "explain",
    "find_session",
    "fork_session",
    "in_worktree",
    "latest_chat",
    "list_guidance",
    "list_sessions",
    "list_steps",
    "open_chat",
    "open_run",
    "open_session",
    "open_store",
    "pending_approvals",
    "prune_sessions",
    "reopen_chat",
    "reopen_run",
    "rescore",
    "run_worker",
    "sleep",
    "start_detached",
    "steer",
    "step_diff",
    "step_diffs",
    "submit",
    "subscribe",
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
class SessionStore(StoreHandle):
    """Made by `open_store`."""

    sessions = blocking(overridden(stores.SessionStore.sessions))
    family = blocking(overridden(stores.SessionStore.family))
    find = blocking(overridden(stores.SessionStore.find))
    complete_id = blocking(overridden(stores.SessionStore.complete_id))
    trace = blocking(overridden(stores.SessionStore.trace))
    cursor = blocking(overridden(stores.SessionStore.cursor))
    put = blocking(overridden(stores.SessionStore.put))
    records = blocking(overridden(stores.SessionStore.records))
    trace_pages = iterated(overridden(stores.SessionStore.trace_pages))
    lock = opened(overridden(stores.SessionStore.lock), lambda *_: None)


@final
class Run(RunHandle):
    """Made by `open_run` or `reopen_run`."""

    start = blocking(host.Run.start)
    enqueue = blocking(host.Run.enqueue)
    reply = blocking(host.Run.reply)
    resume = blocking(host.Run.resume)
    stop = blocking(host.Run.stop)


@final
class Chat(ChatHandle):
    """Made by `open_chat` or `reopen_chat`."""

    say = blocking(host.Chat.say)
    give_up = blocking(host.Chat.give_up)


reopen_run = opened(host.reopen_run, Run)
reopen_chat = opened(host.reopen_chat, Chat)
explain = blocking(host.explain)
find_session = blocking(host.find_session)
latest_chat = blocking(host.latest_chat)
list_sessions = blocking(host.list_sessions)
run_worker = blocking(host.run_worker, WorkerCall)
submit = blocking(host.submit)
delete_session = blocking(host.delete_session)
fork_session = blocking(host.fork_session)
list_steps = blocking(host.list_steps)
prune_sessions = blocking(host.prune_sessions)
step_diff = blocking(host.step_diff)
step_diffs = blocking(host.step_diffs)
abort_session = blocking(host.abort_session)
answer_approval = blocking(host.answer_approval)
answer_question = blocking(host.answer_question)
calls_in_flight = blocking(host.calls_in_flight)
in_worktree = blocking_alone(host.in_worktree)
list_guidance = blocking(host.list_guidance)
pending_approvals = blocking(host.pending_approvals)
start_detached = blocking(host.start_detached)
steer = blocking(host.steer)
subscribe = iterated(host.subscribe)

if TYPE_CHECKING:
    from playcall import harness

    evaluate = blocking_alone(harness.evaluate)
    rescore = blocking_alone(harness.rescore)
else:

    def __getattr__(name):
        if name not in ("evaluate", "rescore"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from playcall import harness  # It is slow to import, and few hosts need it.

        return blocking_alone(getattr(harness, name))


def open_session(
    playbook: Playbook,
    ports: Ports | trio_ports.Ports,
    *,
    store: SessionStore | Store | trio_ports.Store | None = None,
    run_script: Callable[[ScriptRequest], ScriptResult] | trio_ports.ScriptRunner | None = None,
    **options: Unpack[SessionOptions],
) -> AbstractContextManager[Session]:
    """Start or restore a session, and dispose of it after the block unless it was parked."""
    return entered(relayed_session(playbook, ports, Ports, store, run_script, options), Session)


def open_store(address: str | os.PathLike[str]) -> AbstractContextManager[SessionStore]:
    """Open the store at a path or a Postgres URL. Any number of threads and loops can share it."""
    return entered(host.open_store(address), SessionStore)


def open_run(
    plan: host.Plan,
    settings: host.Settings | None = None,
    *,
    store: SessionStore | None = None,
    session_id: str | None = None,
) -> AbstractContextManager[Run]:
    """Open a new session with real agents, from a plan that ``playcall.host.prepare`` made."""
    opening = inward(host.open_run, (plan, settings), {"store": store, "session_id": session_id})
    return entered(opening(), Run)


def open_chat(
    plan: host.Plan, settings: host.Settings | None = None, *, store: SessionStore | None = None
) -> AbstractContextManager[Chat]:
    """Open a new chat, on the plan of ``playcall.host.prepare(None, config)``."""
    return entered(inward(host.open_chat, (plan, settings), {"store": store})(), Chat)
