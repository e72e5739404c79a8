"""Queued runs, and workers in this process."""

import contextlib
import shutil
import socket

import pytest
import trio

from playcall import Abort
from playcall.agents.spec import AgentSpec
from playcall.host import (
    Refused,
    explain,
    list_sessions,
    prepare,
    reopen_run,
    run_worker,
    submit,
)
from tests.host.support import ONE_STEP, Actor, Team, assert_whole, marked, write

TWO_STEPS = """
    roles: [coder]
    adjudicate: marker
    start: one
    states:
      one: {role: coder, prompt: one, next: two, idempotent: %s}
      two: {run: "echo two >> log", next: done}
      done: {final: success}
"""


@contextlib.asynccontextmanager
async def working(store, settings=None, **keys):
    """Yield the reports of a worker, which drains at the end of the block."""
    send, reports = trio.open_memory_channel(1000)
    drain = Abort()
    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            keys |= {"drain": drain, "on_report": send.send}
            nursery.start_soon(lambda: run_worker(store, settings, **keys))
            yield reports
            drain.abort()


def held(began, release):
    async def work(turn):
        began.set()
        await release.wait()
        return marked("done")

    return work


async def test_a_key_queues_one_run_however_often_it_is_submitted(tmp_path, store):
    team = Team(coder=Actor())
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    ids = []

    async def once():
        ids.append(await submit(store, plan, "it", key="order 7"))

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(once)
    assert [(it.session_id, it.status) for it in await list_sessions(store)] == [(ids[0], "queued")]
    assert (await explain(store, ids[0])).report.status == "queued"
    with pytest.raises(Refused, match="another task"):
        await submit(store, plan, "that", key="order 7")
    with pytest.raises(Refused, match="needs a task"):
        await submit(store, plan, " ", key="order 8")

    async with working(store, team.settings(), check_agents=False) as reports:
        assert (await reports.receive()).status == "succeeded"
        await once()
    assert set(ids) == {ids[0]}
    assert team["coder"].prompts[0].startswith("Do it")
    assert len(team["coder"].turns) == 1
    assert await store.due(5) == []
    assert_whole(await store.trace(ids[0]))


async def test_workers_share_a_queue_within_their_concurrency(tmp_path, store):
    running, most = set(), 0

    async def work(turn):
        nonlocal most
        running.add(turn.prompt)
        most = max(most, len(running))
        await trio.sleep(0.1)
        running.remove(turn.prompt)
        return marked("done")

    team = Team(coder=Actor(work))
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    for number in range(12):
        await submit(store, plan, str(number))
    keys = {"concurrency": 2, "check_agents": False}
    async with working(store, team.settings(), **keys), working(store, team.settings(), **keys):
        while len(await list_sessions(store, status="succeeded")) < 12:  # noqa: ASYNC110
            await trio.sleep(0.05)
    assert len(team["coder"].turns) == 12
    assert 2 <= most <= 4


async def test_a_drain_finishes_the_step_and_leaves_the_rest_queued(tmp_path, store):
    began, release = trio.Event(), trio.Event()
    team = Team(coder=Actor(held(began, release)))
    session_id = await submit(store, team.plan(write(tmp_path, job=TWO_STEPS % False), tmp_path))
    async with trio.open_nursery() as nursery:
        drain = Abort()
        nursery.start_soon(
            lambda: run_worker(store, team.settings(), drain=drain, check_agents=False)
        )
        await began.wait()
        drain.abort()
        await trio.sleep(0.1)
        release.set()
    assert not (tmp_path / "log").exists()
    assert [it.session_id for it in await list_sessions(store, status="queued")] == [session_id]

    async with working(store, team.settings(), check_agents=False) as reports:
        assert (await reports.receive()).status == "succeeded"
    assert len(team["coder"].turns) == 1
    assert (tmp_path / "log").read_text() == "two\n"


@pytest.mark.parametrize(("idempotent", "status"), [(True, "queued"), (False, "interrupted")])
async def test_a_step_cut_short_runs_again_only_if_idempotent(tmp_path, store, idempotent, status):
    began = trio.Event()
    team = Team(coder=Actor(held(began, trio.Event())))
    await submit(store, team.plan(write(tmp_path, job=TWO_STEPS % idempotent), tmp_path))
    async with working(store, team.settings(), grace=0, check_agents=False):
        await began.wait()
    assert [it.status for it in await list_sessions(store)] == [status]
    assert len(await store.due(5)) == idempotent


async def test_a_run_goes_only_where_its_directory_is(tmp_path, store, caplog):
    gone = tmp_path / "gone"
    gone.mkdir()
    players = {"coder": AgentSpec("scripted", replies=(marked("done"),))}
    files, words = write(tmp_path, files=TWO_STEPS % False), write(tmp_path, words=ONE_STEP)
    needy = await submit(store, prepare(files, players=players, cwd=gone))
    free = await submit(store, prepare(words, players=players, cwd=gone), "it")
    gone.rmdir()
    async with working(store, concurrency=1) as reports:
        assert (await reports.receive()).session_id == free
        assert f"{needy} is left for now: there is no directory" in caplog.text
        gone.mkdir()
        assert (await reports.receive()).status == "succeeded"


@pytest.mark.parametrize("shared_disk", [True, False])
async def test_another_machine_goes_on_only_with_the_same_files(
    tmp_path, store, monkeypatch, caplog, shared_disk
):
    began, work = trio.Event(), tmp_path / "work"
    work.mkdir()
    team = Team(coder=Actor(held(began, trio.Event()), marked("done")))
    session_id = await submit(store, team.plan(write(tmp_path, job=TWO_STEPS % True), work))
    async with working(store, team.settings(), grace=0, check_agents=False):
        await began.wait()
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    if not shared_disk:
        shutil.rmtree(work)
        work.mkdir()
    async with working(store, team.settings(), check_agents=False) as reports:
        if shared_disk:
            assert (await reports.receive()).status == "succeeded"
        while not shared_disk and "its files are in" not in caplog.text:  # noqa: ASYNC110
            await trio.sleep(0.02)
    status = (await explain(store, session_id)).report.status
    assert status == ("succeeded" if shared_disk else "queued")


async def test_a_worker_ends_the_trace_of_a_run_that_died_as_it_finished(tmp_path, store):
    team = Team(coder=Actor())
    session_id = await submit(store, team.plan(write(tmp_path, job=ONE_STEP), tmp_path), "it")

    class Dying:
        """A store that takes no write after that of the last transition."""

        def __getattr__(self, name):
            return getattr(store, name)

        async def put(self, *arguments, **keys):
            if (await store.find(session_id)).status != "succeeded":
                await store.put(*arguments, **keys)

        async def save(self, checkpoint):
            await self.put(session_id, {}, checkpoint=checkpoint)

    async with reopen_run(Dying(), session_id, team.settings(), check_agents=False) as run:
        await run.resume()
    assert (await store.last_event(session_id))["type"] != "session.disposed"
    async with working(store, team.settings(), check_agents=False) as reports:
        assert (await reports.receive()).status == "succeeded"
    assert (await store.last_event(session_id))["type"] == "session.disposed"
    assert_whole(await store.trace(session_id))
