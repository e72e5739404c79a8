"""Kill a fan-out again and again, while its items work, land, conflict and are mended."""

import json
import random
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path

import trio

from benchmarks.documents import MARKER, playbook, write
from benchmarks.runner import environment
from benchmarks.stress.counters import Counts, Effects, Pairs
from benchmarks.stress.host import stored_report
from benchmarks.stress.victim import Victim

ITEMS_FOR_EACH_KILL = 2
_CONCURRENCY = 4
_LATEST_KILL = 0.3
"""Seconds: about what a landing takes, so that a kill may come at any point of one."""

# The long sleeps are for playcall to end, or its watchdog.
_LINGER = "sleep 120 >/dev/null 2>&1 &"
_EFFECT = 'echo "port[$ITEM]/task.{} 1" >>"$EFFECTS"'
# Two neighbours in ten add a line to one file. The last item waits, so that the kills all strike.
_EDIT = f"""{_EFFECT.format("edit")}; {_LINGER}
echo $ITEM >item-$ITEM
if [ $((ITEM % 10)) -lt 2 ] && ! grep -qx $ITEM shared; then echo $ITEM >>shared; fi
while [ $ITEM = $LAST ] && [ ! -e "$EFFECTS.enough" ]; do sleep 0.05; done"""
_REVIEW = (
    f"read ITEM || exit; cat >/dev/null; {_EFFECT.format('review')}; {_LINGER} echo '{MARKER}'"
)
_MEND = (
    "cat >/dev/null; grep -v '^[<=>]' shared >../$$ && mv ../$$ shared; "
    "git commit -qam Mend; echo Mended."
)
_CHECK = f"{_LINGER} ! grep -q '^[<=>]' shared"


def kill_fan_out(kills: int, seed: int, folder: Path) -> Counts:
    counts, items = Counts(held=1 + _CONCURRENCY), kills * ITEMS_FOR_EACH_KILL
    victim = Victim(folder / "run", random.Random(seed), counts)
    _set_up(victim.folder, items)
    words = ["run", "port.yaml", "--config", "team.yaml", "--cwd", "repo"]
    for kill in range(kills):
        due = partial(_has_begun, victim, kill * ITEMS_FOR_EACH_KILL)
        killed = victim.kill(*words, "--trace", "trace", due=due, within=_LATEST_KILL)
        counts.check(killed, "a run ended unasked")
        report = trio.run(stored_report, victim.folder)
        with victim.effects.open("a") as effects:
            effects.writelines(f"{step} interrupted\n" for step in report.repeats)
        words = ["resume", report.session_id, *["--retry"] * bool(report.repeats)]
    victim.effects.with_suffix(".enough").touch()
    victim.finish(*words, "--trace", "trace")
    _count_steps(victim, items)
    _count_landings(victim, items)
    return counts


def git(folder: Path, *words: str) -> str:
    command = ["git", "-C", folder / "repo", *words]
    return subprocess.check_output(command, env=environment(folder), text=True)


def _set_up(folder: Path, items: int) -> None:
    (folder / "repo").mkdir()
    (folder / "repo/shared").write_text("first\n")
    (folder / ".gitconfig").write_text("[user]\nname = Stress\nemail = stress@example.com\n")
    for words in ["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Begin"]:
        git(folder, *words)
    port = {
        "each": list(range(items)),
        "call": "task",
        "concurrency": _CONCURRENCY,
        "worktree": True,
        "land": {"check": _CHECK, "role": "mender"},
        "next": "done",
    }
    edit = {"run": _EDIT, "env": {"ITEM": "{{ number }}", "LAST": str(items - 1)}, "next": "review"}
    review = {"role": "reviewer", "prompt": "{{ number }}\n", "next": "done"}
    agents = {"reviewer": _REVIEW, "mender": _MEND}
    players = {k: {"adapter": "command", "command": ["sh", "-c", it]} for k, it in agents.items()}
    write(folder / "port.yaml", playbook("port", {"port": port}, roles=["mender"]))
    write(folder / "task.yaml", playbook("task", {"edit": edit, "review": review}, input="number"))
    write(folder / "team.yaml", {"players": players})


def _has_begun(victim: Victim, index: int) -> bool:
    return f"port[{index}]/" in victim.effects.read_text()


def _count_steps(victim: Victim, items: int) -> None:
    counts, report = victim.counts, trio.run(stored_report, victim.folder)
    counts.check(report.status == "succeeded", f"the run ended as {report.status}")
    effects, pairs = Effects(counts), Pairs(counts)
    for step, what in map(str.split, victim.effects.read_text().splitlines()):
        if what == "interrupted":
            effects.excuse(step)
        else:
            effects.add(step, 1)
    effects.close((f"port[{n}]/task.{it}" for n in range(items) for it in ("edit", "review")), 1)
    mends = 0
    for event in map(json.loads, (victim.folder / "trace").read_text().splitlines()):
        pairs.add(event)
        payload = event["payload"]
        mends += event["type"] == "player.call.started" and payload.get("purpose") == "mend"
        if event["type"] == "item.finished" and payload["status"] == "failed":
            counts.problems[f"an item failed: {payload['event']['error']['message']}"] += 1
    pairs.close()
    counts.figures["mends"] = mends


def _count_landings(victim: Victim, items: int) -> None:
    """Ask Git alone. Each item must be one commit, and nothing else may be left."""
    counts, ask = victim.counts, partial(git, victim.folder)
    trailers = ask("log", "--format=%(trailers:key=Playcall-Item,valueonly)", "main").split()
    landings = Counter(int(it.rpartition("-")[2]) for it in trailers)
    files = set(ask("ls-tree", "--name-only", "main").split())
    shared = Counter(ask("show", "main:shared").split())
    counts.lost += sum(
        not landings[n] or f"item-{n}" not in files or (n % 10 < 2 and not shared[str(n)])
        for n in range(items)
    )
    worktrees = {it for it in ask("worktree", "list", "--porcelain").split("\n\n")[1:] if it}
    folders = list((victim.folder / "playcall/worktrees").glob("*/*"))
    found = {
        "double landings": landings.total() - len(landings),
        "leaked worktrees": max(len(worktrees), len(folders)),
        "leaked branches": len(ask("branch", "--list").splitlines()) - 1,
        "commits with a marker": len(ask("log", "--format=%H", "-G^[<=>]", "main").split()),
        "uncommitted files in the checkout": len(ask("status", "--porcelain").splitlines()),
    }
    counts.figures |= {"landings": len(landings), **found}
    counts.problems += Counter(found)  # This drops those at 0.
