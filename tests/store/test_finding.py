import sqlite3
from functools import partial

import pytest
import trio

from playcall.ports.values import Identity
from playcall.snapshot.sqlite import AmbiguousSession, UnknownSession, open_store
from tests.store.sessions import checkpoint, child, ids, numbers


async def test_lists_roots_newest_first_as_of_their_last_checkpoint(store):
    for who in ("old", child("kid", "old"), Identity("chat", "@chat"), "new"):
        await store.save(checkpoint(who))
    await store.save(checkpoint("old", status="waiting"))
    new, _, old = sessions = await store.sessions()
    assert ids(sessions) == ["new", "chat", "old"]
    assert (old.playbook_id, old.status, old.cwd, old.summary) == ("fix", "waiting", None, {})
    assert old.created < new.created < old.updated
    assert ids(await store.sessions(limit=1)) == ["new"]
    assert ids(await store.sessions(playbook_id="@chat")) == ["chat"]
    assert [each.identity for each in await store.family("old")] == [
        old.identity,
        child("kid", "old"),
    ]


async def test_summaries_give_the_latest_session_of_a_folder(store):
    odd = "/caf\udce9"
    for name, cwd in [("a", odd), ("b", odd), ("c", "/other")]:
        await store.put(name, {}, summary=(cwd, {"task": name}), checkpoint=checkpoint(name))
    await store.save(checkpoint("unsummarised"))
    assert ids(await store.sessions(cwd=odd)) == ["b", "a"]
    await store.put("a", {}, summary=(odd, {"task": "again"}))
    (latest,) = await store.sessions(cwd=odd, limit=1)
    assert (latest.session_id, latest.cwd, latest.summary) == ("a", odd, {"task": "again"})
    assert latest.updated > latest.created
    assert ids(await store.sessions(summarised=True)) == ["a", "c", "b"]


@pytest.mark.parametrize(
    ("typed", "found"), [("ab", "ab"), ("abc", "abc1"), (" ABC\n", "abc1"), ("k", "kid")]
)
async def test_an_id_is_found_by_a_unique_start(store, typed, found):
    for who in ("ab", "abc1", "abd2", child("kid", "ab")):
        await store.save(checkpoint(who))
    assert await store.complete_id(typed) == found


async def test_a_start_that_fits_none_or_several_says_so(store):
    for number in range(9):
        await store.save(checkpoint(f"a{number}"))
    with pytest.raises(AmbiguousSession, match=r"a0 \(fix\), .*a4 \(fix\), and more"):
        await store.complete_id("a")
    for typed in ("b", "%", "a_", "*", " ", "\udce9"):
        with pytest.raises(UnknownSession):
            await store.complete_id(typed)


async def test_a_program_finds_only_the_id_that_it_passes(store):
    await store.save(checkpoint("order-12"))
    for other in ("order-1", "ORDER-12", " order-12", "", "\udce9"):
        with pytest.raises(UnknownSession):
            await store.find(other)
    assert (await store.find("order-12")).session_id == "order-12"


async def test_a_nested_trace_is_merged_in_the_order_of_saving(store):
    for number, who in enumerate(["root", child("kid", "root"), "stranger", "root"]):
        await store.save(checkpoint(who, {}, number))
    assert numbers(await store.trace("root")) == [0, 3]
    assert numbers(await store.trace("kid")) == [1]
    assert numbers(await store.trace("root", nested=True)) == [0, 1, 3]


async def test_a_long_trace_comes_in_pages(store):
    for number in range(0, 400, 2):
        await store.save(checkpoint("a", {}, number, number + 1))
    pages = [numbers(page) async for _, page in store.trace_pages("a")]
    assert len(pages) > 1
    assert [number for page in pages for number in page] == list(range(400))


async def test_a_cursor_gives_only_what_was_saved_later(store):
    kid = child("kid", "root")
    assert await store.last_event("root") is None
    await store.save(checkpoint("root", {}, 0))
    await store.save(checkpoint(kid, {}, 1))
    [(cursor, _)] = [page async for page in store.trace_pages("root", nested=True)]
    assert [page async for page in store.trace_pages("root", nested=True, after=cursor)] == []
    for later in (checkpoint(kid, {}, 2), checkpoint("root", {}, 3, 4), checkpoint("root")):
        await store.save(later)
    pages = store.trace_pages("root", nested=True, after=cursor)
    assert [numbers(page) async for _, page in pages] == [[2, 3, 4]]
    assert await store.last_event("root") == {"n": 4}


async def test_no_operation_does_more_work_with_more_sessions(tmp_path, monkeypatch):
    instructions = []
    connect = sqlite3.connect

    def counting(*args, **options):
        db = connect(*args, **options)
        db.set_progress_handler(lambda: instructions.append(1), 10)
        return db

    async def work_among(count):
        async with open_store(tmp_path / f"{count}.db") as store:
            async with trio.open_nursery() as nursery:
                for name in map("s{:05}".format, range(count)):
                    first = checkpoint(name, {"x": b"1"}, 1)
                    put = partial(store.put, summary=(f"/{name}", {}), checkpoint=first)
                    nursery.start_soon(put, name, {"r": b"1"})
            instructions.clear()
            second = checkpoint("s00003", {"x": None, "y": b"2"}, 2)
            await store.put("s00003", {"r": None}, checkpoint=second)
            await store.sessions(limit=10)
            await store.sessions(limit=10, summarised=True)
            await store.sessions(cwd="/s00003")
            await store.sessions(limit=1, summarised=True, playbook_id="@chat")
            for query in (store.find, store.load, store.records, store.family, store.trace):
                await query("s00003")
            await store.trace("s00003", nested=True)
            return len(instructions)

    monkeypatch.setattr(sqlite3, "connect", counting)
    assert await work_among(10_000) < 1.5 * await work_among(10)
