"""Cases in which two parties share a store: workers, approvals and the web view."""

import contextlib
import itertools
import json
import subprocess
from pathlib import Path

import httpx
import trio

from benchmarks.breadth import commands, works
from benchmarks.breadth.commands import RUN, playcall
from benchmarks.breadth.library import Library, plan
from benchmarks.breadth.watch import Watch
from benchmarks.documents import MARKER
from benchmarks.interfaces import result_of
from benchmarks.runner import PLAYCALL
from benchmarks.work import TASK, expect
from playcall import host, web
from playcall.agents.contract import ApprovalRequest, Decision, Turn


async def workers(library: Library, size: int, folder: Path, watch: Watch) -> None:
    works.states(2, folder).write(folder)
    shared, drain, reports = plan(folder), library.api.sessions.Abort(), []

    def note(report: host.Report) -> None:
        reports.append(report)
        if len(reports) == size:
            drain.abort()

    with watch:
        async with library:
            store = await library.open("open_store", folder / works.STORE)
            for n in range(size):
                await library.call("submit", store, shared, TASK, key=f"run-{n}")
            await library.call("run_worker", store, drain=drain, on_report=note)
    expect("runs", [(it.status, it.spend.calls) for it in reports], [("succeeded", 2)] * size)


def workers_command(size: int, folder: Path, watch: Watch) -> None:
    """Only a signal ends a worker, so it is a process of its own, and its start-up is timed."""
    works.states(2, folder).write(folder)
    for n in range(size):
        playcall(folder, watch, "submit", *RUN[1:], "--key", f"run-{n}")
    with watch:
        lines = first_lines(folder, size, "worker", "--json")
    expect("runs", [json.loads(line)["status"] for line in lines], ["succeeded"] * size)


def first_lines(folder: Path, count: int, *words: str) -> list[str]:
    """Run a command that never ends by itself, until it has printed so many lines."""
    with subprocess.Popen(
        [PLAYCALL, *words], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            return list(itertools.islice(process.stdout or (), count))
        finally:
            process.terminate()


async def approvals(library: Library, size: int, folder: Path, watch: Watch) -> None:
    """Each step's agent asks once, and a subscriber answers."""
    works.steps(size, folder).write(folder)
    decisions, answered = [], set()

    async def agent(turn: Turn) -> str:
        request = ApprovalRequest("request", "bash", "pytest -q")
        decisions.append((await result_of(turn.approve(request))).decision)
        return f"Done.\n{MARKER}"

    async def work() -> None:
        async with Library(library.api) as owner:
            run = await owner.open("reopen_run", store, session, settings, functions=made.functions)
            await result_of(run.resume())

    async def approve() -> None:
        async with contextlib.aclosing(library.updates(store, session)) as updates:
            async for update in updates:
                for request in {it.id for it in update.approvals} - answered:
                    answered.add(request)
                    await library.call(
                        "answer_approval", store, session, request, Decision("accept", "Fine.")
                    )
                if update.listing.status not in ("queued", "running"):
                    break

    made = host.prepare(
        folder / "main.yaml", players={"coder": library.api.function(agent)}, cwd=folder
    )
    settings = host.Settings(store_approvals=True)
    async with library:
        store = await library.open("open_store", folder / works.STORE)
        session = await library.call("submit", store, made, TASK)
        with watch:
            await library.api.together([work, approve])
    expect("decisions", decisions, ["accept"] * size)


def pages(size: int, folder: Path, watch: Watch) -> None:
    """The list, the session's page, and all that the API says of it. The client is timed too."""
    _, session = commands.parked(size, folder)
    api = f"/api/sessions/{session}"
    paths = "/", f"/sessions/{session}", api, f"{api}/trace", f"{api}/steps"

    async def read() -> list[httpx.Response]:
        async with host.open_store(folder / works.STORE) as store, trio.open_nursery() as nursery:
            url = httpx.URL(await nursery.start(web.serve, store))
            async with httpx.AsyncClient(trust_env=False, timeout=None) as client:
                with watch:
                    found = [await client.get(url.copy_with(path=path)) for path in paths]
            nursery.cancel_scope.cancel()
        return found

    responses = trio.run(read)
    expect("statuses", {it.status_code for it in responses}, {200})
    expect("the question is on the page", "Go on?" in responses[1].text, True)
    expect("steps listed, with the question", len(responses[-1].json()["steps"]), size + 1)
