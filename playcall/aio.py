"""Sessions and runs for asyncio hosts.

Each name is the one of `playcall` or `playcall.host`, and takes the same arguments. Ports,
observers and stores of your own are asyncio coroutines. They run on the loop of whoever called the
session, each as a task with a copy of that caller's context variables.

Cancelling the caller aborts the call: the port is cancelled and awaited, the trace is paired, and
only then is ``CancelledError`` raised.
"""

import os
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Unpack, final

from playcall import host
from playcall._bridge.from_asyncio import awaited, awaited_alone, entered, iterated, opened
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
from playcall.ports.ports import Ports, ScriptRunner, Store
from playcall.runtime import session
from playcall.snapshot import store as stores

__all__ = [
    "Abort",
    "Chat",
    "Ports",
    "Run",
    "Session",
    "SessionStore",
    "abort_session",
    "answer_approval",
    "answer_question",
    "calls_in_flight",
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
    "start_detached",
    "steer",
    "step_diff",
    "step_diffs",
    "submit",
    "subscribe",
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
class SessionStore(StoreHandle):
    """Made by `open_store`."""

    sessions = awaited(overridden(stores.SessionStore.sessions))
    family = awaited(overridden(stores.SessionStore.family))
    find = awaited(overridden(stores.SessionStore.find))
    complete_id = awaited(overridden(stores.SessionStore.complete_id))
    trace = awaited(overridden(stores.SessionStore.trace))
    cursor = awaited(overridden(stores.SessionStore.cursor))
    put = awaited(overridden(stores.SessionStore.put))
    records = awaited(overridden(stores.SessionStore.records))
    trace_pages = iterated(overridden(stores.SessionStore.trace_pages))
    lock = opened(overridden(stores.SessionStore.lock), lambda *_: None)


@final
class Run(RunHandle):
    """Made by `open_run` or `reopen_run`."""

    start = awaited(host.Run.start)
    enqueue = awaited(host.Run.enqueue)
    reply = awaited(host.Run.reply)
    resume = awaited(host.Run.resume)
    stop = awaited(host.Run.stop)


@final
class Chat(ChatHandle):
    """Made by `open_chat` or `reopen_chat`."""

    say = awaited(host.Chat.say)
    give_up = awaited(host.Chat.give_up)


reopen_run = opened(host.reopen_run, Run)
reopen_chat = opened(host.reopen_chat, Chat)
explain = awaited(host.explain)
find_session = awaited(host.find_session)
latest_chat = awaited(host.latest_chat)
list_sessions = awaited(host.list_sessions)
run_worker = awaited(host.run_worker)
submit = awaited(host.submit)
delete_session = awaited(host.delete_session)
fork_session = awaited(host.fork_session)
list_steps = awaited(host.list_steps)
prune_sessions = awaited(host.prune_sessions)
step_diff = awaited(host.step_diff)
step_diffs = awaited(host.step_diffs)
abort_session = awaited(host.abort_session)
answer_approval = awaited(host.answer_approval)
answer_question = awaited(host.answer_question)
calls_in_flight = awaited(host.calls_in_flight)
in_worktree = awaited_alone(host.in_worktree)
list_guidance = awaited(host.list_guidance)
pending_approvals = awaited(host.pending_approvals)
start_detached = awaited(host.start_detached)
steer = awaited(host.steer)
subscribe = iterated(host.subscribe)

if TYPE_CHECKING:
    from playcall import harness

    evaluate = awaited_alone(harness.evaluate)
    rescore = awaited_alone(harness.rescore)
else:

    def __getattr__(name):
        if name not in ("evaluate", "rescore"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from playcall import harness  # It is slow to import, and few hosts need it.

        return awaited_alone(getattr(harness, name))


def open_session(
    playbook: Playbook,
    ports: Ports,
    *,
    store: SessionStore | Store | None = None,
    run_script: ScriptRunner | None = None,
    **options: Unpack[SessionOptions],
) -> AbstractAsyncContextManager[Session]:
    """Start or restore a session, and dispose of it after the block unless it was parked."""
    return entered(relayed_session(playbook, ports, Ports, store, run_script, options), Session)


def open_store(address: str | os.PathLike[str]) -> AbstractAsyncContextManager[SessionStore]:
    """Open the store at a path or a Postgres URL. Any number of threads and loops can share it."""
    return entered(host.open_store(address), SessionStore)


def open_run(
    plan: host.Plan,
    settings: host.Settings | None = None,
    *,
    store: SessionStore | None = None,
    session_id: str | None = None,
) -> AbstractAsyncContextManager[Run]:
    """Open a new session with real agents, from a plan that ``playcall.host.prepare`` made."""
    opening = inward(host.open_run, (plan, settings), {"store": store, "session_id": session_id})
    return entered(opening(), Run)


def open_chat(
    plan: host.Plan, settings: host.Settings | None = None, *, store: SessionStore | None = None
) -> AbstractAsyncContextManager[Chat]:
    """Open a new chat, on the plan of ``playcall.host.prepare(None, config)``."""
    return entered(inward(host.open_chat, (plan, settings), {"store": store})(), Chat)
