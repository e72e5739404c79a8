"""The pages: the list of sessions, and each session's own, which extends that of ``show``."""

import functools
import time
from collections import OrderedDict
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from playcall import host
from playcall._wording import counted, visible
from playcall.host.report import OVER, RESUMABLE
from playcall.host.run import choices_for
from playcall.pages.diffs import diffs_of, worktrees_of
from playcall.pages.render import environment, page_values
from playcall.web.listing import LISTED, grouped_sessions
from playcall.web.requests import number_in, session_of, store_of
from playcall.web.window import Window

_STEPS_AT_FIRST = 100
_WINDOWS_KEPT = 4


class Views:
    """Keeps the windows that it last drew, so that a click on a row reads no trace."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._windows = OrderedDict[tuple[str, int], Window]()
        self.routes = [
            Route("/", self._sessions),
            Route("/sessions/{session}", self._session),
            Route("/sessions/{session}/rows/{row}", self._row),
            Route("/sessions/{session}/find", self._find),
        ]

    async def _sessions(self, request: Request) -> Response:
        store, limit = store_of(request), number_in(request, "limit", LISTED)
        groups, more = await grouped_sessions(store, limit)
        titles = ("Need you", "Running", "Earlier")
        values = {"groups": list(zip(titles, groups, strict=True)), "more": more}
        return self._render("list.html", values | {"limit": limit, "store": store.path})

    async def _session(self, request: Request) -> Response:
        window = await self._window(request, fresh=True)
        store, session_id = store_of(request), window.session.listing.session_id
        values = _values(window) | {
            "inline": False,
            "whole": window.whole,
            "first": _first_row(window),
            "cursor": window.cursor,
            "steps": _steps(request),
            "approvals": await host.pending_approvals(store, session_id),
            "guidance": [
                it for it in await host.list_guidance(store, session_id) if not it.delivered
            ],
        }
        return self._render("live.html", values)

    async def _row(self, request: Request) -> Response:
        window, row_id = await self._window(request), request.path_params["row"]
        if row_id != "summary" and row_id not in window.timeline.rows:
            window = await self._window(request, fresh=True)
        if (row := window.timeline.rows.get(row_id)) is None and row_id != "summary":
            raise HTTPException(404, "that step is no longer among those shown")
        session = window.session
        diffs = await diffs_of(store_of(request), session.listing.session_id, [row] if row else [])
        kept = await worktrees_of(session) if row is None or row.counts else {}
        values = _values(window) | {"row": row, "diffs": diffs, "worktrees": kept}
        return self._render("row.html", values)

    async def _find(self, request: Request) -> Response:
        words = request.query_params.get("text", "").lower()
        rows = (await self._window(request)).timeline.rows
        return JSONResponse([row.id for row in rows.values() if row.mentions(words)])

    async def _window(self, request: Request, *, fresh: bool = False) -> Window:
        listing, steps = await session_of(request), _steps(request)
        key = listing.session_id, steps
        if fresh or key not in self._windows:
            self._windows[key] = await Window.read(store_of(request), listing, steps)
        self._windows.move_to_end(key)
        if len(self._windows) > _WINDOWS_KEPT:
            self._windows.popitem(last=False)
        return self._windows[key]

    def _render(self, template: str, values: dict[str, object]) -> Response:
        page = _environment().get_template(template).render(values, link=self._link)
        return HTMLResponse(page.encode(errors="replace"))

    def _link(self, path: str, **query: object) -> str:
        return f"{path}?{urlencode(query | {'token': self._token})}"


def script_hashes() -> list[object]:
    return [it.globals["script_hash"] for it in (environment(), _environment())]


def _steps(request: Request) -> int:
    return number_in(request, "steps", _STEPS_AT_FIRST)


def _values(window: Window) -> dict[str, object]:
    session = window.session
    has_agents = session.plan.players or session.plan.captain
    can_steer = has_agents and session.listing.playbook_id and session.report.status not in OVER
    return page_values(session, window.timeline) | {"can_steer": can_steer}


def _first_row(window: Window) -> str:
    """What a reader most likely came for: the work under way, or where it stopped."""
    status, rows = window.session.report.status, window.timeline.tree
    if not rows or status not in ("running", *RESUMABLE):
        return "summary"
    row = next((it for it in reversed(rows) if it.state and it.kind != "boss"), rows[-1])
    row = next((it for it in reversed(rows) if it.end is None), row)
    while row.children and not row.counts:
        row = next((it for it in row.children[::-1] if it.end is None), row.children[-1])
    return row.id


def _ago(moment: datetime) -> str:
    seconds = time.time() - moment.timestamp()
    for size, unit in (86_400, "day"), (3600, "hour"), (60, "minute"):
        if seconds >= size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


@functools.cache
def _environment() -> jinja2.Environment:
    made = environment(Path(__file__).with_name("templates"), script="live.js")
    made.filters |= {"ago": _ago, "visible": visible, "element_id": lambda it: it.encode().hex()}
    made.globals |= {"choices": choices_for, "OVER": OVER, "RESUMABLE": RESUMABLE, "now": time.time}
    return made
