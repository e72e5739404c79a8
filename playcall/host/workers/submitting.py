"""Queueing a run for a worker."""

import uuid

import trio

from playcall.host.errors import Refused
from playcall.host.planning.plan import Plan
from playcall.host.planning.task import Task, task_text
from playcall.host.records import read_record
from playcall.host.run import open_run
from playcall.host.running.controller import RootTask
from playcall.host.settings import Settings
from playcall.ports.wire import checked_text
from playcall.snapshot.store import SessionLocked, SessionStore

_KEYS = uuid.UUID("0d1c6a3e-5f0b-4f53-9a58-6c1f7c9be2a4")
"""A key's session id is made in this namespace, so the same key always finds the same session."""


async def submit(
    store: SessionStore,
    plan: Plan,
    text: Task = "",
    *,
    key: str | None = None,
    max_usd: float | None = None,
    notify: str | None = None,
) -> str:
    """Queue a run, and return its session's id once it is stored.

    Args:
        key: Your own name for this run, such as an order's number. While its session is in the
            store, submitting the same again queues nothing and returns the same id.
        max_usd, notify: As in `Settings`. The session keeps them.

    Raises:
        Refused: The task does not suit the playbook, or the key was used for another task.
    """
    if key is not None and not checked_text(key, "the key").strip():
        raise Refused("the key is blank")
    text = task_text(plan, text)
    session_id = str(uuid.uuid4() if key is None else uuid.uuid5(_KEYS, key))
    while key is None or not await _is_submitted(store, session_id, plan, text):
        try:
            settings = Settings(max_usd=max_usd, notify=notify)
            opening = open_run(plan, settings, store=store, session_id=session_id)
            async with opening as run:
                await run.enqueue(text)
            break
        except SessionLocked:  # The same key is being submitted elsewhere, which may yet fail.
            await trio.sleep(0.02)
        except Refused:
            if not await store.records(session_id, "format"):
                raise
    return session_id


async def _is_submitted(store: SessionStore, session_id: str, plan: Plan, text: str) -> bool:
    if not await store.records(session_id, "format"):
        return False
    task = await read_record(store, session_id, "engagement", RootTask)
    if task is None or task.playbook_id != plan.root or (text.strip() and task.text != text):
        raise Refused(f"that key was used for another task, which is session {session_id}")
    return True
