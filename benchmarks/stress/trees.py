"""Abort scripts whose processes fork, detach and ignore SIGTERM."""

import contextlib
import random
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import trio

import playcall
from benchmarks.stress.counters import Counts, count_leaks
from benchmarks.stress.team import Team, build
from playcall.supervision.script import run_script

# A child, an orphan, a child and an orphan in sessions of their own, and a loop that goes on
# forking during the teardown. Each ends by itself in the end, should the benchmark be killed.
TREE = """
[ -e again ] && exit
trap '' TERM
detach=$(command -v setsid)
sleep 120 &
(sleep 120 &)
$detach sleep 120 &
($detach sleep 120 &)
echo >grown
for n in 1 2 3 4 5 6 7 8 9 10 11 12; do $detach sleep 120 & sleep 0.25; done
wait
"""
PLAYBOOK = build(
    {
        "before": {"role": "before", "prompt": "1", "next": "tree"},
        "tree": {"run": TREE, "next": "after"},
        "after": {"role": "after", "prompt": "1", "next": "done"},
    }
)
AT_ONCE = 200

_LATEST_ABORT = 1.0
_SPAWN_EVERY = 0.005


def trees(size: int, seed: int, folder: Path, *, starved: bool = False) -> Counts:
    counts, chance = Counts(held=min(size, AT_ONCE)), random.Random(seed)
    trio.run(run_script, playcall.ScriptRequest("warm-up", "true", str(folder), {}))
    descriptors = psutil.Process().num_fds()  # By now with the pipe to the watchdog.
    for first in range(0, size, AT_ONCE):
        trio.run(_wave, min(AT_ONCE, size - first), chance, folder / str(first), counts, starved)
    grown = counts.figures["trees that had forked"] = len(list(folder.glob("[0-9]*/*/grown")))
    counts.check(grown, "no tree had forked before its abort")
    counts.check(not starved or counts.faults["refused spawns"], "the limit was never reached")
    counts.check(psutil.Process().num_fds() <= descriptors, "growth in descriptors")
    return counts


async def _wave(
    size: int, chance: random.Random, folder: Path, counts: Counts, starved: bool
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        sessions = {}
        for n in range(size):
            (cwd := folder / str(n)).mkdir(parents=True)
            team = Team(counts)
            stack.callback(team.pairs.close)
            stack.callback(team.effects.close, PLAYBOOK.roles, 1)
            opening = playcall.open_session(PLAYBOOK, team, cwd=cwd)
            sessions[cwd] = await stack.enter_async_context(opening)

        # A running script holds two descriptors, so this is room for about half of them.
        with _spare_descriptors(size + 4) if starved else contextlib.nullcontext():
            async with trio.open_nursery() as nursery:
                for n, (cwd, session) in enumerate(sessions.items()):
                    # Cubed, so that many aborts come during the spawn and the first forks.
                    moment = _LATEST_ABORT * chance.random() ** 3
                    cue = cwd if n % 2 else cwd / "grown"
                    nursery.start_soon(_abort, session, cue, moment, counts, starved)
                    await trio.sleep(_SPAWN_EVERY)
        counts.leaked += count_leaks(folder)

        for cwd, session in sessions.items():
            (cwd / "again").touch()
            if actions := session.describe().actions:
                await session.apply(actions[0].id, "resume")
            else:  # The abort came before the text was taken.
                await session.handle_boss_input("go")


async def _abort(
    session: playcall.Session, cue: Path, moment: float, counts: Counts, starved: bool
) -> None:
    """Run the session, and abort it ``moment`` seconds after ``cue`` exists."""
    abort = playcall.Abort()

    async def pull() -> None:
        while not cue.exists():  # noqa: ASYNC110, ASYNC240
            await trio.sleep(0.02)
        await trio.sleep(moment)
        abort.abort(RuntimeError("enough"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pull)
        try:
            result = await session.handle_boss_input("go", abort=abort)
        except (playcall.PlaycallError, OSError) as error:
            print(error, file=sys.stderr)
            counts.problems[f"an abort raised {type(error).__name__}"] += 1
        else:
            refused = starved and result.error and "open files" in result.error.message
            counts.check(refused or result.outcome == "aborted", f"a tree gave {result.error}")
            counts.faults["refused spawns" if refused else "aborts"] += 1
        nursery.cancel_scope.cancel()


@contextlib.contextmanager
def _spare_descriptors(spare: int) -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + spare, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
