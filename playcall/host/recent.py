"""Reading a session's records in a time that does not grow with its steps."""

from playcall.snapshot.store import SessionStore

_LOGS = ("action", "bookmark", "call", "files", "journal", "visits")
"""The folders of records that grow as a session goes on, and that its status does not need."""


async def recent_records(store: SessionStore, session_id: str, last_calls: int) -> dict[str, bytes]:
    """Return all records but the logs, and of those only the last calls with their actions."""
    found: dict[str, bytes] = {}
    after = ""
    for folder in sorted(_LOGS):
        found |= await store.records(session_id, after=after, before=f"{folder}/")
        after = f"{folder}/\U0010ffff"
    found |= await store.records(session_id, after=after)
    if calls := await store.records(session_id, "call/", last=last_calls):
        first = min(calls).replace("call/", "action/")
        found |= calls | await store.records(session_id, "action/", after=first)
    return found
