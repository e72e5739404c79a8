import os
import signal

import pytest

import playcall
from playcall.snapshot.sqlite import SessionLocked, open_store
from tests.runtime.kit import ONE, team
from tests.store.sessions import start_user

TRY = """
    try:
        async with store.lock("a"):
            print("mine")
            sys.stdin.read()
    except SessionLocked:
        print("refused")
"""


def another_process_gets(path):
    return start_user(path, TRY).communicate()[0].strip()


async def test_a_second_owner_in_this_process_is_refused_under_any_name(store, tmp_path):
    (tmp_path / "alias.db").symlink_to(store.path)
    async with store.lock("a"):
        async with open_store(tmp_path / "alias.db") as again, again.lock("b"):
            with pytest.raises(SessionLocked, match="session a is already open in this process"):
                async with again.lock("a"):
                    pass
            assert again.owner("a") == os.getpid()
        assert another_process_gets(store.path) == "refused"
    assert store.owner("a") is None
    assert another_process_gets(store.path) == "mine"


def test_of_several_at_once_exactly_one_wins(path):
    users = [start_user(path, TRY) for _ in range(3)]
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
    with start_user(store.path, program) as user:
        forked = int(user.stdout.readline())
        try:
            assert store.owner("a") == user.pid
            with pytest.raises(SessionLocked, match=f"in use by another process .pid {user.pid}"):
                async with store.lock("a"):
                    pass
            user.kill()
            user.wait()
            assert store.owner("a") is None
            async with store.lock("a"):
                pass
        finally:
            user.kill()
            os.kill(forked, signal.SIGKILL)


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
        assert another_process_gets(store.path) == "refused"
        with pytest.raises(SessionLocked):
            async with session():
                pass
        assert store.owner("a") == os.getpid()
        first.park()
        async with session() as second:
            assert (await second.handle_boss_input("it")).success
    assert store.owner("a") is None
    async with store.lock("a"), session() as third:
        assert third.result.success
