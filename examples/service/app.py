"""Durable sessions over HTTP. There is no authentication, so keep it on loopback.

    uvicorn app:app --timeout-graceful-shutdown 5     # An open stream would hold up a restart.

A session is open only while it works. Between turns it is in the store alone, so a restart of the
service loses nothing. The agents are canned: give `host.prepare` a config for real ones.
"""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse

from playcall import aio, host
from playcall.agents.spec import AgentSpec
from playcall.snapshot.sqlite import AmbiguousSession, SessionLocked, UnknownSession

PLAN = host.prepare(
    os.environ.get("PLAYBOOK") or Path(__file__).with_name("notes.yaml"),
    players={"writer": AgentSpec("scripted", replies=("Empty input no longer crashes.",))},
    captain=AgentSpec("scripted", replies=('{"guard": "drafted"}',)),
)
Text = Annotated[str, Body(embed=True, pattern=r"\S")]


class Turn(host.Observer):
    """A session's work from one request until it ends or waits. It outlives the request."""

    def __init__(self):
        self.events = []
        self.changed = asyncio.Event()
        self.task = None

    async def telemetry(self, topic, payload):
        if topic == "playbook.trace":
            self.events.append(payload)
            self.wake()

    def wake(self, *_):
        self.changed.set()
        self.changed = asyncio.Event()

    async def begin(self, opening, act):
        """Return once the work has begun, or raise what refused it."""

        async def work():
            async with opening as run:
                self.session_id = run.session_id
                turns[run.session_id] = self
                try:
                    await act(run)
                finally:
                    del turns[run.session_id]

        self.task = asyncio.create_task(work())
        self.task.add_done_callback(self.wake)
        tasks.add(self.task)
        self.task.add_done_callback(tasks.discard)
        await self.changed.wait()
        if self.task.done():
            self.task.result()
        return {"sessionId": self.session_id}


turns: dict[str, Turn] = {}
tasks: set[asyncio.Task] = set()


@contextlib.asynccontextmanager
async def lifespan(app):
    async with aio.open_store(os.environ.get("SESSIONS", "sessions.db")) as app.state.store:
        yield
        for task in tasks:
            task.cancel()  # A clean abort: `resume` goes on from the step that stopped.
        await asyncio.gather(*tasks, return_exceptions=True)


def answer_with(status):
    return lambda request, error: JSONResponse({"detail": str(error)}, status)


app = FastAPI(
    lifespan=lifespan,
    exception_handlers=dict.fromkeys([host.Refused, SessionLocked], answer_with(409)),
)


async def stored_id(session_id: str):
    try:
        return (await app.state.store.find(session_id)).session_id
    except (UnknownSession, AmbiguousSession):
        raise HTTPException(404, "no such session") from None


SessionId = Annotated[str, Depends(stored_id)]


async def go_on(session_id, act):
    turn = Turn()
    opening = aio.reopen_run(app.state.store, session_id, host.Settings(observer=turn))
    return await turn.begin(opening, act)


@app.post("/sessions", status_code=202)
async def start(text: Text):
    turn = Turn()
    opening = aio.open_run(PLAN, host.Settings(observer=turn), store=app.state.store)
    return await turn.begin(opening, lambda run: run.start(text))


@app.post("/sessions/{session_id}/reply", status_code=202)
async def reply(session: SessionId, text: Text, question: str | None = None):
    return await go_on(session, lambda run: run.reply(text, question_id=question))


@app.post("/sessions/{session_id}/resume", status_code=202)
async def resume(session: SessionId, retry: bool = False):
    return await go_on(session, lambda run: run.resume(retry=retry))


@app.get("/sessions/{session_id}")
async def show(session: SessionId):
    return (await aio.explain(app.state.store, session)).report.to_json()


@app.get("/sessions/{session_id}/events", response_class=EventSourceResponse)
async def events(session: SessionId):
    """The trace so far, and then each new event until the session ends or waits."""
    turn, sent = turns.get(session), {}
    for event in await app.state.store.trace(session, nested=True):
        sent[event["sessionId"]] = event["sequence"]
        yield event
    taken = 0
    while turn and (taken < len(turn.events) or not turn.task.done()):
        if taken == len(turn.events):
            await turn.changed.wait()
            continue
        event, taken = turn.events[taken], taken + 1
        if event["sequence"] > sent.get(event["sessionId"], 0):
            yield event
