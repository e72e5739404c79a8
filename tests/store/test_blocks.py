"""Checkpoints that were saved at once share blocks, and their sessions still stand alone."""

import random

import pytest
import trio
import zstandard

from playcall.ports.errors import StoreError
from playcall.snapshot.opening import open_store
from tests.store.sessions import checkpoint, child, numbers
from tests.store.test_texts import beside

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

    async with open_store(address) as other, trio.open_nursery() as nursery:
        for name in NAMES[::2]:
            nursery.start_soon(random.Random(name).choice([store, other]).delete, name)
    left = b"".join(stored(address))
    for number, name in enumerate(NAMES):
        is_kept = number % 2
        assert left.count(b"secret of " + name.encode()) == 2 * is_kept
        assert left.count(b'{"n": %d}' % (7000 + number)) == 2 * is_kept
        assert numbers(await store.trace(name, nested=True)) == [7000 + number] * 2 * is_kept
        assert len(await store.load(name)) == is_kept

    for name in NAMES[1::2]:
        await store.delete(name)
    assert stored(address) == []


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
