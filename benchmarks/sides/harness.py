"""playcall's harness: a lab of scripted agents, from its file to its report."""

import json
import time
from functools import partial
from pathlib import Path

import trio

from benchmarks.work import PROMPTS, REPLY, TASK, TRIALS_AT_ONCE, Job, expect, trial_prompt
from playcall.harness import evaluate

_MARKED = REPLY + '\nFSM-RESULT: {"guard": "done"}'
_FILES = {
    "pair.yaml": {
        "schema": 1,
        "id": "pair",
        "roles": list(PROMPTS),
        "adjudicate": "marker",
        "input": "task",
        "start": "coder",
        "states": {
            role: {"role": role, "prompt": trial_prompt(role, "{{ task }}"), "next": target}
            for role, target in [("coder", "reviewer"), ("reviewer", "done")]
        }
        | {"done": {"final": "success"}},
    },
    "team.yaml": {
        "players": {role: {"adapter": "scripted", "replies": [_MARKED]} for role in PROMPTS}
    },
    "lab.yaml": {
        "schema": "playcall.lab.v1",
        "id": "bench",
        "subject": {"source": "workspace"},
        "actors": [{"type": "playbook", "playbook": "pair.yaml", "config": "team.yaml"}],
        "scenario": {"mode": "live", "cases": "cases.jsonl"},
        "execution": {"concurrency": TRIALS_AT_ONCE},
    },
}


def trials(job: Job, folder: Path) -> dict[str, float]:
    for name, document in _FILES.items():
        (folder / name).write_text(json.dumps(document))
    cases = (json.dumps({"id": f"case-{n}", "goal": TASK}) for n in range(job.count))
    (folder / "cases.jsonl").write_text("\n".join(cases))

    started = time.perf_counter()
    out = trio.run(partial(evaluate, folder / "lab.yaml", folder / "out", workers=job.workers))
    wall = time.perf_counter() - started

    rows = list(out.rows())
    expect("cases recorded", len({row.case for row in rows}), job.count)
    expect("verdicts and calls", {(row.verdict, row.usage.calls) for row in rows}, {("pass", 2)})
    expect("traces on disk", {out.trace(row).status for row in rows}, {"passed"})
    return {"per_second": job.count / wall}
