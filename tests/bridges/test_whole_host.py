"""The whole host through the bridges."""

import asyncio
import contextlib
import inspect

import attrs
import pytest

import playcall
from playcall import aio, harness, host, sync
from playcall.snapshot.store import OwnershipLost
from tests.harness.labs import UNCONFINED, endings, scripted, write_lab
from tests.store.relay import Relay

STEP = playcall.loads("""
schema: 1
id: step
start: work
states:
  work: {function: work, next: confirm}
  confirm: {ask: Well?, next: done}
  done: {final: success}
""")


def waits(function):
    inner = inspect.unwrap(function)
    return inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)


@pytest.mark.parametrize("bridge", [aio, sync])
def test_all_of_the_host_that_waits_is_bridged(bridge):
    names = [name for name in host.__all__ if waits(getattr(host, name))]
    assert "reopen_run" in names
    assert set(names) <= set(bridge.__all__)
    for kind in host.Run, host.Chat:
        methods = {name for name, it in vars(kind).items() if waits(it) and name[0] != "_"}
        assert methods <= set(vars(getattr(bridge, kind.__name__)))
    assert inspect.signature(bridge.evaluate) == inspect.signature(harness.evaluate)


def test_an_owner_that_is_cut_off_ends_its_work_and_is_told(postgres, postgres_url, tmp_path):
    ended = []

    async def work(context):
        relay.flowing.clear()
        try:
            await asyncio.sleep(600)
        finally:
            ended.append("work")
            relay.flowing.set()

    async def main():
        plan = host.prepare(STEP, functions={"work": work}, cwd=tmp_path)
        url = relay.before(postgres_url) + "&lease=4"
        async with aio.open_store(url) as store, aio.open_run(plan, store=store) as run:
            for call in run.start, run.resume:
                with pytest.raises(OwnershipLost):
                    await call()
                ended.append(call.__name__)

    with Relay(postgres) as relay, pytest.raises(OwnershipLost):
        asyncio.run(main())
    assert ended == ["work", "start", "resume"]


def test_a_chat_goes_on_from_asyncio_to_plain_code(tmp_path):
    async def captain(turn):
        await asyncio.sleep(0)
        return '{"action": "respond", "text": "Hello."}'

    async def main():
        plan = host.prepare(None, captain=captain, cwd=tmp_path)
        async with aio.open_store(tmp_path / "s.db") as db, aio.open_chat(plan, store=db) as chat:
            assert (await chat.say("Hi")).reply == "Hello."

    asyncio.run(main())
    again = {"captain": lambda turn: '{"action": "respond", "text": "Again."}'}
    with sync.open_store(tmp_path / "s.db") as store:
        session = sync.latest_chat(store, tmp_path).session_id
        with sync.reopen_chat(store, session, functions=again) as chat:
            assert chat.say("Hi").reply == "Again."
            assert (len(chat.run.calls), chat.mode) == (2, "chat")
            assert "Hello." in str(chat.journal)


def test_a_lab_is_evaluated_from_asyncio_and_from_plain_code(tmp_path):
    lab = write_lab(tmp_path / "lab", scripted("Done."), cases=2, execution=UNCONFINED)
    first = asyncio.run(aio.evaluate(lab, tmp_path / "first"))
    second = sync.evaluate(lab, tmp_path / "second", abort=sync.Abort())
    assert len(endings(first)) == 2
    assert endings(first) == endings(second)


def test_an_asyncio_worker_takes_only_the_runs_whose_functions_it_has(tmp_path):
    async def work(context):
        await asyncio.sleep(0)

    async def main():
        plan = host.prepare(STEP, functions={"work": work}, cwd=tmp_path)
        other = host.prepare(attrs.evolve(STEP, id="other"), functions={"work": work}, cwd=tmp_path)
        reports, drain = asyncio.Queue(), aio.Abort()
        async with aio.open_store(tmp_path / "s.db") as store, asyncio.TaskGroup() as tasks:
            left, taken = [await aio.submit(store, it) for it in (other, plan)]
            given = {"functions": host.functions_of(plan), "on_report": reports.put}
            tasks.create_task(aio.run_worker(store, drain=drain, **given))
            assert (await reports.get()).session_id == taken
            drain.abort()
            for status, session in ("queued", left), ("waiting", taken):
                [listed] = await aio.list_sessions(store, status=[status])
                assert listed.session_id == session

    asyncio.run(main())


def test_asyncio_follows_answers_forks_and_deletes_a_run(tmp_path):
    plan = host.prepare(STEP, functions={"work": lambda context: None}, cwd=tmp_path)

    async def follow(store, session, status, after):
        events = []
        async with contextlib.aclosing(aio.subscribe(store, session, after=after)) as updates:
            async for update in updates:
                events += update.events
                if update.caught_up and update.listing.status == status:
                    break
        return events, update.cursor

    async def main():
        async with aio.open_store(tmp_path / "s.db") as store, asyncio.TaskGroup() as tasks:
            session, drain = await aio.submit(store, plan), aio.Abort()
            worker = tasks.create_task(aio.run_worker(store, functions=plan.functions, drain=drain))
            first, cursor = await follow(store, session, "waiting", 0)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(follow(store, session, "succeeded", cursor), 0.05)
            await aio.answer_question(store, session, "Fine.")
            rest, _ = await follow(store, session, "succeeded", cursor)
            drain.abort()
            await worker
            assert first + rest == await store.trace(session)
            fork = await aio.fork_session(store, session, at="confirm")
            await aio.delete_session(store, session)
            assert [it.session_id for it in await aio.list_sessions(store)] == [fork.session_id]

    asyncio.run(main())
