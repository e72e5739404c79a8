"""Workers that drain, die or lose their store at an awkward moment, and runs that misbehave."""

import contextlib
import socket
import sys

import pytest
import trio

from playcall import Abort
from playcall.host import abort_session, explain, prepare, reopen_run, run_worker, submit
from playcall.host.workers.crashes import SET_ASIDE_AFTER, SUSPECT_AFTER
from playcall.ports.errors import StoreError
from playcall.snapshot.store import OwnershipLost
from tests.host.support import write
from tests.host.test_workers import working

STEPS = """
    start: one
    states:
      one: {function: one, idempotent: true, next: two}
      two: {function: two, idempotent: true, next: done}
      done: {final: success}
"""
CHILD = """
    input: name
    start: one
    states:
      one: {function: one, next: two}
      two: {function: two, next: done}
      done: {final: success}
"""


class Mortal:
    """A store as one owner sees it. Once that is ``dead``, nothing more is written for it."""

    def __init__(self, store, error=StoreError):
        self.store, self.error, self.dead = store, error, False

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def put(self, *arguments, **keys):
        if self.dead:
            raise self.error("it is dead")
        await self.store.put(*arguments, **keys)

    async def save(self, checkpoint):
        await self.put(checkpoint.identity.root_session_id, {}, checkpoint=checkpoint)


async def nothing(context):
    pass


async def queued(store, folder, text=STEPS, **functions):
    functions = {"one": nothing, "two": nothing} | functions
    return await submit(store, prepare(write(folder, job=text), functions=functions, cwd=folder))


async def lose_a_worker(store, *, error=StoreError, when_draining=False):
    """Have a worker take what is due, and write nothing from the first step on."""
    mortal, drain = Mortal(store, error), Abort()

    async def one(context):
        if when_draining:
            drain.abort()
            await trio.sleep(0.1)
        mortal.dead = True
        nursery.start_soon(end)

    async def end():
        while not await store.due(1):  # noqa: ASYNC110
            await trio.sleep(0.01)
        await trio.sleep(0.01)
        drain.abort()

    async with trio.open_nursery() as nursery:
        await run_worker(mortal, functions={"one": one, "two": nothing}, drain=drain)


@pytest.mark.parametrize(
    "group",
    [
        "parallel: {left: {call: child, text: a}, right: {function: bad}}, on_error: done",
        "parallel: {left: {call: child, text: a}, right: {role: w, prompt: p}}, on_error: done",
        "each: [a, bad], call: child, join: settled",
    ],
)
async def test_a_failure_during_a_drain_takes_its_usual_route_once(tmp_path, store, group):
    drain, under_way, failures, seconds = Abort(), trio.Event(), [], []

    async def bad(_):
        under_way.set()
        await trio.sleep(0.3)
        failures.append(1)
        raise ValueError("it failed")

    async def one(context):
        if context["name"] == "bad":
            await bad(context)
        await under_way.wait()
        drain.abort()
        await trio.sleep(0.05)

    text = f"""
    roles: [w]
    adjudicate: marker
    start: both
    states:
      both: {{{group}, next: done}}
      done: {{final: success}}
    """
    functions = {"one": one, "two": lambda context: seconds.append(context["name"])}
    functions |= {"bad": bad} if ": bad" in group else {}
    plan = prepare(write(tmp_path, job=text, child=CHILD), functions=functions, players={"w": bad})
    session_id = await submit(store, plan)
    await run_worker(store, functions=plan.functions, drain=drain)
    if await store.due(1):
        async with working(store, functions=plan.functions) as reports:
            await reports.receive()
    assert ((await explain(store, session_id)).report.status, failures) == ("succeeded", [1])
    assert seconds == ["a"] * group.startswith("each")  # A failed branch cancels the others.


async def test_a_step_that_fails_as_it_is_interrupted_is_left_for_the_next_worker(tmp_path, store):
    began = trio.Event()

    async def one(context):
        began.set()
        try:
            await trio.sleep_forever()
        finally:
            raise ConnectionError("closed")

    session_id = await queued(store, tmp_path)
    async with working(store, functions={"one": one, "two": nothing}, grace=0):
        await began.wait()
    assert (await explain(store, session_id)).report.status == "queued"


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ({}, "interrupted"),
        ({"error": OwnershipLost}, "succeeded"),
        ({"when_draining": True}, "succeeded"),
    ],
)
async def test_deploys_and_outages_set_no_run_aside(tmp_path, store, how, status):
    await queued(store, tmp_path)
    for _ in range(SET_ASIDE_AFTER):
        await lose_a_worker(store, **how)
    async with working(store, functions={"one": nothing, "two": nothing}) as reports:
        assert (await reports.receive()).status == status


async def test_a_suspect_that_finishes_a_step_keeps_no_other_waiting(tmp_path, store):
    ids = [await queued(store, tmp_path) for _ in range(2)]
    for session_id in ids:

        class Only(Mortal):
            async def due(self, limit, skip=(), others=frozenset(ids) - {session_id}):
                return await self.store.due(limit, {*skip, *others})

        for _ in range(SUSPECT_AFTER):
            await lose_a_worker(Only(store))
    arrived, both = [], trio.Event()

    async def two(context):
        arrived.append(1)
        if len(arrived) == 2:
            both.set()
        await both.wait()

    async with working(store, functions={"one": nothing, "two": two}):
        await both.wait()


@pytest.mark.parametrize("handed_over", [False, True])
async def test_an_abort_that_its_owner_never_read_still_holds(tmp_path, store, handed_over):
    drain, steps = Abort(), []

    class Deaf(Mortal):
        async def messages(self, *arguments):
            return []

    async def one(context):
        await abort_session(store, session_id)
        deaf.dead = not handed_over
        drain.abort()
        await trio.sleep(0.05)

    async def step(context):
        steps.append(1)

    session_id, deaf = await queued(store, tmp_path), Deaf(store)
    await run_worker(deaf, functions={"one": one, "two": nothing}, drain=drain)
    async with working(store, functions=(functions := {"one": step, "two": step})) as reports:
        assert (await reports.receive()).status == "aborted"
    assert (await explain(store, session_id)).report.status == "aborted"
    assert steps == await store.due(1) == []
    async with reopen_run(store, session_id, functions=functions) as run:
        assert (await run.resume()).status == "succeeded"


async def test_a_function_that_exits_fails_only_its_own_run(tmp_path, store):
    await queued(store, tmp_path)
    async with working(store, functions={"one": lambda _: sys.exit(2), "two": nothing}) as reports:
        assert "one raised SystemExit: 2" in (await reports.receive()).error.message


async def test_runs_that_a_worker_cannot_take_do_not_keep_it_from_others(
    tmp_path, store, monkeypatch
):
    monkeypatch.setattr("playcall.host.workers.backlog.FIRST_PAUSE", 0)
    await queued(store, tmp_path, STEPS.replace("function: one", "function: rare"), rare=nothing)
    wanted = await queued(store, tmp_path)
    async with working(store, functions={"one": nothing, "two": nothing}, concurrency=1) as reports:
        assert (await reports.receive()).session_id == wanted


async def test_files_that_a_run_has_left_behind_are_not_taken_for_its_own(
    tmp_path, store, monkeypatch, caplog
):
    """It began on this machine, and somebody has resumed it on another, in another copy."""
    text = STEPS.replace("function: two", "run: 'true'")
    plan = prepare(write(tmp_path, job=text), functions={"one": nothing}, cwd=tmp_path)
    session_id = await submit(store, plan)
    await lose_a_worker(store)
    mortal = Mortal(store)

    async def one(context):
        mortal.dead = True

    with monkeypatch.context() as patch, contextlib.suppress(StoreError):
        patch.setattr(socket, "gethostname", lambda: "elsewhere")
        async with reopen_run(mortal, session_id, functions={"one": one}) as run:
            await run.resume()
    async with working(store, functions={"one": nothing}):
        while "on elsewhere" not in caplog.text:  # noqa: ASYNC110
            await trio.sleep(0.02)


async def test_a_programs_scripts_do_not_inherit_the_stores_url(tmp_path, store, monkeypatch):
    monkeypatch.setenv("PLAYCALL_STORE", "postgresql://ada:secret@/sessions")
    text = STEPS.replace("function: two", "run: 'test -z \"$PLAYCALL_STORE\"'")
    plan = prepare(write(tmp_path, job=text), functions={"one": nothing}, cwd=tmp_path)
    await submit(store, plan)
    async with working(store, functions=plan.functions) as reports:
        assert (await reports.receive()).status == "succeeded"
