"""Following a session from any process, while it runs. Nothing here reads its past twice."""

import math
import time
from collections.abc import AsyncGenerator
from datetime import UTC, datetime

import attrs
import trio

from playcall.host.records import read_folder, read_record
from playcall.host.report import CallRecord, Listing
from playcall.host.running.actions import Action
from playcall.host.running.live import (
    APPROVALS,
    LIVE_CALLS,
    RATE_LIMITS,
    CallUnderWay,
    PendingApproval,
)
from playcall.host.sessions import find_session, live_questions
from playcall.ports.values import PendingQuestion
from playcall.ports.wire import JsonObject
from playcall.snapshot.store import SessionStore

_OWNER_CHECK_SECONDS = 1.0
_GATHER_SECONDS = 0.05


@attrs.frozen(kw_only=True)
class LiveCall:
    """An agent call with what it has done and spent so far.

    One that began and ended unseen has no ``role`` or ``started``.
    """

    record: CallRecord
    role: str | None
    agent: str
    started: datetime | None
    actions: list[Action]

    @property
    def item(self) -> str | None:
        return self.record.item


@attrs.frozen(kw_only=True)
class Update:
    """What is new of a session, and how it stands."""

    cursor: int
    """Give it as ``after`` to go on from just behind ``events``."""
    events: list[JsonObject]
    """Of the trace, nested playbooks included. There are none if only the rest has changed."""
    listing: Listing
    calls: list[LiveCall]
    """Those in flight, whose status is ``unfinished``, and those that have ended since."""
    approvals: list[PendingApproval]
    questions: tuple[PendingQuestion, ...] = ()
    """Those of items and branches, while the session runs."""
    rate_limits: dict[str, datetime]
    """The players that wait for a rate limit to reset, and until when."""
    caught_up: bool
    """False while more events are known to follow. ``listing`` is then ahead of them."""


async def subscribe(
    store: SessionStore, session_id: str, *, after: int = 0, recent_calls: int = 0
) -> AsyncGenerator[Update, None]:
    """Yield a session's events since a cursor, and then each change, until you close this.

    No event is left out or repeated. A slow reader holds nobody up, and gets larger updates.

    Args:
        recent_calls: How many of the latest calls the first update has, even if they have ended.

    Raises:
        UnknownSession: There is no such session, or it has been deleted.
    """
    session_id = (await find_session(store, session_id)).session_id
    calls, shown = _CallReader(store, session_id), None
    await calls.skip_all_but(recent_calls)
    with store.watch(session_id) as watch:
        while True:
            # In this order, a status comes with the events that led to it, and so does a call.
            listing = await find_session(store, session_id)
            under_way = await _under_way(store, listing)
            approvals = await _approvals(store, listing)
            update = Update(
                cursor=after,
                events=[],
                listing=listing,
                calls=calls.in_flight,
                approvals=approvals,
                questions=await live_questions(store, listing),
                rate_limits=await _rate_limits(store, listing),
                caught_up=False,
            )
            async for after, events in store.trace_pages(session_id, nested=True, after=after):  # noqa: B020
                if update.events:
                    yield update
                update = attrs.evolve(update, cursor=after, events=events)
            ended = await calls.read(under_way)
            state = listing, calls.in_flight, approvals, update.questions, update.rate_limits
            if update.events or ended or state != shown:
                shown = state
                yield attrs.evolve(update, calls=[*ended, *calls.in_flight], caught_up=True)
            # An owner that dies writes nothing.
            with trio.move_on_after(
                _OWNER_CHECK_SECONDS if listing.status == "running" else math.inf
            ):
                await watch.changed()
            await trio.sleep(_GATHER_SECONDS)


async def calls_in_flight(store: SessionStore, session_id: str) -> list[LiveCall]:
    """What each of a running session's agents is doing now."""
    listing = await find_session(store, session_id)
    calls = _CallReader(store, listing.session_id)
    await calls.skip_all_but(0)
    await calls.read(await _under_way(store, listing))
    return calls.in_flight


async def pending_approvals(store: SessionStore, session_id: str) -> list[PendingApproval]:
    """The requests that wait for `answer_approval`, in the order of their calls."""
    return await _approvals(store, await find_session(store, session_id))


async def _approvals(store: SessionStore, listing: Listing) -> list[PendingApproval]:
    if not listing.approvals:
        return []
    found = await read_folder(store, listing.session_id, APPROVALS, PendingApproval)
    return sorted(found.values(), key=lambda it: it.call)


async def _rate_limits(store: SessionStore, listing: Listing) -> dict[str, datetime]:
    if listing.status != "running":
        return {}
    resets = (await read_folder(store, listing.session_id, RATE_LIMITS, float)).items()
    return {who: datetime.fromtimestamp(it, UTC) for who, it in resets if it > time.time()}


async def _under_way(store: SessionStore, listing: Listing) -> dict[str, CallUnderWay]:
    if listing.status != "running":
        return {}
    return await read_folder(store, listing.session_id, LIVE_CALLS, CallUnderWay)


class _CallReader:
    """Reads a call's records only when the call is new, has changed or has ended."""

    def __init__(self, store: SessionStore, session_id: str) -> None:
        self._store, self._session_id = store, session_id
        self._newest = ""
        self._flying: dict[str, tuple[CallUnderWay, LiveCall]] = {}
        self._just_begun: set[str] = set()

    @property
    def in_flight(self) -> list[LiveCall]:
        return [call for _, call in self._flying.values()]

    async def skip_all_but(self, count: int) -> None:
        keys = list(await self._store.records(self._session_id, "call/", last=count + 1))
        self._newest = keys[0].removeprefix("call/") if len(keys) > count else ""

    async def read(self, under_way: dict[str, CallUnderWay]) -> list[LiveCall]:
        """Bring `in_flight` up to date, and return the calls that have ended."""
        store, session_id = self._store, self._session_id
        new = await read_folder(store, session_id, "call", CallRecord, after=self._newest)
        self._newest = max(new, default=self._newest)
        keys = sorted({*under_way, *self._flying, *self._just_begun, *new})
        before, self._flying, self._just_begun = self._flying, {}, set()
        ended = []
        for key in keys:
            now, known = under_way.get(key), before.get(key)
            if known and known[0] == now:
                self._flying[key] = known
                continue
            record = new.get(key) or await self._record(key)
            if record.status != "unfinished":
                ended.append(await self._call(key, record, now or (known and known[0])))
            elif now:
                self._flying[key] = now, await self._call(key, record, now)
            elif key in new:
                self._just_begun.add(key)
        return ended

    async def _record(self, key: str) -> CallRecord:
        found = await read_record(self._store, self._session_id, f"call/{key}", CallRecord)
        assert found is not None
        return found

    async def _call(self, key: str, record: CallRecord, seen: CallUnderWay | None) -> LiveCall:
        actions = await read_folder(self._store, self._session_id, f"action/{key}", Action)
        return LiveCall(
            record=record,
            role=seen.role if seen else None,
            agent=seen.agent if seen else record.model or record.player_id,
            started=datetime.fromtimestamp(seen.started, UTC) if seen else None,
            actions=list(actions.values()),
        )
