"""What only the Postgres store has: a URL, a schema, connections and several writers at once."""

import logging
import subprocess
import traceback
from pathlib import Path

import pytest
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.opening import open_store
from playcall.snapshot.store import SessionLocked
from tests.store.sessions import checkpoint, child, ids, numbers
from tests.support.postgres import PASSWORD, program


@pytest.fixture
def address(postgres_url):
    return postgres_url


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://playcall:hunter2@{}/postgres", "password authentication failed"),
        ("postgres://playcall@{}/postgres?password=hunter2", "password authentication failed"),
        (" PostgreSQL+psycopg://playcall:hun?ter#2@{}/postgres\n", "authentication failed"),
        ("postgresql://playcall:hun@ter2@{}/postgres", "%40"),
        ("postgresql://playcall:hun/ter2@{}/postgres", "%2F"),
        ("postgresql://playcall:hun%ter2@{}/postgres", "%25"),
        ("postgresql://playcall:hunter2/postgres", "must have the form"),
        ("postgresql://playcall:hunter2@{}/postgres?leese=5", "must be lease, patience"),
        ("postgresql://playcall:hunter2@{}/postgres?lease=5s", "lease must be 2 to 3600"),
        ("postgresql://playcall:hunter2@{}/postgres?schema=a;b", "schema must be"),
        ("host=db password=hunter2", "as a postgresql:// URL"),
        ("mysql://playcall:hunter2@{}/postgres", "no store for mysql://"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(postgres, caplog, url, cause):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(StoreError, match=cause) as caught:
        async with open_store(url.format(f"{postgres.host}:{postgres.port}")):
            pass
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert not [part for part in ("hun", "ter2") if part in shown]


async def test_a_store_has_one_name_whoever_opens_it_and_however(store, postgres):
    async with open_store(store.address + "&lease=9&application_name=other") as other:
        assert other.path == store.path
    assert store.path.startswith(f"postgresql://{postgres.host}:{postgres.port}/postgres?schema=")
    assert PASSWORD not in f"{store.path} {store!r} {vars(store)}"


async def test_a_schema_that_is_not_for_us_is_refused(store, sql):
    for change, cause in [
        ("INSERT INTO playcall_formats VALUES (99)", "a newer playcall wrote it .format 99"),
        ("DROP TABLE playcall_formats", "another program's tables"),
    ]:
        sql(change)
        with pytest.raises(StoreError, match=cause):
            async with open_store(store.address):
                pass


async def test_a_store_of_format_1_opens_whole_and_goes_on(postgres):
    dump = Path(__file__).with_name("postgres-format-1.sql")
    command = [program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump, postgres.url()]
    await trio.run_process(command, stdout=subprocess.DEVNULL)
    async with open_store(postgres.url(schema="format_1")) as store:
        (root,) = await store.due(5)
        assert (root.status, root.cwd, root.summary["status"]) == ("waiting", "/work", "queued")
        assert ids(await store.family("a")) == ["a", "kid"]
        assert await store.records("a") == {"title": b'"Fix it"'}
        assert await store.messages("a") == [(1, b"hello")]
        assert await store.shared("limit") == b"1"
        async with store.lock("a"):
            await store.save(checkpoint("a", {"z": b"3"}, 4))
        assert await store.load("a") == {"x": b"1", "open": b'{"n": 3}', "z": b"3"}
        assert numbers(await store.trace("a", nested=True)) == [1, 2, 3, 4]


async def test_nobody_else_may_write_an_owned_session_or_its_descendants(store):
    kid = child("kid", "a")
    async with open_store(store.address) as other, store.lock("a"):
        await store.save(checkpoint(kid, {}, 1))
        for write in (
            lambda: other.save(checkpoint(kid, {}, 2)),
            lambda: other.put("kid", {"x": b""}),
            lambda: other.delete("a"),
        ):
            with pytest.raises(SessionLocked, match="session a is in use by process"):
                await write()
        await other.send("a", b"anyone may")
    assert numbers(await store.trace("kid")) == [1]


async def test_a_cursor_skips_no_row_that_commits_late(store, sql):
    await store.put("a", {"held": b""})

    async def write_slowly():
        await store.put("a", {"held": b"1"}, checkpoint=checkpoint("a", {}, 1))

    async def until_waiting(count):
        query = "SELECT FROM pg_locks WHERE NOT granted"
        while sql(query).rowcount < count and len(nursery.child_tasks) == count:  # noqa: ASYNC110
            await trio.sleep(0.01)

    async with open_store(store.address) as second, open_store(store.address) as reader:
        sql("BEGIN; SELECT FROM records FOR UPDATE")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write_slowly)  # Its row has a number, and it cannot commit.
            await until_waiting(1)
            nursery.start_soon(second.save, checkpoint(child("kid", "a"), {}, 2))
            await until_waiting(2)
            cursor = await reader.cursor("a")
            sql("ROLLBACK")
        assert [numbers(it.events) async for it in reader.history("a", cursor)] == [[1], [2]]


async def test_connections_do_not_grow_with_sessions(address, sql):
    async def work(name, task_status):
        async with store.lock(name):
            with store.watch(name, inbox=True) as watch:
                await watch.changed()
                task_status.started()
                await trio.sleep_forever()

    query = "SELECT FROM pg_stat_activity WHERE application_name = 'counted'"
    async with open_store(address + "&application_name=counted") as store:
        async with trio.open_nursery() as sessions:
            async with trio.open_nursery() as starting:
                for number in range(300):
                    starting.start_soon(sessions.start, work, f"s{number}")
            assert sql(query).rowcount == 3
            sessions.cancel_scope.cancel()
        assert sql("SELECT FROM locks").rowcount == 0
    assert sql("SELECT FROM owners").rowcount == 0


async def test_a_long_log_is_folded_and_keeps_its_history(store, sql):
    async with trio.open_nursery() as nursery:
        for number in range(600):
            nursery.start_soon(store.save, checkpoint("a", {f"k{number}": b"1"}))
    folded = sql("SELECT FROM entries").rowcount
    logged = sql("SELECT FROM log WHERE number > (SELECT folded FROM sessions)").rowcount
    assert folded >= 256  # The rest depends on how commits grouped.
    assert folded + logged == 600
    for _ in range(300):
        await store.save(checkpoint("a", {"k1": None, "k2": b"2"}, status="waiting"))
    expected = {f"k{number}": b"1" for number in range(600) if number != 1} | {"k2": b"2"}
    assert await store.load("a") == expected
    assert sql("SELECT FROM entries").rowcount == 599
    assert await store.load("a") == expected
    assert len([it async for it in store.history("a")]) == 900
