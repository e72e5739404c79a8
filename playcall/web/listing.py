"""The order of the list of sessions."""

from playcall.host import Listing, Status, list_sessions
from playcall.snapshot.store import SessionStore

LISTED = 50
_UNDER_WAY: tuple[Status, ...] = ("running", "queued", "sleeping")
_WANTED: tuple[tuple[Status, ...] | None, ...] = (("waiting",), _UNDER_WAY, None)


async def grouped_sessions(store: SessionStore, limit: int) -> tuple[list[list[Listing]], bool]:
    """Return those that need a person, those under way and the rest, and whether there are more.

    However old it is, a session that waits or runs is among them, up to ``limit`` of each.
    """
    found: dict[str, Listing] = {}
    more = False
    for status in _WANTED:
        listed = await list_sessions(store, limit=limit + 1, status=status)
        found |= {it.session_id: it for it in listed[:limit]}
        more |= len(listed) > limit
    asking, broken, under_way, rest = [], [], [], []
    for it in sorted(found.values(), key=lambda it: it.updated, reverse=True):
        if it.approvals or it.questions or it.status == "waiting":
            asking.append(it)
        elif it.status in ("failed", "interrupted"):
            broken.append(it)
        elif it.status in _UNDER_WAY:
            under_way.append(it)
        else:
            rest.append(it)
    return [asking + broken, under_way, rest], more
