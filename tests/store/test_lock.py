import os
import signal

import pytest

import playcall
from playcall.snapshot.opening import open_store
from playcall.snapshot.store import SessionLocked
from tests.runtime.kit import ONE, team
from tests.store.sessions import checkpoint, only_sqlite, start_user

TRY = """
    try:
        async with store.lock("a"):
            print("mine")
            sys.stdin.read()
    except SessionLocked:
        print("refused")
"""


def another_process_gets(address):
    return start_user(address, TRY).communicate()[0].strip()


@only_sqlite
async def test_a_second_owner_in_this_process_is_refused_under_any_name(store, tmp_path):
    (tmp_path / "alias.db").symlink_to(store.path)
    async with store.lock("a"):
        async with open_store(tmp_path / "alias.db") as again, again.lock("b"):
            with pytest.raises(SessionLocked, match="session a is already open in this process"):
                async with again.lock("a"):
                    pass
            assert again.owner("a") == os.getpid()
        assert another_process_gets(store.address) == "refused"
    assert store.owner("a") is None
    assert another_process_gets(store.address) == "mine"


def test_of_several_at_once_exactly_one_wins(address):
    users = [start_user(address, TRY) for _ in range(3)]
    answers = sorted(user.stdout.readline() for user in users)
    for user in users:
        user.communicate()
    assert answers == ["mine\n", "refused\n", "refused\n"]


async def test_the_lock_dies_with_its_owner_though_a_child_lives_on(store):
    program = """
        import time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        async with store.lock("a"):
            if pid := os.fork():
                print(pid)
            time.sleep(300)
    """
    await store.save(checkpoint("a"))
    with start_user(store.address, program) as user:
        forked = int(user.stdout.readline())
        try:
            assert f"process {user.pid}" in (await store.find("a")).owner
            with pytest.raises(SessionLocked, match=f"in use by .*process.* {user.pid}"):
                async with store.lock("a"):
                    pass
            user.kill()
            user.wait()
            async with store.lock("a"):
                pass
            assert (await store.find("a")).owner is None
        finally:
            user.kill()
            os.kill(forked, signal.SIGKILL)


@only_sqlite
async def test_locks_leave_one_empty_file(store):
    for number in range(50):
        async with store.lock(f"../{number}"):
            pass
    suffixes = {file.name.removeprefix("sessions.db") for file in store.path.parent.iterdir()}
    assert suffixes == {"", "-wal", "-shm", "-lock"}


async def test_a_session_takes_the_lock_that_its_host_forgot(store):
    def session():
        return playcall.open_session(
            ONE, team(), store=store, identity=playcall.Identity("a", "book")
        )

    async with session() as first:
        assert another_process_gets(store.address) == "refused"
        with pytest.raises(SessionLocked):
            async with session():
                pass
        assert store.holds("a")
        first.park()
        async with session() as second:
            assert (await second.handle_boss_input("it")).success
    assert not store.holds("a")
    async with store.lock("a"), session() as third:
        assert third.result.success


@only_sqlite
@pytest.mark.parametrize("ask", ["find", "family", "sessions", "running"])
async def test_an_owner_that_ends_during_a_look_is_not_taken_for_dead(store, monkeypatch, ask):
    program = """
        async with store.lock("a"):
            await store.put("a", {}, summary=("/", {"status": "running"}))
            print("running")
            sys.stdin.read()
            await store.put("a", {}, summary=("/", {"status": "waiting"}))
    """

    def after_it_has_ended(session_id, owner=store.owner):
        user.stdin.close()
        user.wait()
        return owner(session_id)

    await store.save(checkpoint("a"))
    with start_user(store.address, program) as user:
        assert user.stdout.readline() == "running\n"
        monkeypatch.setattr(store, "owner", after_it_has_ended)
        if ask == "running":
            assert await store.sessions(status=["running"]) == []
            return
        found = await (store.sessions() if ask == "sessions" else getattr(store, ask)("a"))
    [stored] = [found] if ask == "find" else found
    assert (stored.summary, stored.owner) == ({"status": "waiting"}, None)
