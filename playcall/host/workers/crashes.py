"""Telling a run that kills its workers from those that only die with it."""

from playcall.host.inbox import Excuse, read_inbox
from playcall.host.running.queueing import Crashes
from playcall.snapshot.store import SessionStore

SUSPECT_AFTER = 2
"""A worker runs one such run at a time, so only the guilty one's count goes on rising."""
SET_ASIDE_AFTER = 5


async def with_one_more(store: SessionStore, session_id: str, before: Crashes) -> Crashes:
    """Count the crash of the run's last owner. Any progress before it clears the earlier ones."""
    news = await read_inbox(store, session_id, before.excuse)
    if excuses := [number for number, message in news.items() if isinstance(message, Excuse)]:
        return Crashes(excuse=excuses[-1])
    count = before.count if before.count and not await _progressed(store, session_id, before) else 0
    cursor = await store.cursor(session_id)
    return Crashes(count + 1, cursor, count + 1 >= SET_ASIDE_AFTER, before.excuse)


async def wait_for_progress(store: SessionStore, session_id: str, since: Crashes) -> None:
    with store.watch(session_id) as watch:
        while not await _progressed(store, session_id, since):
            await watch.changed()


async def _progressed(store: SessionStore, session_id: str, since: Crashes) -> bool:
    kinds = set()
    async for _, events in store.trace_pages(session_id, nested=True, after=since.cursor):
        kinds |= {event["payload"].get("event", {}).get("type") for event in events}
    return bool(kinds & {"outcome", "question"})
