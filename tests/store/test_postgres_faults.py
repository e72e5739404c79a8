"""The Postgres store when its server restarts, its network fails or its owner stops."""

import asyncio
import os
import signal
from functools import partial

import pytest
import trio

import playcall
from playcall import aio
from playcall.snapshot.opening import open_store
from playcall.snapshot.store import OwnershipLost, SessionLocked, StoreUnreachable
from tests.runtime.kit import ONE
from tests.store.relay import Relay
from tests.store.sessions import checkpoint, child, ids, numbers, start_user
from tests.support.postgres import Postgres


@pytest.fixture
def address(postgres_url):
    return postgres_url


@pytest.fixture
def relay(postgres):
    with Relay(postgres) as relay:
        yield relay


async def wait_until_free(store, session_id):
    with trio.fail_after(60):
        while (await store.find(session_id)).owner:  # noqa: ASYNC110 (a death is no event)
            await trio.sleep(0.05)


async def test_restarts_lose_no_step_no_lock_and_no_watch():
    saved = dict.fromkeys("abc", 0)

    async def work(name, task_status):
        async with store.lock(name):
            task_status.started()
            while not done.is_set():
                await store.save(checkpoint(name, {"n": b"%d" % saved[name]}, saved[name]))
                saved[name] += 1

    with Postgres() as server:
        async with open_store(server.url()) as store, open_store(server.url()) as other:
            done = trio.Event()
            async with trio.open_nursery() as nursery:
                for name in saved:
                    await nursery.start(work, name)
                with other.watch("a") as watch, trio.fail_after(120):
                    for crash in (False, True):
                        await trio.to_thread.run_sync(partial(server.restart, crash=crash))
                        for _ in range(5):
                            await watch.changed()
                        assert (await other.find("a")).owner
                done.set()
            for name, count in saved.items():
                assert numbers(await other.trace(name)) == list(range(count))
                assert await other.load(name) == {"n": b"%d" % (count - 1)}


@pytest.mark.parametrize("crash", [False, True])
async def test_an_owner_that_is_slow_to_come_back_after_a_restart_keeps_its_session(crash):
    with Postgres() as server, Relay(server) as relay:
        slow = relay.before(server.url(lease=120))
        async with open_store(slow) as store, open_store(server.url()) as other, store.lock("a"):
            await store.save(checkpoint("a", {}, 0))
            relay.flowing.clear()
            await trio.to_thread.run_sync(partial(server.restart, crash=crash))
            with pytest.raises(SessionLocked):
                async with other.lock("a"):
                    pass
            relay.flowing.set()
            await store.save(checkpoint("a", {}, 1))


async def test_a_commit_whose_answer_was_lost_is_applied_once(address, relay):
    async with open_store(relay.before(address)) as store:
        relay.lose_answer_to = b'"take"'
        async with store.lock("a"):
            assert relay.lose_answer_to is None
            relay.lose_answer_to = b'"blocks"'
            await store.save(checkpoint("a", {}, 7))
            assert relay.lose_answer_to is None
            relay.lose_answer_to = b"hello"
            await store.send("a", b"hello")
            assert relay.lose_answer_to is None
        assert numbers(await store.trace("a")) == [7]
        assert [message for _, message in await store.messages("a")] == [b"hello"]


async def test_an_owner_that_is_cut_off_stops_first_and_writes_nothing_more(store, relay):
    kid = child("kid", "a")
    async with open_store(relay.before(store.address) + "&lease=4") as cut:
        with pytest.raises(OwnershipLost, match="lost session a"):  # noqa: PT012
            async with cut.lock("a"):
                await cut.save(checkpoint("a", {}, 0))
                await cut.save(checkpoint(kid, {}, 1))
                relay.flowing.clear()
                with trio.CancelScope(deadline=0):
                    await cut.save(checkpoint(kid, {}, -1))  # It arrives when the network is back.
                await trio.sleep_forever()
        assert (await store.find("a")).owner
        await wait_until_free(store, "a")
        async with store.lock("a"):
            relay.flowing.set()
            await store.save(checkpoint("a", {}, 2))
        await cut.sessions()
        for late in (checkpoint("a", {}, -2), checkpoint(kid, {}, -3)):
            with pytest.raises(OwnershipLost):
                await cut.save(late)
        with pytest.raises(OwnershipLost):
            await cut.put("kid", {"late": b""})
        async with cut.lock("a"):
            await cut.save(checkpoint("a", {}, 3))
    assert numbers(await store.trace("a", nested=True)) == [0, 1, 2, 3]


async def test_the_server_refuses_an_owner_that_has_not_heard_that_it_was_evicted(store, sql):
    with pytest.raises(OwnershipLost):  # noqa: PT012
        async with store.lock("a"):
            sql("DELETE FROM owners")
            await store.save(checkpoint("a", {}, 1))
    assert await store.sessions() == []


@pytest.mark.parametrize(
    ("run", "store_of", "session_of", "sleep"),
    [
        (trio.run, open_store, playcall.open_session, trio.sleep),
        (lambda main: asyncio.run(main()), aio.open_store, aio.open_session, asyncio.sleep),
    ],
    ids=["trio", "asyncio"],
)
def test_a_session_that_is_lost_ends_its_agent(address, sql, run, store_of, session_of, sleep):
    ended = []

    class Evicted(playcall.Ports):
        async def call_player(self, role, prompt, *, resume):
            sql("DELETE FROM owners")
            try:
                await sleep(300)
            finally:
                ended.append(role)

    async def main():
        identity = playcall.Identity("a", "book")
        async with store_of(address) as store:
            with pytest.raises(OwnershipLost):
                async with session_of(ONE, Evicted(), store=store, identity=identity) as session:
                    await session.handle_boss_input("it")
            assert ended
            assert (await store.find("a")).status == "running"

    run(main)


async def test_a_paused_owner_loses_its_session_after_the_lease(store):
    program = """
        try:
            async with store.lock("a"):
                await store.put("a", {}, summary=("/", {"due": 1}), checkpoint=checkpoint("a"))
                print("mine")
                while True:
                    await store.save(checkpoint("a", {"by": b"old"}, 0))
        except OwnershipLost:
            print("lost")
    """
    with start_user(store.address + "&lease=3", program) as user:
        try:
            assert user.stdout.readline() == "mine\n"
            user.send_signal(signal.SIGSTOP)
            await wait_until_free(store, "a")
            assert ids(await store.due(5)) == ["a"]
            async with store.lock("a"):
                await store.save(checkpoint("a", {"by": b"new"}, 1))
            user.send_signal(signal.SIGCONT)
            assert user.stdout.readline() == "lost\n"
        finally:
            user.kill()
    assert await store.load("a") == {"by": b"new"}


async def test_a_killed_owner_frees_its_session_long_before_its_lease_ends(store):
    program = """
        async with store.lock("a"):
            await store.save(checkpoint("a"))
            print("mine")
            await trio.sleep_forever()
    """
    with start_user(store.address + "&lease=3600", program) as user:
        assert user.stdout.readline() == "mine\n"
        user.kill()
    await wait_until_free(store, "a")


async def test_a_silent_server_holds_up_neither_cancelling_nor_closing(address, relay):
    url = relay.before(address) + "&lease=3600"
    async with open_store(url) as store:
        with store.watch("a"), trio.CancelScope() as scope:
            async with store.lock("a"):
                relay.flowing.clear()
                scope.deadline = trio.current_time() + 0.2
                await store.save(checkpoint("a", {"large": os.urandom(20_000_000)}))
        assert scope.cancelled_caught
    with trio.move_on_after(0.2) as scope:
        async with open_store(url):
            pass
    assert scope.cancelled_caught


async def test_a_call_gives_up_in_the_end_and_the_store_works_again_later(address, relay):
    async with open_store(relay.before(address) + "&lease=2&patience=2") as store:
        relay.flowing.clear()
        with pytest.raises(StoreUnreachable, match="cannot reach the session store postgresql://"):
            await store.sessions()
        relay.flowing.set()
        assert await store.sessions() == []
