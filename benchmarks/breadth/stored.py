"""What is done to a session that is stored, through the libraries and through the command."""

import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from benchmarks.breadth import commands, features, works
from benchmarks.breadth.commands import RUN, answer, playcall
from benchmarks.breadth.library import Library, plan
from benchmarks.breadth.watch import Watch
from benchmarks.breadth.works import Work
from benchmarks.interfaces import result_of
from benchmarks.work import TASK, expect

_GUIDANCE = "Keep the public names as they are."


@contextlib.asynccontextmanager
async def _timed(library: Library, work: Work, folder: Path, watch: Watch) -> AsyncIterator[Any]:
    """Run the work until it rests. Then time the block, which gets the store and the id."""
    work.write(folder)
    async with library:
        store = await library.open("open_store", folder / works.STORE)
        run = await library.open("open_run", plan(folder), store=store)
        await result_of(run.start(TASK))
    with watch:
        async with library:
            yield await library.open("open_store", folder / works.STORE), run.session_id


def _stored(work: Work, folder: Path, code: int) -> str:
    work.write(folder)
    return str(answer(folder, Watch(), *RUN, code=code)["sessionId"])


def _asks_first(states: int, folder: Path, output: str = "{{ task }}") -> Work:
    """A question, one step, and then a chain of states that the answer "yes" leaves out."""
    outcomes = {"yes": {"next": f"state-{states - 1}"}, "no": {"next": "state-0"}}
    chain = works.states(states, folder).playbooks[0]["states"]
    return Work([works.main({"ask": {"ask": "Go on?", "outcomes": outcomes}, **chain}, output)], 1)


async def reload(library: Library, size: int, folder: Path, watch: Watch) -> None:
    edited = _asks_first(size, folder, "edited")
    (folder / "edited").mkdir()
    edited.write(folder / "edited")
    async with _timed(library, _asks_first(size, folder), folder, watch) as (store, session):
        run = await library.open("reopen_run", store, session, playbook=folder / "edited/main.yaml")
        report = await result_of(run.reply("yes"))
    expect("the output", report.result.output, "edited")


def reload_command(size: int, folder: Path, watch: Watch) -> None:
    session = _stored(_asks_first(size, folder), folder, 3)
    _asks_first(size, folder, "edited").write(folder)
    report = answer(folder, watch, "reply", session, "yes", "--reload", "--config", "team.yaml")
    expect("the output", report["output"], "edited")


async def steer(library: Library, size: int, folder: Path, watch: Watch) -> None:
    async with _timed(library, _asks_first(1, folder), folder, watch) as (store, session):
        for _ in range(size):
            await library.call("steer", store, session, _GUIDANCE)
        await result_of((await library.open("reopen_run", store, session)).reply("yes"))
        sent = await library.call("list_guidance", store, session)
    expect("pieces heard", sum(it.delivered for it in sent), size)


def steer_command(size: int, folder: Path, watch: Watch) -> None:
    session = _stored(_asks_first(1, folder), folder, 3)
    for _ in range(size):
        playcall(folder, watch, "steer", session, _GUIDANCE)
    playcall(folder, watch, "reply", session, "yes", "--trace", "trace")
    expect("pieces heard", (folder / "trace").read_text().count('"guidance.delivered"'), size)


async def subscribe(library: Library, size: int, folder: Path, watch: Watch) -> None:
    work, calls = works.steps(size, folder, parks=True), 0
    async with (
        _timed(library, work, folder, watch) as (store, session),
        contextlib.aclosing(library.updates(store, session)) as updates,
    ):
        async for update in updates:
            calls += sum(event["type"] == "player.call.finished" for event in update.events)
            if update.caught_up:
                break
    work.check(folder, calls)


def watch_command(size: int, folder: Path, watch: Watch) -> None:
    session = _stored(works.steps(size, folder), folder, 0)
    expect("the output", TASK in playcall(folder, watch, "watch", session), True)


async def diffs(library: Library, size: int, folder: Path, watch: Watch) -> None:
    async with _timed(library, features.changes(size, folder), folder, watch) as (store, session):
        found = await library.call("step_diffs", store, session, patch=True)
    expect("new files", sum(diff.patch.count("new file") for _, diff in found), size)


def diffs_command(size: int, folder: Path, watch: Watch) -> None:
    session = _stored(features.changes(size, folder), folder, 0)
    expect("new files", playcall(folder, watch, "show", session, "--diff").count("new file"), size)


async def fork(library: Library, size: int, folder: Path, watch: Watch) -> None:
    async with _timed(library, works.steps(size, folder), folder, watch) as (store, session):
        made = await library.call("fork_session", store, session, at="loop")
        run = await library.open("reopen_run", store, made.session_id)
        report = await result_of(run.resume())
    expect("the output and the calls", (report.result.output, len(run.calls)), (TASK, 1))


def fork_command(size: int, folder: Path, watch: Watch) -> None:
    session = _stored(works.steps(size, folder), folder, 0)
    report = answer(folder, watch, "fork", session, "--at", "loop")
    expect("the output and the calls", (report["output"], report["spend"]["calls"]), (TASK, 1))


async def prune(library: Library, size: int, folder: Path, watch: Watch) -> None:
    async with library:
        store = await library.open("open_store", folder / works.STORE)
        works.question(1, folder).write(folder)
        shared = plan(folder)
        for _ in range(size):
            async with Library(library.api) as owner:
                await result_of((await owner.open("open_run", shared, store=store)).start(TASK))
        with watch:
            pruned = await library.call("prune_sessions", store, older_than=timedelta(0))
    expect("sessions deleted", len(pruned.deleted), size)


def prune_command(size: int, folder: Path, watch: Watch) -> None:
    commands.fill(size, folder)
    expect(
        "sessions deleted",
        len(answer(folder, watch, "prune", "--older-than", "0")["deleted"]),
        size,
    )


def html_command(size: int, folder: Path, watch: Watch) -> None:
    session = _stored(works.steps(size, folder), folder, 0)
    playcall(folder, watch, "show", session, "--html", "page.html")
    expect("the page has the task", TASK in (folder / "page.html").read_text(), True)
