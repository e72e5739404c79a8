"""Checkpoints that were saved at once share blocks, and their sessions still stand alone."""

import pytest
import trio
import zstandard

from playcall.ports.errors import StoreError
from playcall.snapshot.opening import open_store
from playcall.snapshot.store import UnknownSession
from tests.store.sessions import checkpoint, child, numbers
from tests.store.test_texts import beside, noise, size_of

NAMES = [f"s{number:02}" for number in range(40)]


def stored(address):
    """What each block holds, uncompressed."""
    with beside(address) as db:
        rows = db.execute("SELECT events, entries FROM blocks").fetchall()
    return [b"".join(map(zstandard.decompress, row)) for row in rows]


async def test_deleting_leaves_nothing_of_a_session_and_all_of_its_neighbours(store, address):
    async with trio.open_nursery() as nursery:
        for number, name in enumerate(NAMES):
            for who in (name, child(f"{name}-kid", name)):
                entries = {"text": b"secret of " + name.encode()}
                nursery.start_soon(store.save, checkpoint(who, entries, 7000 + number))
    assert len(stored(address)) < len(NAMES)

    async def delete(through, names):
        for name in names:
            await through.delete(name)
            await through.reclaim()

    async with open_store(address) as other, trio.open_nursery() as nursery:
        nursery.start_soon(delete, store, NAMES[::4])
        nursery.start_soon(delete, other, NAMES[2::4])
    left = b"".join(stored(address))
    for number, name in enumerate(NAMES):
        is_kept = number % 2
        assert left.count(b"secret of " + name.encode()) == 2 * is_kept
        assert left.count(b'{"n": %d}' % (7000 + number)) == 2 * is_kept
        assert numbers(await store.trace(name, nested=True)) == [7000 + number] * 2 * is_kept
        assert len(await store.load(name)) == is_kept

    for name in NAMES[1::2]:
        await store.delete(name)
    await store.reclaim()
    assert stored(address) == []


@pytest.mark.parametrize("size", [200, 3000])
async def test_deleting_many_copies_each_block_only_once(store, address, size):
    empty = size_of(address)
    for step in range(20):
        async with trio.open_nursery() as nursery:
            for name in NAMES:
                text = noise(size, f"{name} {step}").encode()
                nursery.start_soon(store.save, checkpoint(name, {"x": text}))
    full = size_of(address)
    for name in NAMES[::2]:
        await store.delete(name)
    await store.reclaim()
    assert size_of(address) - empty < 2 * (full - empty)


@pytest.mark.parametrize("read", ["trace_pages", "history"])
async def test_a_reader_of_a_deleted_session_gets_an_error_and_not_the_next_session(store, read):
    for number in range(70):
        await store.save(checkpoint("a", {}, number))
    reader = getattr(store, read)("a")
    await anext(reader)
    await store.delete("a")
    for number in range(70):
        await store.save(checkpoint("b", {}, number))
    with pytest.raises(UnknownSession, match="session a was deleted while it was being read"):
        _ = [it async for it in reader]


@pytest.mark.parametrize("count", [65, 128, 200])
async def test_a_deletion_does_not_pass_for_the_start_of_a_trace(store, count):
    for number in range(count):
        await store.save(checkpoint("a", {}, number))
    reader = store.trace_pages("a", before=await store.cursor("a") + 1)
    await anext(reader)
    await store.delete("a")
    with pytest.raises(UnknownSession, match="session a was deleted while it was being read"):
        await anext(reader)


async def test_a_nested_session_that_is_deleted_alone_takes_on_no_others_rows(store):
    await store.save(checkpoint("a", {}, 1))
    await store.save(checkpoint(child("kid", "a"), {"x": b"1"}, 2))
    await store.delete("kid")
    await store.save(checkpoint("b", {"y": b"2"}, 3))
    assert await store.load("kid") == {}
    assert numbers(await store.trace("a", nested=True)) == [1]


async def test_a_block_stays_small_and_many_changes_commit_as_one(store, address):
    records = {f"r{number}": b"1" for number in range(3000)}
    async with trio.open_nursery() as nursery:
        for name in NAMES:
            nursery.start_soon(store.save, checkpoint(name, {"x": bytes(20_000)}))
    assert max(map(len, stored(address))) < 132_000
    with pytest.raises(StoreError):
        await store.put("a", records | {"\ud800": b""})
    assert await store.records("a") == {}
    await store.put("a", records)
    assert await store.records("a") == records


async def test_a_session_with_a_damaged_block_can_be_deleted(store, address):
    async with trio.open_nursery() as nursery:
        for name in NAMES:
            nursery.start_soon(store.save, checkpoint(name, {"x": b"1"}, 1))
    with beside(address) as db:
        db.execute("UPDATE blocks SET entries = substr(entries, 2)")
    with pytest.raises(StoreError, match="a stored checkpoint is damaged"):
        await store.load(NAMES[0])
    await store.delete(NAMES[0])
    await store.reclaim()
    await store.save(checkpoint(NAMES[0], {"x": b"2"}))
    assert await store.load(NAMES[0]) == {"x": b"2"}
    assert numbers(await store.trace(NAMES[1])) == [1]
