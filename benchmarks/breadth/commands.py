"""The cases of the command. They call its entry point here, since `startup` times the imports."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from benchmarks.breadth import works
from benchmarks.breadth.watch import Timed, Watch
from benchmarks.breadth.works import Work
from benchmarks.work import TASK, expect
from playcall import cli, host

RUN = ("run", "main.yaml", TASK, "--config", "team.yaml")


def playcall(folder: Path, watch: Watch, *words: str, code: int = 0) -> str:
    """Run a command in the folder, with its store there too, and return its stdout."""
    out, err = folder / "stdout", folder / "stderr"
    with (
        out.open("w") as stdout,
        err.open("w") as stderr,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        watch,
    ):
        found = cli.main(words)
    expect(f"the exit code of {words[0]} ({err.read_text()[-500:]})", found, code)
    return out.read_text()


def answer(folder: Path, watch: Watch, *words: str, code: int = 0) -> Any:
    return json.loads(playcall(folder, watch, *words, "--json", code=code))


def run(make: Callable[[int, Path], Work]) -> Timed:
    def timed(size: int, folder: Path, watch: Watch) -> None:
        (work := make(size, folder)).write(folder)
        words = ["run", "main.yaml", work.task, "--config", "team.yaml", "--trace", "trace"]
        if work.max_usd:
            words += ["--max-usd", str(work.max_usd)]
        with work.store(folder) as address:
            report = answer(folder, watch, *words, "--store", address)
        work.check(folder, _calls_traced(folder), report["output"])

    return timed


def check(size: int, folder: Path, watch: Watch) -> None:
    works.states(size, folder).write(folder)
    playcall(folder, watch, "check", "main.yaml")
    drawing = playcall(folder, watch, "graph", "main.yaml")
    expect("the last state is drawn", f"state-{size - 1}" in drawing, True)


def resume(size: int, folder: Path, watch: Watch) -> None:
    work, session_id = parked(size, folder)
    report = answer(folder, watch, "reply", session_id, "yes", "--trace", "trace")
    work.check(folder, _calls_traced(folder), report["output"])


def show(size: int, folder: Path, watch: Watch) -> None:
    work, session_id = parked(size, folder)
    playcall(folder, watch, "show", session_id, "--trace", "shown")
    work.check(folder, _calls_traced(folder, "shown"))


def replay(size: int, folder: Path, watch: Watch) -> None:
    works.steps(size, folder).write(folder)
    answer(folder, Watch(), *RUN, "--trace", "trace")
    found = answer(folder, watch, "replay", "main.yaml", "trace")
    expect("the replay", found, {"matches": True, "steps": size})


def sessions(size: int, folder: Path, watch: Watch) -> None:
    fill(size, folder)
    listing = playcall(folder, watch, "sessions", "--limit", str(size))
    expect("sessions listed", listing.count("waiting"), size)


def fill(size: int, folder: Path) -> None:
    """Store so many sessions that wait for an answer."""
    works.question(1, folder).write(folder)
    plan = host.prepare(folder / "main.yaml", host.load_config(folder / "team.yaml"), cwd=folder)

    async def one(store: Any) -> None:
        async with host.open_run(plan, store=store) as run:
            await run.start(TASK)

    async def all_at_once() -> None:
        async with host.open_store(folder / works.STORE) as store:  # noqa: SIM117
            async with trio.open_nursery() as nursery:
                for _ in range(size):
                    nursery.start_soon(one, store)

    trio.run(all_at_once)


def parked(size: int, folder: Path) -> tuple[Work, str]:
    """Store a session that has taken so many steps, and waits for an answer."""
    (work := works.steps(size, folder, parks=True)).write(folder)
    return work, answer(folder, Watch(), *RUN, "--trace", "trace", code=3)["sessionId"]


def _calls_traced(folder: Path, name: str = "trace") -> int:
    with (folder / name).open() as lines:
        return sum(json.loads(line)["type"] == "player.call.finished" for line in lines)
