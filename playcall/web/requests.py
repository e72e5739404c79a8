"""Reading what a request names."""

import json
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

from playcall.files import Converter, ValidationError
from playcall.host import Listing, find_session
from playcall.snapshot.store import SessionStore

T = TypeVar("T")

_CONVERTER = Converter("camel", blank_is_default=True)


def store_of(request: Request) -> SessionStore:
    store: SessionStore = request.app.state.store
    return store


async def session_of(request: Request) -> Listing:
    """The root session whose id, or the start of it, is in the path."""
    store = store_of(request)
    return await find_session(store, await store.complete_id(request.path_params["session"]))


def number_in(request: Request, name: str, default: int) -> int:
    return whole_number(name, request.query_params.get(name, str(default)))


def whole_number(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise HTTPException(400, f"{name} must be a whole number, 0 or more")
    return int(text)


async def body_of(request: Request, kind: type[T]) -> T:
    """Read a JSON object with camel-case keys. An empty body counts as ``{}``."""
    try:
        return _CONVERTER.structure(json.loads(await request.body() or b"{}"), kind)
    except ValidationError as error:
        raise HTTPException(400, str(error)) from error
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from error
