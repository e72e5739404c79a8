"""Telling a run that kills its workers from those that only die with it."""

import attrs

from playcall.host.running.controller import RunController
from playcall.host.running.queueing import Crashes
from playcall.snapshot.store import SessionStore

SUSPECT_AFTER = 2
"""A worker runs one such run at a time, so only the guilty one's count goes on rising."""
SET_ASIDE_AFTER = 5


async def with_one_more(store: SessionStore, run: RunController) -> Crashes:
    """Count the crash of the run's last owner. Any progress before it clears the earlier ones."""
    session_id, before = run.records.session_id, run.context.queueing.crashes
    count = before.count if before.count and not await _progressed(store, session_id, before) else 0
    crashes = Crashes(count + 1, await store.cursor(session_id))
    return attrs.evolve(crashes, set_aside=crashes.count >= SET_ASIDE_AFTER)


async def _progressed(store: SessionStore, session_id: str, since: Crashes) -> bool:
    async for _, events in store.trace_pages(session_id, nested=True, after=since.cursor):
        for event in events:
            if event["payload"].get("event", {}).get("type") in ("outcome", "question"):
                return True
    return False
