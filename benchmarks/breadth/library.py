"""The cases of the Trio, asyncio and sync libraries, each written once for all three."""

import contextlib
import json
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import playcall
import playcall.sync
from benchmarks.breadth import works
from benchmarks.breadth.watch import Timed, Watch
from benchmarks.breadth.works import Work
from benchmarks.interfaces import Asyncio, Interface, Sync, Trio, result_of
from benchmarks.work import TASK, expect
from playcall import host
from playcall.agents.secrets.redaction import Redaction

Driver: TypeAlias = Callable[["Library", int, Path, Watch], Coroutine[Any, Any, None]]


class Library(contextlib.AsyncExitStack):
    """One of the three. What it opens stays open until the end of its ``async with`` block."""

    def __init__(self, api: Interface) -> None:
        super().__init__()
        self.api = api

    async def open(self, opener: str, *arguments: Any, **options: Any) -> Any:
        return await self.api.enter(self, opener, *arguments, **options)

    async def call(self, function: str, *arguments: Any, **options: Any) -> Any:
        return await result_of(getattr(self.api.host, function)(*arguments, **options))

    async def updates(self, store: Any, session_id: str) -> AsyncGenerator[host.Update, None]:
        updates = self.api.host.subscribe(store, session_id)
        if self.api.is_plain:
            with contextlib.closing(updates):
                for update in updates:
                    yield update
        else:
            async with contextlib.aclosing(updates):
                async for update in updates:
                    yield update

    def team(self, work: Work) -> "Team | SyncTeam":
        return (SyncTeam if self.api.is_plain else Team)(work.marked)


class SyncTeam(playcall.sync.Ports):
    """Answers at once, and hears the whole trace."""

    def __init__(self, reply: str) -> None:
        self._result = playcall.PlayerResult("ok", reply, "token")
        self.calls = 0

    def call_player(self, role: str, prompt: str, *, resume: str | None) -> playcall.PlayerResult:
        return self._result

    def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        self.calls += payload.get("type") == "player.call.finished"


class Team(playcall.Ports):
    def __init__(self, reply: str) -> None:
        self._plain = SyncTeam(reply)

    @property
    def calls(self) -> int:
        return self._plain.calls

    async def call_player(
        self, role: str, prompt: str, *, resume: str | None
    ) -> playcall.PlayerResult:
        return self._plain.call_player(role, prompt, resume=resume)

    async def emit_telemetry(self, topic: str, payload: dict[str, Any]) -> None:
        self._plain.emit_telemetry(topic, payload)


def through_each(driver: Driver) -> dict[str, Timed]:
    def on(interface: type[Interface]) -> Timed:
        def timed(size: int, folder: Path, watch: Watch) -> None:
            api = interface()
            api.run(partial(driver, Library(api), size, folder, watch))

        return timed

    return {"trio": on(Trio), "asyncio": on(Asyncio), "sync": on(Sync)}


def plan(folder: Path) -> host.Plan:
    return host.prepare(folder / "main.yaml", host.load_config(folder / "team.yaml"), cwd=folder)


def run(make: Callable[[int, Path], Work]) -> Driver:
    """Load a playbook and run it: with ports of our own or with the host's."""

    async def driver(library: Library, size: int, folder: Path, watch: Watch) -> None:
        (work := make(size, folder)).write(folder)
        with work.store(folder) as address, watch:
            async with library:
                store = await library.open("open_store", address) if work.durable else None
                if work.hosted:
                    settings = host.Settings(max_usd=work.max_usd)
                    run = await library.open("open_run", plan(folder), settings, store=store)
                    report = await result_of(run.start(work.task))
                    expect(f"the status ({report.error})", report.status, "succeeded")
                    result, calls = report.result, len(run.calls)
                else:
                    playbook, team = playcall.load(folder / "main.yaml"), library.team(work)
                    session = await library.open("open_session", playbook, team, store=store)
                    result, calls = (
                        await result_of(session.handle_boss_input(work.task)),
                        team.calls,
                    )
        work.check(folder, calls, result.output or "")

    return driver


async def snapshot(library: Library, size: int, folder: Path, watch: Watch) -> None:
    work = works.question(1, folder)
    work.write(folder)
    playbook, task = playcall.load(folder / "main.yaml"), works.text(size * works.KB)
    async with library:
        session = await library.open("open_session", playbook, library.team(work))
        await result_of(session.handle_boss_input(task))
        with watch:
            saved = json.loads(json.dumps(session.park()))
            session = await library.open(
                "open_session", playbook, library.team(work), snapshot=saved
            )
        result = await result_of(session.handle_boss_input("yes", question_id="ask"))
    expect("the task came back whole", result.output == task, True)


async def resume(library: Library, size: int, folder: Path, watch: Watch) -> None:
    (work := works.steps(size, folder, parks=True)).write(folder)
    async with library:
        store = await library.open("open_store", folder / "db")
        run = await library.open("open_run", plan(folder), store=store)
        session_id = (await result_of(run.start(TASK))).session_id
    with watch:
        async with library:
            store = await library.open("open_store", folder / "db")
            run = await library.open("reopen_run", store, session_id)
            report, calls = await result_of(run.reply("yes")), len(run.calls)
    work.check(folder, calls, report.result.output or "")


async def sessions(library: Library, size: int, folder: Path, watch: Watch) -> None:
    """All are open at once, and each waits for an answer until the last has asked."""
    (work := works.question(1, folder)).write(folder)
    playbook, team, outputs = playcall.load(folder / "main.yaml"), library.team(work), set()
    with watch:
        async with library:
            held = [await library.open("open_session", playbook, team) for _ in range(size)]
            for n, session in enumerate(held):
                await result_of(session.handle_boss_input(f"task {n}"))
            for session in held:
                outputs.add((await result_of(session.handle_boss_input("yes"))).output)
    expect("outputs and calls", (len(outputs - {None}), team.calls), (size, size))


def redact(size: int, folder: Path, watch: Watch) -> None:
    text = works.secrets(size, folder).reply
    with watch:
        clean = Redaction(["not-in-the-text"]).redact_text(text)
    expect("secrets left", clean.count(works.SECRET) + clean.count("/home/ada"), 0)
    expect("lines kept", clean.count("\n"), text.count("\n"))
