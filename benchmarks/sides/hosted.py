"""playcall's host layer: the same loop as a run, from Python and from the command."""

import contextlib
import json
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.interfaces import result_of
from benchmarks.sides.playcall import LOOP, SOURCE, Playcall
from benchmarks.work import PROMPTS, Agents, Job, expect
from playcall import cli, host
from playcall.agents.contract import Reply, Turn, Usage

_FREE = Usage(input=0, output=0, cost_usd=0)

# The command finds its agents by name, so there is one run at a time.
_running: list[Agents] = []


async def _play(role: str, turn: Turn) -> Reply:
    reply, token = await _running[-1].play(role, turn.prompt, turn.resume)
    return Reply("ok", reply, token, _FREE)


async def coder(turn: Turn) -> Reply:
    return await _play("coder", turn)


async def reviewer(turn: Turn) -> Reply:
    return await _play("reviewer", turn)


async def captain(turn: Turn) -> Reply:
    return Reply("ok", await _running[-1].judge(turn.prompt), usage=_FREE)


class Hosted(Playcall):
    def __init__(self, job: Job, folder: Path, interface: str) -> None:
        super().__init__(job, folder, interface)
        players = {it.__name__: self.api.function(it) for it in (coder, reviewer)}
        judge = self.api.function(captain)
        self._plan = host.prepare(LOOP, players=players, captain=judge, cwd=folder)

    async def run(self, agents: Agents) -> None:
        _running.append(agents)
        settings = host.Settings(max_visits=self.job.steps)
        async with contextlib.AsyncExitStack() as stack:
            run = await self.api.enter(stack, "open_run", self._plan, settings, store=self.store)
            report = await result_of(run.start(agents.task))
        expect(f"the status ({report.error})", report.status, "succeeded")


class Command(Playcall):
    """The command's entry point, with its progress lines. The row `start` has its start-up."""

    def __init__(self, job: Job, folder: Path) -> None:
        super().__init__(job, folder, "sync")  # The command starts Trio itself.

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        source = json.loads(SOURCE)
        for role in PROMPTS:
            source["states"][role]["max_visits"] = self.job.steps
        (self.folder / "loop.yaml").write_text(json.dumps(source))
        players = {role: f"function:{__name__}:{role}" for role in PROMPTS}
        config = {"players": players, "captain": f"function:{__name__}:captain"}
        (self.folder / "team.yaml").write_text(json.dumps(config))
        yield

    async def run(self, agents: Agents) -> None:
        _running.append(agents)
        words = ["run", "loop.yaml", agents.task, "--config", "team.yaml"]
        with (
            (log := self.folder / "output").open("w") as output,
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            code = cli.main([*words, "--store", str(self.database)])
        expect(f"the exit code ({log.read_text()[-500:]})", code, 0)

    async def check(self, steps: int) -> None:
        async with super().opened():
            await super().check(steps)
