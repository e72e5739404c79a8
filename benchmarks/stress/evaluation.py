"""Kill ``playcall eval`` again and again, with one worker and with two."""

import json
import random
from collections import Counter
from pathlib import Path

from benchmarks.documents import write_lab
from benchmarks.stress.counters import Counts
from benchmarks.stress.victim import KILLS_EACH, Victim
from playcall.harness import verify_run

AT_ONCE = 4

_AGENT = """
grep -o "case-[0-9]*" | head -1 >>"$EFFECTS"
sleep 120 >/dev/null 2>&1 &
sleep 0.05; echo Done.
"""
_ACTOR = {"type": "agent", "agent": {"adapter": "command", "command": ["sh", "-c", _AGENT]}}
_CASES_PER_KILL = 8


def kill_evaluation(size: int, seed: int, folder: Path) -> Counts:
    counts, chance = Counts(held=AT_ONCE), random.Random(seed)
    # A lab may be over before it has had its kills, so there are some to spare.
    for number in range(2 * size // KILLS_EACH + 2):
        if kills := min(KILLS_EACH, size - counts.faults.total()):
            _lab(Victim(folder / str(number), chance, counts), kills, workers=1 + number % 2)
    counts.check(counts.faults.total() == size, "the evaluations ended before their kills")
    return counts


def _lab(victim: Victim, kills: int, workers: int) -> None:
    counts, out = victim.counts, victim.folder / "out"
    cases = _CASES_PER_KILL * (kills + 2)
    write_lab(victim.folder, _ACTOR, cases, AT_ONCE)
    words = ["eval", "lab.yaml", "--out", "out", "--workers", str(workers)]

    # For each case that had a row after a kill, how often its agent had run by then.
    settled: dict[str, int] = {}
    for _ in range(kills):
        if not victim.kill(*words):
            break
        runs = Counter(victim.effects.read_text().split())
        settled = {row["case"]: runs[row["case"]] for row in _rows(out)} | settled
    victim.finish(*words)

    runs, rows = Counter(victim.effects.read_text().split()), _rows(out)
    passed = {row["case"] for row in rows if row["verdict"] == "pass" and runs[row["case"]]}
    counts.steps += len(passed)
    counts.lost += cases - len(passed)
    counts.repeated += sum(runs[case] - before for case, before in settled.items())
    counts.repeated += len(rows) - len({row["case"] for row in rows})
    begun = set((out / "participants").iterdir())
    counts.unpaired += len(begun ^ {(out / row["tracePath"]).parent for row in rows})
    for check in verify_run(out).checks:
        counts.check(check.ok, f"verify fails on {check.name}: {check.message}")
    counts.check(not any((victim.folder / "tmp").iterdir()), "workspaces are left in TMPDIR")


def _rows(out: Path) -> list[dict[str, str]]:
    """A last line without its end is no row yet."""
    return [json.loads(line) for line in (out / "results.jsonl").read_text().split("\n")[:-1]]
