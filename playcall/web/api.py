"""The JSON API. docs/web.md describes it."""

import contextlib
import json
from collections.abc import AsyncGenerator
from typing import Literal

import attrs
import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Send

from playcall import host
from playcall.host.remote import ALLOWED, ALWAYS, DECLINED
from playcall.ports.errors import PlaycallError
from playcall.ports.wire import JsonObject, to_json
from playcall.snapshot.store import SessionStore, UnknownSession
from playcall.web.listing import LISTED, grouped_sessions
from playcall.web.requests import body_of, number_in, session_of, store_of, whole_number

_RECONNECT_MS = 1000
_LIST_PAUSE = 0.25
"""Seconds between two events of the list, which every call of every run changes."""


@attrs.frozen
class _Answer:
    text: str
    question_id: str | None = None


@attrs.frozen
class _Approval:
    id: str
    decision: Literal["accept", "decline"]
    always: bool = False


@attrs.frozen
class _Guidance:
    text: str
    item: str | None = None


@attrs.frozen
class _Resume:
    retry: bool = False
    reload: bool = False
    max_usd: float | None = None

    def __attrs_post_init__(self) -> None:
        if self.max_usd is not None and self.max_usd < 0:
            raise ValueError("maxUsd must be 0 or more")


@attrs.frozen
class _Event:
    session_id: str
    sequence: int


@attrs.frozen
class _Fork:
    at: str | _Event
    reload: bool = False


class _Json(JSONResponse):
    def render(self, content: object) -> bytes:
        """As ASCII, since a folder's name need not be Unicode."""
        return json.dumps(content).encode()


class _EventStream(StreamingResponse):
    """Server-sent events named ``change``, from pairs of a cursor and a JSON object."""

    def __init__(self, changes: AsyncGenerator[tuple[int | None, JsonObject]]) -> None:
        self._changes = changes
        super().__init__(self._lines(), media_type="text/event-stream")

    async def stream_response(self, send: Send) -> None:
        async with contextlib.aclosing(self._changes):
            await super().stream_response(send)

    async def _lines(self) -> AsyncGenerator[str]:
        yield f"retry: {_RECONNECT_MS}\n\n"
        with contextlib.suppress(UnknownSession):  # It was deleted.
            async for cursor, data in self._changes:
                place = "" if cursor is None else f"id: {cursor}\n"
                yield f"event: change\n{place}data: {json.dumps(data)}\n\n"


async def _listed(store: SessionStore, limit: int) -> JsonObject:
    groups, more = await grouped_sessions(store, limit)
    return {"sessions": [it.to_json() for group in groups for it in group], "more": more}


async def _sessions(request: Request) -> Response:
    return _Json(await _listed(store_of(request), number_in(request, "limit", LISTED)))


async def _list_events(request: Request) -> Response:
    store, limit = store_of(request), number_in(request, "limit", LISTED)

    async def changes() -> AsyncGenerator[tuple[None, JsonObject]]:
        with store.watch(None) as watch:
            while True:
                yield None, await _listed(store, limit)
                await trio.sleep(_LIST_PAUSE)
                await watch.changed()

    return _EventStream(changes())


async def _session(request: Request) -> Response:
    store, session_id = store_of(request), (await session_of(request)).session_id
    cursor = await store.cursor(session_id)
    found = await host.explain(store, session_id, last_calls=0)
    live = {
        "cursor": cursor,
        "approvals": to_json(await host.pending_approvals(store, session_id)),
        "guidance": to_json(await host.list_guidance(store, session_id)),
    }
    return _Json(found.listing.to_json() | found.report.to_json() | live)


async def _trace(request: Request) -> Response:
    store, session_id = store_of(request), (await session_of(request)).session_id
    before = number_in(request, "before", await store.cursor(session_id) + 1)
    pages = store.trace_pages(session_id, nested=True, before=before)
    async with contextlib.aclosing(pages):  # type: ignore[type-var]
        async for cursor, events in pages:
            return _Json({"events": events, "before": cursor})
    return _Json({"events": [], "before": None})


async def _events(request: Request) -> Response:
    store, session_id = store_of(request), (await session_of(request)).session_id
    after = number_in(request, "after", 0)
    if resumed := request.headers.get("last-event-id"):
        after = whole_number("Last-Event-ID", resumed)

    async def changes() -> AsyncGenerator[tuple[int, JsonObject]]:
        async with contextlib.aclosing(host.subscribe(store, session_id, after=after)) as updates:
            async for update in updates:
                yield update.cursor, _update_json(update)

    return _EventStream(changes())


def _update_json(update: host.Update) -> JsonObject:
    calls = [
        to_json(it.record) | {"item": it.item, "actions": to_json(it.actions)}
        for it in update.calls
    ]
    return {
        "events": update.events,
        "session": update.listing.to_json(),
        "calls": calls,
        "approvals": to_json(update.approvals),
        "questions": to_json(update.questions),
        "caughtUp": update.caught_up,
    }


async def _steps(request: Request) -> Response:
    steps = await host.list_steps(store_of(request), (await session_of(request)).session_id)
    return _Json({"steps": to_json(steps)})


async def _diff(request: Request) -> Response:
    store, session_id = store_of(request), (await session_of(request)).session_id
    if not (at := request.query_params.get("at")):
        raise HTTPException(400, "name the step with `at`")
    [(step, diff)] = await host.step_diffs(store, session_id, at=at, patch=True)
    return _Json({"step": to_json(step), "diff": to_json(diff)})


async def _answer(request: Request) -> Response:
    answer, session_id = await body_of(request, _Answer), (await session_of(request)).session_id
    await host.answer_question(
        store_of(request), session_id, answer.text, question_id=answer.question_id, detach=True
    )
    return _Json({"sessionId": session_id})


async def _approve(request: Request) -> Response:
    answer, session_id = await body_of(request, _Approval), (await session_of(request)).session_id
    decision = DECLINED if answer.decision == "decline" else ALWAYS if answer.always else ALLOWED
    await host.answer_approval(store_of(request), session_id, answer.id, decision)
    return _Json({"sessionId": session_id})


async def _steer(request: Request) -> Response:
    given, session_id = await body_of(request, _Guidance), (await session_of(request)).session_id
    guidance = await host.steer(store_of(request), session_id, given.text, item=given.item)
    return _Json({"sessionId": session_id, "guidance": to_json(guidance)})


async def _abort(request: Request) -> Response:
    session_id = (await session_of(request)).session_id
    await host.abort_session(store_of(request), session_id)
    return _Json({"sessionId": session_id})


async def _resume(request: Request) -> Response:
    how, session_id = await body_of(request, _Resume), (await session_of(request)).session_id
    flags = ["--reload"] * how.reload + [f"--max-usd={how.max_usd}"] * (how.max_usd is not None)
    await host.start_detached(store_of(request), session_id, retry=how.retry, arguments=flags)
    return _Json({"sessionId": session_id})


async def _fork(request: Request) -> Response:
    how, session_id = await body_of(request, _Fork), (await session_of(request)).session_id
    at = how.at if isinstance(how.at, str) else (how.at.session_id, how.at.sequence)
    fork = await host.fork_session(store_of(request), session_id, at=at, reload=how.reload)
    try:
        await host.start_detached(store_of(request), fork.session_id)
    except PlaycallError as error:
        raise host.Refused(
            f"the fork {fork.session_id} is made, but cannot run: {error}"
        ) from error
    return _Json(to_json(fork), 201)


_READS = {"": _session, "/trace": _trace, "/events": _events, "/steps": _steps, "/diff": _diff}
_ACTIONS = (_answer, _approve, _steer, _abort, _resume, _fork)

ROUTES = [
    Route("/api/sessions", _sessions),
    Route("/api/events", _list_events),
    *(Route(f"/api/sessions/{{session}}{path}", read) for path, read in _READS.items()),
    *(
        Route(f"/api/sessions/{{session}}/{act.__name__.lstrip('_')}", act, methods=["POST"])
        for act in _ACTIONS
    ),
]
