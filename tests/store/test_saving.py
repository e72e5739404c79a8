import contextlib
import math
import random
import sqlite3

import pytest
import trio
import trio.testing
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from playcall.host.records import Records
from playcall.ports.errors import StoreError
from playcall.snapshot.opening import open_store
from tests.store.sessions import checkpoint, child, numbers, only_sqlite, start_user


async def test_entries_are_put_and_deleted_and_the_trace_continues_after_reopening(address):
    async with open_store(address) as store:
        assert (await store.load("a"), await store.trace("a")) == ({}, [])
        await store.save(checkpoint("a", {"x": b"1", "y": b"\0\xff", "z": b""}, 1, 2))
        await store.save(checkpoint("b", {"x": b"other"}, 9))
        await store.save(checkpoint("a"))
    async with open_store(address) as store:
        await store.save(checkpoint("a", {"x": None, "never": None}, 3))
        assert await store.load("a") == {"y": b"\0\xff", "z": b""}
        assert await store.load("b") == {"x": b"other"}
        assert numbers(await store.trace("a")) == [1, 2, 3]


STEPS = st.tuples(
    st.sampled_from("ab"),
    st.dictionaries(st.sampled_from(["", "x", "é", "x\0y"]), st.none() | st.binary(max_size=3)),
    st.booleans(),
    st.booleans(),
)


@given(st.lists(STEPS, max_size=12))
@settings(suppress_health_check=list(HealthCheck), max_examples=25)
def test_saves_apply_whole_and_in_order_even_when_cancelled(address, steps):
    async def main():
        entries, traces = {"a": {}, "b": {}}, {"a": [], "b": []}
        async with open_store(address) as store:
            for who in "ab":
                await store.delete(who)
            for number, (who, changes, traced, cancelled) in enumerate(steps):
                events = [number] * traced
                with trio.CancelScope(deadline=-math.inf if cancelled else math.inf):
                    await store.save(checkpoint(who, changes, *events))
                entries[who] |= changes
                traces[who] += events
            for who in "ab":
                kept = {key: value for key, value in entries[who].items() if value is not None}
                assert await store.load(who) == kept
                assert numbers(await store.trace(who)) == traces[who]

    trio.run(main)


async def test_sessions_that_save_at_once_share_a_few_commits(store):
    async with trio.open_nursery() as nursery:
        for number in range(1234):
            nursery.start_soon(store.save, checkpoint(f"s{number}", {"n": b"%d" % number}, number))
    sessions = await store.sessions(limit=None)
    assert len(sessions) == 1234
    assert 1 < len({session.created for session in sessions}) < 50
    for number in (0, 511, 512, 1233):
        assert await store.load(f"s{number}") == {"n": b"%d" % number}
        assert numbers(await store.trace(f"s{number}")) == [number]


async def test_one_bad_checkpoint_fails_alone(store):
    async def save_bad():
        with pytest.raises(StoreError, match="surrogate"):
            await store.save(checkpoint("bad", {"\ud800": b""}, 1))

    async with trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(store.save, checkpoint(name, {"x": b"1"}, 1))
        nursery.start_soon(save_bad)
    assert [numbers(await store.trace(name)) for name in ("a", "b", "c", "bad")] == [[1]] * 3 + [[]]


@only_sqlite
async def test_the_loop_runs_on_while_a_save_waits_for_the_file(store):
    with contextlib.closing(sqlite3.connect(store.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.save, checkpoint("a", {"x": b"1"}))
            async with open_store(store.path) as reader:
                assert await reader.sessions() == []
            await trio.testing.wait_all_tasks_blocked()
            assert nursery.child_tasks
            other.execute("ROLLBACK")
    assert await store.load("a") == {"x": b"1"}


async def test_errors_leave_the_block_bare_and_the_store_closed(address):
    with pytest.raises(KeyError):  # noqa: PT012
        async with open_store(address) as store:
            with trio.CancelScope(deadline=-math.inf):
                await store.save(checkpoint("a", {"x": b"1"}))
            raise KeyError
    with pytest.raises(StoreError, match="closed"):
        await store.load("a")
    async with open_store(address) as store:
        assert await store.load("a") == {"x": b"1"}


async def test_a_large_context_is_stored_once(path):
    async with open_store(path) as store:
        await store.save(checkpoint("a", {"context": random.Random(1).randbytes(1_000_000)}))
        for step in range(200):
            await store.save(checkpoint("a", {"step": b"%d" % step}, step))
    assert sum(file.stat().st_size for file in path.parent.iterdir()) < 1_500_000


async def test_staged_records_commit_with_the_next_checkpoint_saved_through_them(store):
    root, chat = Records("root", store), Records("chat", store)
    root.put("token", "t1")
    chat.put("spend", 5)
    await store.save(checkpoint("stranger"))
    assert await store.records("root") == {}
    await root.save(checkpoint(child("kid", "root")))
    await chat.save(checkpoint(child("kid", "root")))
    assert await store.records("root") == {"token": b'"t1"'}
    assert await store.records("chat") == {"spend": b"5"}
    assert await store.load("root") == {}


async def test_records_fail_with_their_checkpoint(store):
    with pytest.raises(StoreError):
        await store.put("a", {"token": b"t1"}, checkpoint=checkpoint("a", {"\ud800": b""}))
    await store.save(checkpoint("a"))
    assert await store.records("a") == {}


async def test_records_need_no_checkpoint_and_are_read_by_prefix_in_order(store):
    await store.put("chat", {"turn/2": b"b"})
    await store.put("chat", {"turn/1": b"a", "turn/3": b"c", "usage": b"u"})
    await store.put("chat", {"turn/3": None})
    assert list((await store.records("chat", "turn/")).values()) == [b"a", b"b"]


def read(address, session_id):
    async def main():
        async with open_store(address) as store:
            trace = numbers(await store.trace(session_id))
            return await store.load(session_id), await store.records(session_id), trace

    return trio.run(main)


COUNT = """
    for step in range(int(sys.argv[3])):
        values = {"step": b"%d" % step}
        await store.put(sys.argv[2], values, checkpoint=checkpoint(sys.argv[2], values, step))
        print(step)
"""


def test_several_processes_create_and_share_one_store(address):
    for user in [start_user(address, COUNT, name, "50") for name in "abcd"]:
        user.communicate()
        assert user.returncode == 0
    for name in "abcd":
        assert read(address, name) == ({"step": b"49"}, {"step": b"49"}, list(range(50)))


@pytest.mark.parametrize("steps", [1, 30, 300])
def test_a_kill_loses_no_save_that_returned_and_tears_none(address, steps):
    with start_user(address, COUNT, "a", "1000000") as user:
        lines = [user.stdout.readline() for _ in range(steps)]
        user.kill()
        acknowledged = len(lines + user.stdout.readlines())
    entries, records, trace = read(address, "a")
    assert len(trace) in (acknowledged, acknowledged + 1)
    assert trace == list(range(len(trace)))
    assert entries == records == {"step": b"%d" % trace[-1]}
