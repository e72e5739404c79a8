import contextlib
import os
import random
import sqlite3
import stat
from pathlib import Path

import pytest
import trio

from playcall.ports.errors import StoreError
from playcall.snapshot.sqlite import open_store
from tests.store.sessions import checkpoint, child, ids, numbers, start_user

FORMAT_1 = Path(__file__).with_name("format-1.sql").read_text()


def sql(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def schema(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return [text.split() for (text,) in db.execute("SELECT sql FROM sqlite_master") if text]


async def assert_refused_and_untouched(path, cause):
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StoreError, match=f"{path.name}: .*{cause}"):  # noqa: PT012
        async with open_store(path) as store:
            await store.sessions()
            await store.trace("root")
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(path.parent.iterdir()) == [path]


async def test_only_the_owner_can_read_whatever_the_umask(path, tmp_path):
    umask = os.umask(0)
    try:
        async with open_store(path) as store, store.lock("a"):
            await store.save(checkpoint("a"))
            made = [tmp_path / "state", *(tmp_path / "state").rglob("*")]
            assert sorted(stat.S_IMODE(each.stat().st_mode) for each in made) == (
                [0o600] * 4 + [0o700] * 2
            )
    finally:
        os.umask(umask)


async def test_a_store_of_format_1_opens_whole_and_goes_on(path, tmp_path):
    sql(path, FORMAT_1)
    async with open_store(path) as store, open_store(tmp_path / "new.db"):
        (root,) = await store.sessions(cwd="/project")
        assert (root.playbook_id, root.status, root.summary) == (
            "fix",
            "suspended",
            {"task": "tidy"},
        )
        assert (await store.find("kid")).identity == child("kid", "root")
        assert ids(await store.family("root")) == ["root", "kid"]
        assert await store.load("root") == {"machine": b"state"}
        assert await store.records("root") == {"token": b"t1"}
        await store.save(checkpoint("root", {}, 5))
        assert numbers(await store.trace("root", nested=True)) == [1, 2, 3, 4, 5]
    assert sorted(schema(path)) == sorted(schema(tmp_path / "new.db"))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (FORMAT_1 + "PRAGMA user_version = 99", "a newer playcall wrote it .format 99"),
        ("CREATE TABLE sessions (id)", "database of another program"),
        ("PRAGMA application_id = 7", "database of another program"),
    ],
    ids=["newer", "foreign tables", "foreign id"],
)
async def test_a_database_that_is_not_for_us_is_refused(path, script, cause):
    sql(path, script)
    await assert_refused_and_untouched(path, cause)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"some notes\n" * 100, "not a playcall store"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:16384] + b"\xa5" * (len(data) - 16384), "damaged"),
        (lambda data: data.replace(b'{"n": 1}', b'{"n": 2}'), "trace is damaged"),
    ],
    ids=["text", "cut short", "overwritten", "one event"],
)
async def test_a_damaged_file_is_named_and_kept(path, damage, cause):
    async with open_store(path) as store:
        await store.save(checkpoint("root", {"x": b"1"}, 1))
    path.write_bytes(damage(path.read_bytes()))
    await assert_refused_and_untouched(path, cause)


@pytest.mark.parametrize(("name", "cause"), [(".", "must be a file"), ("plain/s.db", "plain")])
async def test_a_path_that_cannot_be_a_store_is_named(tmp_path, name, cause):
    (tmp_path / "plain").touch()
    with pytest.raises(StoreError, match=cause):
        async with open_store(tmp_path / name):
            pass


def test_a_write_that_does_not_fit_fails_clearly_and_the_store_recovers(path):
    program = """
        import resource
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        await store.save(checkpoint("a", {"x": b"1"}, 1))
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limits[1]))
        try:
            await store.save(checkpoint("a", {"x": b"2", "big": os.urandom(900_000)}, 2))
        except StoreError as error:
            print(error)
        print(await store.load("a"))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await store.save(checkpoint("a", {}, 3))
        print(numbers(await store.trace("a")))
    """
    error, *rest = start_user(path, program).communicate()[0].splitlines()
    assert "the disk is full" in error
    assert rest == ["{'x': b'1'}", "[1, 3]"]


async def test_deleted_sessions_give_their_space_back(path):
    async with open_store(path) as store:
        await store.save(checkpoint("a", {"x": random.Random(1).randbytes(2_000_000)}, 1))
        await store.save(checkpoint("a", {"y": b"private"}))
        await store.delete("a")
        await store.reclaim()
        assert path.stat().st_size < 500_000
    assert b"private" not in path.read_bytes()


@pytest.mark.parametrize("kept", [0, 2_000_000])
async def test_deleted_text_leaves_the_disk_while_the_store_is_open(path, monkeypatch, kept):
    def connect(*args, real=sqlite3.connect, **keys):
        db = real(*args, **keys)
        db.execute("PRAGMA secure_delete = OFF")  # The default, but not in Debian's build.
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    async with open_store(path) as store, open_store(path) as other:
        await other.put("b", values := {"x": random.Random(1).randbytes(kept)})
        await store.put("a", {"x": b"private" * 4000})
        await store.put("a", {"x": b"private"})
        await store.delete("a")
        await store.reclaim()
        log = await trio.Path(f"{path}-wal").read_bytes()
        assert len(log) < 20_000
        copy = await trio.run_process(["cat", path], capture_stdout=True)  # To keep our locks.
        assert b"private" not in log + copy.stdout
        await store.save(checkpoint("b", {"y": b"1"}))
        assert (await other.records("b"), await other.load("b")) == (values, {"y": b"1"})


async def test_a_long_checkpoint_is_compressed_and_damage_to_it_is_noticed(path):
    async with open_store(path) as store:
        await store.save(checkpoint("root", {}, *range(200_000)))
        assert numbers(await store.trace("root")) == list(range(200_000))
    assert path.stat().st_size < 1_000_000
    sql(path, "UPDATE blocks SET events = substr(events, 1, length(events) - 1)")
    await assert_refused_and_untouched(path, "trace is damaged")
