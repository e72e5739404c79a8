"""Another connection keeps the write lock; and the log stays short with several writers."""

import contextlib
import os
import sqlite3
import stat
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.sqlite import busy as sqlite_busy
from playcall.snapshot.sqlite import database, open_store
from tests.store.sessions import checkpoint, child, ids, numbers, only_sqlite, start_user

# What this release wrote for checkpoint("a", {"x": b"1"}, 0) and the record r=2.
FORMAT_1 = bytes.fromhex(
    "83a6666f726d617401ab636865636b706f696e7473919486aa73657373696f6e5f6964a161ab706c6179626f6f6b"
    "5f6964a3666978af726f6f745f73657373696f6e5f6964a161b1706172656e745f73657373696f6e5f6964c0ae70"
    "6172656e745f63616c6c5f6964c0a5646570746800a772756e6e696e6781a178c4013191c4087b226e223a20307d"
    "ac686f73745f6368616e6765739183af6377645f616e645f73756d6d617279c0a77265636f72647381a172c40132"
    "aa73657373696f6e5f6964a161"
)


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0)
    monkeypatch.setattr(sqlite_busy, "PATIENCE", 0)


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def pending(path):
    return list(Path(f"{path}-pending").iterdir())


@only_sqlite
async def test_saves_return_and_are_applied_in_order_before_the_next(store, caplog):
    with locked(store.path):
        for number in range(11):
            await store.save(checkpoint("a", {"x": b"%d" % number}, number))
        assert {stat.S_IMODE(it.stat().st_mode) for it in pending(store.path)} == {0o600}
    await store.save(checkpoint("a", {"x": b"last"}, 11))
    assert pending(store.path) == []
    assert await store.load("a") == {"x": b"last"}
    assert numbers(await store.trace("a")) == list(range(12))
    assert len(caplog.messages) == 1


@only_sqlite
async def test_only_a_read_that_would_be_out_of_date_waits(store, caplog):
    await store.save(checkpoint("b", {"x": b"1"}))
    with locked(store.path):
        await store.save(checkpoint(child("kid", "a"), {}, 0))
        async with open_store(store.path) as reader, trio.open_nursery() as nursery:
            assert await reader.load("b") == {"x": b"1"}
            nursery.start_soon(reader.family, "a")
            nursery.start_soon(reader.sessions)
            while sum("waiting for it" in it for it in caplog.messages) < 2:  # noqa: ASYNC110
                await trio.sleep(0.01)
            await reader.save(checkpoint("c"))
            assert len(nursery.child_tasks) == 2
            nursery.cancel_scope.cancel()
    assert ids(await store.family("a")) == ["kid"]


async def test_files_that_a_kill_left_after_they_were_applied_do_nothing(path):
    async with open_store(path) as store:
        with locked(path):
            await store.save(checkpoint("a", {"x": b"old"}, 0))
    left = {file: file.read_bytes() for file in pending(path)}
    async with open_store(path) as store:
        assert await store.load("a") == {"x": b"old"}
        await store.save(checkpoint("a", {"x": b"new"}, 1))
        for file, data in left.items():
            file.write_bytes(data)
        assert (await store.load("a"), numbers(await store.trace("a"))) == ({"x": b"new"}, [0, 1])
    assert pending(path) == []


@only_sqlite
async def test_a_bad_value_is_not_left_for_others(store):
    with locked(store.path), pytest.raises(StoreError):
        await store.save(checkpoint("a", {"x": [1]}))
    assert await store.sessions() == []


@only_sqlite
async def test_a_file_of_format_1_is_applied_and_a_damaged_one_is_named(store):
    (folder := Path(f"{store.path}-pending")).mkdir()
    (folder / "writer.1").write_bytes(FORMAT_1[:-1])
    with pytest.raises(StoreError, match=r"writer\.1 is damaged"):
        await store.load("a")
    (folder / "writer.1").write_bytes(FORMAT_1)
    assert (await store.load("a"), await store.records("a")) == ({"x": b"1"}, {"r": b"2"})


async def test_a_store_on_a_network_disk_has_no_write_ahead_log(path, tmp_path, monkeypatch):
    async with open_store(path) as store:
        await store.save(checkpoint("a", {}, 0))
    mount = SimpleNamespace(mountpoint=str(tmp_path), fstype="nfs4")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    async with open_store(path) as store:
        with locked(path):
            await store.save(checkpoint("a", {}, 1))
        assert numbers(await store.trace("a")) == [0, 1]
        assert not list(path.parent.glob("*-wal"))


async def test_no_commit_can_fall_into_a_checkpoint(path, monkeypatch):
    """That is what sets off SQLite's WAL-reset bug. The race itself cannot be made to happen."""
    connect, connections, refusals = sqlite3.connect, [], []

    def try_to_write(action, name, *rest):
        if name == "wal_checkpoint":
            with contextlib.closing(connect(path, timeout=0)) as writer:
                try:
                    writer.execute("BEGIN IMMEDIATE")
                    refusals.append(None)
                except sqlite3.OperationalError as error:
                    refusals.append(error.sqlite_errorname)
        return sqlite3.SQLITE_OK

    def watched(*arguments, **options):
        connections.append(db := connect(*arguments, **options))
        db.set_authorizer(try_to_write)
        return db

    monkeypatch.setattr(sqlite3, "connect", watched)
    async with open_store(path) as store:
        for _ in range(20):
            await store.save(checkpoint("a", {"x": os.urandom(2**20)}))
        assert Path(f"{path}-wal").stat().st_size < 6 * 2**20  # noqa: ASYNC240
        settings = ("wal_autocheckpoint", "fullfsync")
        assert [connections[0].execute(f"PRAGMA {it}").fetchone()[0] for it in settings] == [0, 1]
    assert set(refusals) == {"SQLITE_BUSY"}


@only_sqlite
async def test_several_processes_write_through_many_checkpoints(store):
    body = """
        for number in range(60):
            await store.save(checkpoint(sys.argv[2], {"x": os.urandom(2**18)}, number))
    """
    for writer in [start_user(store.path, body, name) for name in "abc"]:
        await trio.to_thread.run_sync(writer.communicate)
    for name in "abc":
        assert numbers(await store.trace(name)) == list(range(60))
    with contextlib.closing(sqlite3.connect(store.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
