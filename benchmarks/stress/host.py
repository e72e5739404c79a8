"""Kill ``playcall run`` and ``playcall resume`` again and again, in nested and parallel steps."""

import json
import random
from pathlib import Path

import trio

from benchmarks.documents import MARKER, playbook, write
from benchmarks.stress.counters import Counts, Effects, Pairs
from benchmarks.stress.victim import KILLS_EACH, Victim
from playcall import host

_ROUND = {"env": {"ROUND": "{{ round }}"}}
# The long sleeps are for playcall to end, or its watchdog.
_WORK = 'echo "{} $ROUND" >>"$EFFECTS"; sleep 120 >/dev/null 2>&1 & sleep 0.01'
_AGENT = f"read ROUND || exit; cat >/dev/null; {_WORK}; echo '{MARKER}'".replace("{}", "$0")
_COUNT = 'ROUND=$((ROUND + 1)); echo "outer.count $ROUND" >>"$EFFECTS"; printf $ROUND'

OUTER = playbook(
    "outer",
    {
        "count": {"run": _COUNT, **_ROUND, "capture": "round", "next": "write"},
        "write": {"role": "writer", "prompt": "{{ round }}\n", "next": "nest"},
        "nest": {"call": "inner", "text": "{{ round }}", "next": "check"},
        "check": {
            "run": _WORK.format("outer.check") + "; test -e enough",
            **_ROUND,
            "outcomes": {"enough": {"next": "done"}, "more": {"next": "count"}},
        },
    },
    context={"round": "0"},
    output="{{ round }}",
)
_BRANCHES = {
    "build": {"run": _WORK.format("inner.build"), **_ROUND},
    "review": {"role": "reviewer", "prompt": "{{ round }}\n"},
}
INNER = playbook("inner", {"both": {"parallel": _BRANCHES, "next": "done"}}, input="round")
_PLAYERS = {"writer": "outer.write", "reviewer": "inner.review"}
_STATES = ["outer.count", "outer.check", "inner.build", *_PLAYERS.values()]


def kill_host(size: int, seed: int, folder: Path) -> Counts:
    counts, chance = Counts(held=1), random.Random(seed)
    for first in range(0, size, KILLS_EACH):
        _session(Victim(folder / str(first), chance, counts), min(KILLS_EACH, size - first))
    return counts


def _session(victim: Victim, kills: int) -> None:
    folder = victim.folder
    players = {
        role: {"adapter": "command", "command": ["sh", "-c", _AGENT, state]}
        for role, state in _PLAYERS.items()
    }
    for name, document in {"outer": OUTER, "inner": INNER, "team": {"players": players}}.items():
        write(folder / f"{name}.yaml", document)

    words = ["run", "outer.yaml", "--config", "team.yaml"]
    for _ in range(kills):
        victim.counts.check(victim.kill(*words, "--trace", "trace"), "a run ended unasked")
        report = trio.run(stored_report, folder)
        with victim.effects.open("a") as effects:
            effects.writelines(f"{state} interrupted\n" for state in report.repeats)
        words = ["resume", report.session_id, *["--retry"] * bool(report.repeats)]
    (folder / "enough").touch()
    victim.finish(*words, "--trace", "trace")
    _count(victim)


async def stored_report(folder: Path) -> host.Report:
    """What ``playcall show`` would say, without the wait for its start-up."""
    async with host.open_store(folder / "playcall/sessions.db") as store:
        (listing,) = await host.list_sessions(store)
        return (await host.explain(store, listing.session_id)).report


def _count(victim: Victim) -> None:
    report = trio.run(stored_report, victim.folder)
    victim.counts.check(report.status == "succeeded", f"a run ended as {report.status}")
    effects, pairs = Effects(victim.counts), Pairs(victim.counts)
    for state, step in map(str.split, victim.effects.read_text().splitlines()):
        if step == "interrupted":
            effects.excuse(state)
        else:
            effects.add(state, int(step))
    effects.close(_STATES, int((report.result and report.result.output) or 0))
    for line in (victim.folder / "trace").read_text().splitlines():
        pairs.add(json.loads(line))
    pairs.close()
