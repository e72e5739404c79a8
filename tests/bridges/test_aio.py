import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

import playcall
from playcall import aio
from playcall.testing import Recorder, check_trace
from tests.bridges.books import CALLER, DONE, OK, ONE, SLEEPER, book, our_threads
from tests.support.processes import is_running, wait_for_pids


class Team(Recorder):
    def __init__(self, work=None):
        super().__init__()
        self.work = work
        self.working = asyncio.Event()

    async def call_player(self, role, prompt, *, resume):
        self.working.set()
        if self.work:
            await self.work()
        return OK

    async def call_judge(self, prompt):
        return DONE

    async def call_playbook(self, request):
        async with aio.open_session(ONE, self) as child:
            run = await child.handle_boss_input(request.text)
            return playcall.Settled(playcall.PlaybookResult.of(child.identity, run))


def forever():
    return asyncio.Event().wait()


def test_ports_run_on_the_callers_loop_with_its_variables_in_any_thread():
    user, seen = ContextVar("user"), []

    async def work():
        seen.append((asyncio.get_running_loop(), user.get()))

    async def main():
        async with aio.open_session(CALLER, Team(work)) as session:
            user.set("ada")
            assert (await session.handle_boss_input("go")).success
        assert seen == [(asyncio.get_running_loop(), "ada")]

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, main()).result()


@pytest.mark.parametrize("playbook", [ONE, CALLER], ids=["flat", "nested"])
def test_cancelling_twice_awaits_the_port_and_leaves_the_session_usable(playbook):
    async def main():
        cleaning, release, cleaned = asyncio.Event(), asyncio.Event(), []

        async def work():
            try:
                await forever()
            finally:
                cleaning.set()
                cleaned.append(await release.wait())

        team = Team(work)
        async with aio.open_session(playbook, team) as session:
            task = asyncio.create_task(session.handle_boss_input("go"))
            await team.working.wait()
            with pytest.raises(playcall.SessionStateError, match="busy"):
                session.describe()
            task.cancel()
            await cleaning.wait()
            task.cancel()
            await asyncio.sleep(0)
            release.set()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert cleaned == [True]
            check_trace(team.trace)
            team.work = None
            assert (await session.apply("resume:work", "key")).run.success

    asyncio.run(main())


def test_a_timeout_ends_a_scripts_processes(tmp_path):
    async def main():
        async def expire(limit):
            pids.extend(await asyncio.to_thread(wait_for_pids, tmp_path / "pids"))
            limit.reschedule(0)

        async def run(session):
            async with asyncio.timeout(None) as limit, asyncio.TaskGroup() as tasks:
                tasks.create_task(expire(limit))
                await session.handle_boss_input("go")

        pids = []
        async with aio.open_session(SLEEPER, Team(), cwd=tmp_path) as session:
            with pytest.raises(TimeoutError):
                await run(session)
            assert not is_running(pids[0])

    asyncio.run(main())


def test_an_abort_works_from_another_thread_and_a_trio_one_is_refused():
    async def main():
        abort = aio.Abort()

        async def work():
            threading.Thread(target=abort.abort, args=["enough"]).start()
            await forever()

        async with aio.open_session(ONE, Team(work)) as session:
            with pytest.raises(TypeError, match=r"aio\.Abort"):
                await session.handle_boss_input("go", abort=playcall.Abort())
            result = await session.handle_boss_input("go", abort=abort)
        assert (result.outcome, result.error.message) == ("aborted", "enough")

    asyncio.run(main())


def test_a_ports_error_wins_over_the_cancellation_as_itself():
    async def main():
        async def work():
            caller.cancel()
            try:
                await forever()
            finally:
                raise LookupError("broken")

        async with aio.open_session(ONE, Team(work)) as session:
            caller = asyncio.create_task(session.handle_boss_input("go"))
            with pytest.raises(LookupError, match="broken"):
                await caller

    asyncio.run(main())


def test_a_port_can_pause_its_timeout():
    async def outlasts(timeout):
        async def work():
            with aio.timeout_paused():
                await asyncio.sleep(1.5 * timeout)

        playbook = book(f"role: a, prompt: x, timeout: {timeout}")
        async with aio.open_session(playbook, Team(work)) as session:
            return (await session.handle_boss_input("go")).success

    # A busy machine can use up a short timeout before the pause begins.
    assert any(asyncio.run(outlasts(timeout)) for timeout in (0.2, 2, 20))


def test_a_thousand_sessions_share_one_thread():
    async def main():
        together = asyncio.Barrier(1000)

        async def work():
            if await together.wait() == 0:
                assert len(our_threads()) == 1

        async def one():
            async with aio.open_session(ONE, Team(work)) as session:
                return (await session.handle_boss_input("go")).success

        assert all(await asyncio.gather(*[one() for _ in range(1000)]))

    asyncio.run(main())


def begin_at_once(loop, coroutine, *, context):
    """``asyncio.eager_task_factory`` for a Python that has none, and for ports that never wait."""
    with pytest.raises(StopIteration):
        context.run(coroutine.send, None)
    (done := loop.create_future()).set_result(None)
    return done


def test_an_eager_task_factory_runs_each_port_once():
    calls = []

    async def work():
        calls.append(playcall.current_call().call_id)

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(getattr(asyncio, "eager_task_factory", begin_at_once))
        try:
            async with aio.open_session(ONE, team := Team(work)) as session:
                assert (await session.handle_boss_input("go")).success
        finally:
            loop.set_task_factory(None)
        check_trace(team.trace)

    asyncio.run(main())
    assert calls == ["player-1"]


def test_an_abort_reaches_a_port_whose_task_was_cancelled_before_it_began():
    abort, endings = aio.Abort(), []

    class Slow(aio.Ports):
        async def call_player(self, role, prompt, *, resume):
            try:
                await asyncio.sleep(10)
            except asyncio.CancelledError:
                endings.append("cancelled")
                raise

    def as_at_shutdown(loop, coroutine, **options):
        loop.set_task_factory(None)
        abort.abort()
        session.export_snapshot()  # The engine answers this after it has taken the abort.
        (task := asyncio.Task(coroutine, **options)).cancel()
        return task

    async def main():
        nonlocal session
        async with aio.open_session(ONE, Slow()) as session:
            asyncio.get_running_loop().set_task_factory(as_at_shutdown)
            assert (await session.handle_boss_input("go", abort=abort)).outcome == "aborted"

    session = None
    asyncio.run(main())
    assert endings == ["cancelled"]


@pytest.mark.parametrize("hears", [True, False])
def test_the_error_of_a_task_factory_is_raised_and_loses_no_event(hears):
    class Deaf(aio.Ports):
        call_player = call_judge = staticmethod(lambda *_, **__: forever())

    async def main():
        loop, team = asyncio.get_running_loop(), Team() if hears else Deaf()
        async with aio.open_session(ONE, team) as session:
            # A factory that was written before tasks took a context.
            loop.set_task_factory(lambda loop, coroutine: asyncio.Task(coroutine, loop=loop))
            with pytest.raises(TypeError, match="unexpected keyword argument"):
                await session.handle_boss_input("go")
        if hears:
            check_trace(team.trace)
            assert team.trace[-1]["type"] == "session.disposed"

    asyncio.run(main())
