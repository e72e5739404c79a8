"""What stops a worker under asyncio and in plain code, and what does not."""

import asyncio
import multiprocessing
import signal
import subprocess
import sys

import pytest
import trio

import playcall
from playcall import aio, host, sync
from tests.host.support import marked
from tests.support.processes import wait_for_pids

STEP = playcall.loads("""
schema: 1
id: step
start: work
states:
  work: {function: work, idempotent: true, next: done}
  done: {final: success}
""")
STEPS = playcall.loads("""
schema: 1
id: steps
roles: [coder]
adjudicate: marker
start: work
states:
  work: {function: work, idempotent: true, next: code}
  code: {role: coder, prompt: Go on., idempotent: true, next: again}
  again: {function: work, idempotent: true, next: done}
  done: {final: success}
""")
PLAIN_WORKER = """
import os, pathlib, signal, sys
from playcall import sync
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
def work(context):
    pathlib.Path("pids").write_text(f"{os.getpid()}\\n")
    sync.sleep(600)
try:
    with sync.open_store("s.db") as store:
        sync.run_worker(store, functions={"work": work})
except KeyboardInterrupt:
    sys.exit(8)
"""


def submit(folder, count=1):
    plan = host.prepare(STEP, functions={"work": print}, cwd=folder)
    with sync.open_store(folder / "s.db") as store:
        return [sync.submit(store, plan) for _ in range(count)]


def statuses(folder):
    with sync.open_store(folder / "s.db") as store:
        return sorted(it.status for it in sync.list_sessions(store))


async def awaits_a_cancelled_task(*_):
    (task := asyncio.create_task(asyncio.sleep(600))).cancel()
    await task


@pytest.mark.parametrize(
    ("careless", "first"), [("work", "failed"), ("status", "failed"), ("on_report", "succeeded")]
)
def test_a_worker_outlives_code_that_awaits_a_cancelled_task(tmp_path, careless, first):
    mistakes, drain = [careless], aio.Abort()

    async def act(name):
        if name in mistakes:
            mistakes.clear()
            await awaits_a_cancelled_task()

    class Watcher(host.Observer):
        async def status(self, message, data):
            if "Calling" in message:
                await act("status")

    async def on_report(report):
        if report.session_id == last:
            drain.abort()
        await act("on_report")

    async def main():
        given = {"functions": {"work": lambda context: act("work")}, "on_report": on_report}
        async with aio.open_store(tmp_path / "s.db") as store:
            settings = host.Settings(observer=Watcher())
            await aio.run_worker(store, settings, concurrency=1, drain=drain, **given)

    _, last = submit(tmp_path, 2)
    asyncio.run(main())
    assert statuses(tmp_path) == [first, "succeeded"]


@pytest.mark.parametrize(
    "slow", ["work", "Calling", "→ done", "⤷ Coder", "call_started", "item", "call_finished"]
)
def test_the_end_of_the_loop_leaves_a_workers_runs_for_the_next(tmp_path, slow):
    async def pass_by(place):
        if place.startswith(slow):
            await all_begun.wait()
            await asyncio.sleep(600)

    class Watcher(host.Observer):
        async def status(self, message, data):
            await pass_by(message)

        async def call_started(self, call):
            await pass_by("call_started")

        async def item(self, call, item):
            await pass_by("item")

        async def call_finished(self, call, reply, spend):
            await pass_by("call_finished")

    async def serve():
        async with aio.open_store(tmp_path / "s.db") as store:
            await aio.run_worker(store, host.Settings(observer=Watcher()), functions=functions)

    async def main():
        tasks.append(asyncio.create_task(serve()))
        await all_begun.wait()

    functions = {"work": lambda context: pass_by("work"), "coder": lambda turn: marked("done")}
    plan = host.prepare(
        STEPS, players={"coder": functions["coder"]}, functions=functions, cwd=tmp_path
    )
    with sync.open_store(tmp_path / "s.db") as store:
        all_begun = asyncio.Barrier(len([sync.submit(store, plan) for _ in range(8)]) + 1)
    tasks = []
    asyncio.run(main())
    assert statuses(tmp_path) == ["queued"] * 8


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 8), (signal.SIGTERM, 7)])
def test_what_a_signal_raises_stops_a_plain_worker_and_fails_no_step(tmp_path, sent, code):
    submit(tmp_path)
    with subprocess.Popen([sys.executable, "-c", PLAIN_WORKER], cwd=tmp_path) as worker:
        try:
            wait_for_pids(tmp_path / "pids")
            worker.send_signal(sent)
            assert worker.wait(20) == code
        finally:
            worker.kill()
    assert statuses(tmp_path) == ["queued"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")
def test_a_process_that_a_step_forks_still_exits_on_sigterm(exits_on_sigterm, tmp_path):
    def work(context):
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=signal.raise_signal, args=[signal.SIGTERM])
        child.start()
        child.join()
        codes.append(child.exitcode)
        drain.abort("done")

    codes, drain = [], sync.Abort()
    submit(tmp_path)
    with sync.open_store(tmp_path / "s.db") as store:
        sync.run_worker(store, functions={"work": work}, drain=drain)
    assert codes == [7]


@pytest.mark.parametrize("api", [host, aio])
def test_a_handler_that_exits_inside_an_async_function_stops_its_worker(
    exits_on_sigterm, tmp_path, api
):
    async def work(context):
        signal.raise_signal(signal.SIGTERM)

    async def main():
        async with api.open_store(tmp_path / "s.db") as store:
            with pytest.raises(SystemExit, match="7"):
                await api.run_worker(store, concurrency=1, functions={"work": work})

    submit(tmp_path, 2)
    asyncio.run(main()) if api is aio else trio.run(main)
    assert statuses(tmp_path) == ["aborted", "queued"]
