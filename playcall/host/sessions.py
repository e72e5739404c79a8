"""Looking at stored sessions, without owning or changing them."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Collection
from pathlib import Path
from typing import get_args

import attrs

from playcall._defaults import SESSIONS_LISTED
from playcall._state_folder import state_folder
from playcall.files.text import StrPath
from playcall.host.errors import Refused
from playcall.host.inbox import OpenQuestion
from playcall.host.planning.plan import Plan
from playcall.host.planning.stored_plan import get_plan
from playcall.host.records import CONVERTER, read_folder, read_only
from playcall.host.report import CallRecord, Fork, Listing, Report, Status, Summary
from playcall.host.running.actions import Action, stored_actions
from playcall.host.running.controller import RunController
from playcall.host.running.live import QUESTIONS
from playcall.ports.errors import StoreError
from playcall.ports.values import PendingQuestion
from playcall.snapshot.store import SessionStore, StoredSession

CHAT = "@chat"
"""What the store has for a chat's playbook id."""

_ENDINGS: dict[str, Status] = {"succeeded": "succeeded", "ended": "ended"}
_STORED_AS = {"aborted": ("failed", "interrupted", "queued"), "queued": ("interrupted",)}
"""The statuses that only the summary has, and what the checkpoints may then say."""


@attrs.frozen
class Explanation:
    """All that the store knows of one session."""

    listing: Listing
    report: Report
    plan: Plan
    calls: list[CallRecord]
    roots: list[str]
    """The ids to give ``store.trace(id, nested=True)``: a run's own, or those that a chat began."""
    actions: dict[int, list[Action]] = attrs.Factory(dict)
    """What the agents did, by the number of the call."""
    fork: Fork | None = None
    """Where it was forked from, if it is a fork."""
    has_history: bool | None = True
    """Whether it can be forked: not if an earlier release began it. Unknown with ``last_calls``."""
    left: str | None = None
    """Why the last worker that looked at it did not take it, if none has since."""


def default_store_path() -> Path:
    """``playcall/sessions.db`` under the user's state folder."""
    return state_folder() / "sessions.db"


async def list_sessions(
    store: SessionStore,
    *,
    limit: int | None = SESSIONS_LISTED,
    cwd: StrPath | None = None,
    chats: bool = False,
    status: Status | Collection[Status] | None = None,
) -> list[Listing]:
    """List sessions, the last used first; only those in ``cwd``, chats, or of a ``status``."""
    look = functools.partial(
        store.sessions,
        summarised=True,
        playbook_id=CHAT if chats else None,
        cwd=None if cwd is None else os.path.realpath(cwd),  # noqa: ASYNC240
    )
    if status is None:
        return [_listing(stored) for stored in await look(limit=limit)]
    wanted = {status} if isinstance(status, str) else set(status)
    if unknown := wanted - set(get_args(Status)):
        raise Refused(f"{min(unknown)!r} is no status; choose from {', '.join(get_args(Status))}")
    found = await look(limit=limit, status=wanted - {"running"})
    if wanted & {"running", "interrupted", *_ENDINGS}:  # What a dead owner left as running.
        found += await look(limit=None, status=["running"])
    listings = {it.session_id: it for it in map(_listing, found) if it.status in wanted}
    return sorted(listings.values(), key=lambda it: it.updated, reverse=True)[:limit]


async def find_session(store: SessionStore, session_id: str) -> Listing:
    """Find a session by its whole id. A nested playbook's id leads to its root."""
    stored = await store.find(session_id)
    if stored.identity.depth:
        stored = await store.find(stored.identity.root_session_id)
    if stored.cwd is None:
        raise StoreError(
            f"{stored.session_id} belongs to a chat or to another program; see `playcall sessions`"
        )
    return _listing(stored)


async def explain(
    store: SessionStore, session_id: str, *, last_calls: int | None = None
) -> Explanation:
    """Say where a session stands and what it has used, even while another process runs it.

    With ``last_calls``, only so many calls are read, and a long session takes no longer than a
    short one. The spend of a longer session is then that of its last finished call.
    """
    listing, earlier = await find_session(store, session_id), None
    while listing != earlier:
        async with restored(store, listing.session_id, last_calls) as controller:
            report, records = controller.report, controller.records
        earlier = listing
        if report.status == "interrupted" and listing.status != "running":
            listing = await find_session(store, session_id)  # An owner may have come meanwhile.
    if listing.status == "running":
        # Its last checkpoint looks just like that of a crash.
        report = attrs.evolve(report, status="running", result=None, error=None, repeats=())
        report = attrs.evolve(report, pending_questions=await live_questions(store, listing))
    elif report.status in _STORED_AS.get(listing.status, ()):
        report = attrs.evolve(report, status=listing.status)
    roots = [root_id for _, root_id in records.under("root", str)]
    listing = attrs.evolve(listing, status=report.status)
    calls = list(controller.context.meter.calls.values())
    if len(calls) == last_calls:
        report = attrs.evolve(report, spend=listing.spend)
    history = await has_history(store, listing.session_id) if last_calls is None else None
    actions, fork = stored_actions(records), records.get("fork", Fork)
    plan, left = controller.plan, controller.context.queueing.left
    return Explanation(listing, report, plan, calls, roots, actions, fork, history, left)


async def open_questions(store: SessionStore, session_id: str) -> list[OpenQuestion]:
    """What a running session's owner shows of its items' and branches' questions."""
    return list((await read_folder(store, session_id, QUESTIONS, OpenQuestion)).values())


async def live_questions(store: SessionStore, listing: Listing) -> tuple[PendingQuestion, ...]:
    asked = await open_questions(store, listing.session_id) if listing.questions else []
    return tuple(it.pending for it in asked if not it.answered)


async def has_history(store: SessionStore, root_id: str) -> bool:
    async with contextlib.aclosing(store.history(root_id)) as checkpoints:
        first = await anext(checkpoints, None)
    return first is None or first.entries is not None


@contextlib.asynccontextmanager
async def restored(
    store: SessionStore, session_id: str, last_calls: int | None = 0
) -> AsyncIterator[RunController]:
    """A session as it was last stored, to look at. Nothing is written."""
    records = await read_only(store, session_id, last_calls)
    async with contextlib.aclosing(RunController(get_plan(records), records)) as controller:
        await controller.restore()
        yield controller


async def stored_plan(store: SessionStore, session_id: str) -> Plan:
    return get_plan(await read_only(store, session_id, 0))


def _listing(stored: StoredSession) -> Listing:
    summary = CONVERTER.structure(stored.summary, Summary)
    status = summary.status
    if status == "running" and stored.owner is None:
        status = _ENDINGS.get(stored.status, "interrupted")
    return Listing(
        session_id=stored.session_id,
        playbook_id=None if stored.playbook_id == CHAT else stored.playbook_id,
        status=status,
        title=summary.title,
        cwd=str(stored.cwd),
        created=stored.created,
        updated=stored.updated,
        spend=summary.spend,
        approvals=summary.approvals if status == "running" else 0,
        questions=summary.questions if status == "running" else 0,
    )
