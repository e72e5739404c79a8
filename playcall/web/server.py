"""Listening on loopback, with Hypercorn's Trio worker."""

import logging
import secrets
import socket

import hypercorn.trio
import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from playcall.files import ValidationError
from playcall.ports.errors import PlaycallError, StoreError
from playcall.snapshot.store import AmbiguousSession, SessionLocked, SessionStore, UnknownSession
from playcall.web import api, views
from playcall.web.guard import Guard, error_response

MAX_BODY = 16 * 2**20

_STATUSES: dict[type[Exception], int] = {
    UnknownSession: 404,
    AmbiguousSession: 404,
    SessionLocked: 409,
    StoreError: 500,
    ValidationError: 400,
    PlaycallError: 409,
    OSError: 500,
}


async def serve(
    store: SessionStore,
    *,
    port: int = 0,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve the store's sessions on 127.0.0.1 until cancelled. No run ends with the server.

    ``nursery.start`` returns the URL of the list of sessions, which holds a new token.

    Args:
        port: 0 takes any that is free.

    Raises:
        OSError: The port is taken.
    """
    token = secrets.token_urlsafe(32)
    app = Starlette(
        routes=[*views.Views(token).routes, *api.ROUTES],
        exception_handlers=dict.fromkeys([HTTPException, *_STATUSES], _explain),
        max_body_size=MAX_BODY,
    )
    app.state.store = store
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
    config = hypercorn.Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.errorlog = logging.getLogger("playcall.web")
    config.graceful_timeout = 0
    async with trio.open_nursery() as nursery:
        guarded = Guard(app, token, views.script_hashes())
        await nursery.start(hypercorn.trio.serve, guarded, config)
        task_status.started(url)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, "BadRequest", error.detail)
    status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
    return error_response(status, type(error).__name__, str(error))
