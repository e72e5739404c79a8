"""Hold a crowd of sessions in mid-call, and then abort them all at once."""

import random
import time
from pathlib import Path

import psutil
import trio

import playcall
from benchmarks.stress.counters import Counts, count_leaks
from benchmarks.stress.team import Team, build

PLAYBOOK = build(
    {
        "first": {"role": "first", "prompt": "1", "next": "second"},
        "second": {"role": "second", "prompt": "1", "next": "done"},
    }
)
_RESUMED = 0.05


class Stalled(Team):
    """Its second player never answers, until the session is resumed."""

    stalled = True

    async def call_player(
        self, role: str, prompt: str, *, resume: str | None
    ) -> playcall.PlayerResult:
        if role == "second" and self.stalled:
            self.counts.held += 1
            await trio.sleep_forever()
        return await super().call_player(role, prompt, resume=resume)


def crowd(size: int, seed: int, folder: Path) -> Counts:
    counts = Counts()
    trio.run(_crowd, size, random.Random(seed), counts)
    counts.leaked = count_leaks(folder)
    return counts


async def _crowd(size: int, chance: random.Random, counts: Counts) -> None:
    abort = playcall.Abort()

    async def one(resumed: bool) -> None:
        team = Stalled(counts)
        async with playcall.open_session(PLAYBOOK, team) as session:
            result = await session.handle_boss_input("go", abort=abort)
            counts.faults["aborts"] += 1
            counts.check(result.outcome == "aborted", f"an aborted session is {result.outcome}")
            if resumed:
                team.stalled = False
                await session.apply(session.describe().actions[0].id, "resume")
        team.pairs.close()
        team.effects.close(PLAYBOOK.roles if resumed else ["first"], 1)

    async with trio.open_nursery() as nursery:
        for n in range(size):
            nursery.start_soon(one, n == 0 or chance.random() < _RESUMED)
        while counts.held + counts.faults["aborts"] < size:  # noqa: ASYNC110
            await trio.sleep(0.05)
        counts.figures["resident MiB"] = psutil.Process().memory_info().rss / 2**20
        started = time.perf_counter()
        abort.abort(RuntimeError("enough"))
    counts.figures["seconds from the abort to the end"] = time.perf_counter() - started
