"""Durable runs over HTTP. There is no authentication, so keep it on loopback.

    uvicorn app:app --timeout-graceful-shutdown 5     # An open stream would hold up a restart.

Requests only write to the store, and a worker in the same process does the work. Set STORE to a
postgresql:// URL, and any number of copies on any number of machines share it.
"""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from playcall import NotJsonError, aio, host
from playcall.snapshot.store import UnknownSession


async def writer(turn):
    await asyncio.sleep(float(os.environ.get("DELAY", "0")))  # Await a model here, on turn.prompt.
    return "Empty input no longer crashes."


async def judge(turn):
    return '{"guard": "drafted"}'


PLAN = host.prepare(
    Path(__file__).with_name("notes.yaml"), players={"writer": writer}, captain=judge
)
STORE = os.environ.pop("STORE", "sessions.db")  # Scripts and agents must not inherit a password.
Text = Annotated[str, Body(embed=True)]


@contextlib.asynccontextmanager
async def lifespan(app):
    drain = aio.Abort()
    async with (
        aio.open_store(STORE) as app.state.store,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(aio.run_worker(app.state.store, functions=PLAN.functions, drain=drain))
        yield
        drain.abort()


def answer_with(status):
    return lambda request, error: JSONResponse({"detail": str(error)}, status)


app = FastAPI(
    lifespan=lifespan,
    exception_handlers={
        host.Refused: answer_with(409),
        UnknownSession: answer_with(404),
        NotJsonError: answer_with(422),
    },
)


async def stored_id(session_id: str):
    return (await aio.find_session(app.state.store, session_id)).session_id


SessionId = Annotated[str, Depends(stored_id)]


@app.post("/sessions", status_code=202)
async def start(text: Text, idempotency_key: Annotated[str | None, Header()] = None):
    return {"sessionId": await aio.submit(app.state.store, PLAN, text, key=idempotency_key)}


@app.post("/sessions/{session_id}/reply", status_code=202)
async def reply(session: SessionId, text: Text, question: str | None = None):
    await aio.answer_question(app.state.store, session, text, question_id=question)


@app.get("/sessions/{session_id}")
async def show(session: SessionId):
    return (await aio.explain(app.state.store, session)).report.to_json()


@app.get("/sessions/{session_id}/events", response_class=EventSourceResponse)
async def events(session: SessionId, last_event_id: Annotated[int, Header()] = 0):
    """The run's status and new trace events, from where the client left off until the run ends."""
    following = aio.subscribe(app.state.store, session, after=last_event_id)
    async with contextlib.aclosing(following) as updates:
        async for update in updates:
            status = update.listing.status if update.caught_up else "running"
            news = {"status": status, "events": update.events}
            yield ServerSentEvent(data=news, id=str(update.cursor))
            if status in ("succeeded", "ended", "stopped"):
                return
