"""What processes tell each other through a store: messages, shared values, changes and work."""

import time

import pytest
import trio

from playcall.snapshot.store import UnknownSession
from tests.store.sessions import checkpoint, child, ids, numbers, start_user


async def listed(store, session_id, **summary):
    await store.put(session_id, {}, summary=("/work", summary), checkpoint=checkpoint(session_id))


async def test_an_inbox_is_read_from_a_number(store):
    for message in (b"one", b"two"):
        await store.send("a", message)
    await store.send("b", b"other")
    (first, one), (_, two) = await store.messages("a")
    assert (one, two) == (b"one", b"two")
    assert [message for _, message in await store.messages("a", first)] == [b"two"]


async def test_a_range_of_records_is_read(store):
    await store.put("a", dict.fromkeys(["a", "b/", "b/1", "b/2", "b/3", "c"], b""))
    assert list(await store.records("a", "b/", last=2)) == ["b/2", "b/3"]
    assert list(await store.records("a", "b/", after="b/")) == ["b/1", "b/2", "b/3"]
    assert list(await store.records("a", "b/", after="a", before="d")) == [
        "b/",
        "b/1",
        "b/2",
        "b/3",
    ]
    assert list(await store.records("a", after="a", before="b/2")) == ["b/", "b/1"]


async def test_shared_values_belong_to_no_session(store):
    await store.share("limit", b"1")
    await store.share("limits", b"2")
    assert await store.shared("limit") == b"1"
    await store.share("limit", None)
    assert await store.shared("limit") is None
    assert await store.sessions() == []


@pytest.mark.parametrize(
    ("topic", "write", "read"),
    [
        ({"root_id": "a", "inbox": True}, "store.send('a', b'x')", lambda it: it.messages("a")),
        (
            {"root_id": "a"},
            "store.save(checkpoint(child('kid', 'a'), {}, 1))",
            lambda it: it.trace("a", nested=True),
        ),
        ({"root_id": "a"}, "store.put('a', {'r': b'1'})", lambda it: it.records("a")),
        (
            {"root_id": None},
            "store.put('a', {}, summary=('/', {}))",
            lambda it: it.sessions(summarised=True),
        ),
    ],
    ids=["inbox", "descendant", "record", "listing"],
)
async def test_a_watch_hears_another_process(store, topic, write, read):
    await store.save(checkpoint("a"))
    with store.watch(**topic) as watch, start_user(store.address, f"await {write}"):
        with trio.fail_after(60):
            while not await read(store):
                await watch.changed()
        assert await read(store)


async def test_history_gives_each_checkpoint_and_load_the_latest(store):
    for number in range(150):
        entries = {"n": b"%d" % number, f"k{number}": b'{"n": %d}' % number, f"k{number - 1}": None}
        await store.save(checkpoint("a", entries, number))
        assert await store.load("a") == {key: it for key, it in entries.items() if it}
    await store.save(checkpoint(child("kid", "a"), {"x": b"1"}))
    history = [stored async for stored in store.history("a")]
    assert history[7].entries == {"n": b"7", "k7": b'{"n": 7}', "k6": None}
    assert [numbers(it.events) for it in history] == [*([it] for it in range(150)), []]
    assert [it.session_id async for it in store.history("a", history[-2].number)] == ["kid"]
    assert await store.cursor("a") == history[-1].number


async def test_a_long_value_outlasts_many_checkpoints(store):
    await store.save(checkpoint("a", {"long": b"x" * 50_000}))
    for number in range(130):
        await store.save(checkpoint("a", {"n": b"%d" % number}))
    assert await store.load("a") == {"long": b"x" * 50_000, "n": b"129"}


async def test_a_trace_is_read_from_its_end(store):
    for number in range(200):
        await store.save(checkpoint(child("kid", "a") if number % 3 else "a", {}, number))
    await store.save(checkpoint("a", {"x": b"1"}))
    end = await store.cursor("a") + 1
    pages = [numbers(page) async for _, page in store.trace_pages("a", nested=True, before=end)]
    assert len(pages) > 1
    assert [number for page in reversed(pages) for number in page] == list(range(200))
    assert await store.last_event("a") == {"n": 198}


async def test_sessions_are_found_by_status_and_by_when_they_are_due(store):
    await listed(store, "later", status="waiting", due=time.time() + 3600)
    await listed(store, "second", status="queued", due=20)
    await listed(store, "first", status="queued", due=10)
    await listed(store, "owned", status="running", due=5)
    await listed(store, "over", status="succeeded", due=None)
    assert ids(await store.sessions(status=["waiting", "succeeded"])) == ["over", "later"]
    async with store.lock("owned"):
        assert (await store.find("owned")).owner
        assert ids(await store.due(5)) == ["first", "second"]
        assert ids(await store.due(1, skip={"first"})) == ["second"]
    assert (await store.find("owned")).owner is None
    assert ids(await store.due(1)) == ["owned"]


async def test_deleting_takes_the_whole_family_and_nothing_else(store):
    for root in ("a", "b"):
        await listed(store, root, status="queued", due=1)
        await store.put(root, {"r": b"1"}, checkpoint=checkpoint(root, {"x": b"1"}, 1))
        await store.save(checkpoint(child(f"{root}-kid", root), {"x": b"2"}, 2))
        await store.send(root, b"hello")
    async with store.lock("a"):
        await store.delete("a")
    await store.reclaim()
    with pytest.raises(UnknownSession):
        await store.find("a-kid")
    assert not any([await store.records("a"), await store.messages("a"), await store.load("a")])
    assert ids(await store.due(5)) == ["b"]
    assert numbers(await store.trace("b", nested=True)) == [1, 2]
