"""One run at a time may change a worktree."""

import contextlib

import pytest
import trio

import playcall
from playcall.testing import ScriptedPorts
from tests.git.support import ASKS, COMMIT, COMMITS_FIX, NONE
from tests.host.support import marked
from tests.runtime.kit import book


@contextlib.asynccontextmanager
async def at_work(repo, playbook, **more):
    working = trio.Event()

    async def works(call):
        working.set()
        await trio.sleep_forever()

    opening = repo.open(playbook, repo.ports(works), **more)
    async with opening as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.handle_boss_input, "it")
        await working.wait()
        yield
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(("first", "second"), [(COMMIT, COMMIT), (COMMIT, NONE), (NONE, COMMIT)])
@pytest.mark.parametrize("name", ["one", "two"])
async def test_a_second_run_is_refused_until_the_first_rests(repo, first, second, name):
    ports = repo.ports(COMMITS_FIX if second is COMMIT else ":")
    repo.sh("mkdir sub")
    more = {"identity": playcall.Identity(name, "book"), "cwd": repo.path / "sub"}
    async with repo.open(second, ports, **more) as session:
        async with at_work(repo, first, identity=playcall.Identity("one", "book")):
            with pytest.raises(playcall.WorktreeBusy) as refusal:
                await session.handle_boss_input("it")
        assert ("session one" in str(refusal.value)) == (first is COMMIT)
        assert ports.calls == []
        assert (await session.handle_boss_input("it")).success


async def test_a_refused_reply_leaves_its_question_pending(repo):
    async with repo.open(COMMIT, repo.ports(repo.does(":", ASKS))) as session:
        await session.handle_boss_input("it")
        async with at_work(repo, COMMIT):
            with pytest.raises(playcall.WorktreeBusy):
                await session.handle_boss_input("That one", question_id="work")
        assert session.describe().pending_questions


async def test_readers_share_a_worktree_and_writers_a_repository(repo):
    async with at_work(repo, NONE):
        assert (await repo.run(NONE))[0].success
    repo.sh("git worktree add -q ../linked")
    async with at_work(repo, COMMIT, cwd=repo.path / "../linked"):
        assert (await repo.run(COMMIT, COMMITS_FIX))[0].success


async def test_a_nested_playbook_is_no_second_run(repo):
    parent = book(
        """
        look: {role: coder, prompt: Look, changes: none, next: nested}
        nested: {call: book, next: end}
        """,
        id="parent",
        adjudicate="marker",
    )

    class Nesting(ScriptedPorts):
        async def call_playbook(self, request):
            identity = session.identity.child(request)
            result, _ = await repo.run(COMMIT, COMMITS_FIX, identity=identity)
            return playcall.Settled(playcall.PlaybookResult.of(identity, result))

    async with repo.open(parent, Nesting({"coder": [marked("done")]})) as session:
        assert (await session.handle_boss_input("it")).success
