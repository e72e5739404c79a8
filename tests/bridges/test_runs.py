import asyncio
import threading

import pytest
import trio

import playcall
from playcall import aio, host, sync
from playcall.agents.contract import ApprovalRequest, Decision, Reply
from playcall.agents.spec import AgentSpec
from tests.bridges.books import DONE, ONE, book
from tests.bridges.test_aio import Team
from tests.support.processes import is_running, wait_for_pids

JUDGE = AgentSpec("scripted", replies=(DONE,))


def test_cancelling_a_run_ends_its_agent_and_the_run_can_be_resumed(tmp_path):
    script = "test -e pids || { echo $$ >> pids; sleep 600; }; echo worked"
    agent = AgentSpec("command", command=("sh", "-c", script))
    plan = host.prepare(ONE, players={"a": agent, "b": agent}, captain=JUDGE, cwd=tmp_path)

    async def main():
        async with aio.open_store(tmp_path / "db") as store:
            async with aio.open_run(plan, store=store) as run:
                task = asyncio.create_task(run.start("go"))
                (pid,) = await asyncio.to_thread(wait_for_pids, tmp_path / "pids")
                assert run.report.status == "running"
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
                assert not is_running(pid)
            async with aio.reopen_run(store, run.session_id) as run:
                assert (await run.resume()).status == "succeeded"

    asyncio.run(main())


def test_approvals_are_asked_on_the_callers_loop():
    class Asking:
        conversational = True

        async def run(self, turn):
            if turn.approve:
                decisions.append(await turn.approve(ApprovalRequest("1", "bash", "ls")))
            return Reply("ok", DONE)

    async def approve(call, request):
        await asyncio.sleep(0)
        return Decision("accept", threading.current_thread().name)

    async def main():
        plan = host.prepare(ONE, players={"a": JUDGE, "b": JUDGE}, captain=JUDGE)
        settings = host.Settings(approve=approve, make_agent=lambda _: Asking())
        async with aio.open_run(plan, settings) as run:
            await run.start("go")

    decisions = []
    asyncio.run(main())
    assert decisions == [Decision("accept", threading.current_thread().name)]


def test_a_store_may_be_written_for_asyncio():
    class Store(dict):
        async def save(self, checkpoint):
            await asyncio.sleep(0)
            self.update(checkpoint.entries)

        async def load(self, session_id):
            return {key: entry for key, entry in self.items() if entry is not None}

    async def main():
        kept = {"store": Store(), "identity": playcall.Identity.root("one")}
        async with aio.open_session(ONE, Team(), **kept) as session:
            await session.handle_boss_input("go")
            session.park()
        async with aio.open_session(ONE, Team(), **kept) as session:
            assert session.result.success

    asyncio.run(main())


def test_ports_that_take_only_notices_get_them_under_every_host():
    flaky = book("role: a, prompt: Work, restart: {attempts: 2, backoff: 0}")
    notices = []

    class Plain(sync.Ports):
        def call_player(self, role, prompt, *, resume):
            return playcall.PlayerResult("error", error="down")

        def emit_notice(self, message, data):
            notices.append(message.partition(" after")[0])

    class Async(playcall.Ports):
        async def call_player(self, role, prompt, *, resume):
            return Plain().call_player(role, prompt, resume=resume)

        async def emit_notice(self, message, data):
            Plain().emit_notice(message, data)

    async def main(library):
        async with library.open_session(flaky, Async()) as session:
            await session.handle_boss_input("go")

    trio.run(main, playcall)
    asyncio.run(main(aio))
    with sync.open_session(flaky, Plain()) as session:
        session.handle_boss_input("go")
    assert notices == ["Starting attempt 2"] * 3
