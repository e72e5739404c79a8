"""Run directories made to order, with sound evidence, and ways to spoil them."""

import io
import json
import random
import subprocess

import msgspec
from PIL import Image

from playcall.harness.actors.folder import transcript
from playcall.harness.evidence.outcomes import STATUS, VERDICT
from playcall.harness.evidence.rows import Cost, Row, Tokens, Totals
from playcall.harness.evidence.rundir import RUN_SCHEMA, Arm, Run
from playcall.harness.evidence.trace import (
    TRACE_SCHEMA,
    Capabilities,
    Ids,
    RedactionNote,
    TokenUsage,
    Trace,
    TraceItem,
    TracePersona,
    encode,
)
from playcall.harness.planning.plan import folder_of
from tests.support.real_agents import PLAYCALL, clean_env

WHEN = "2026-01-31T09:30:00.000Z"
LETTERS = {
    "P": ("goal_satisfied", None, "The check passed."),
    "F": ("step_failed", None, "The check exited with status 1."),
    "T": ("timed_out", None, "Its time of 600 s ran out."),
    "G": ("gave_up", None, "The build tool is missing."),
    "H": ("harness_error", None, "The workspace cannot be copied."),
    "E": ("actor_error", None, "The agent crashed."),
    "A": ("harness_error", "harness_aborted", "The run was stopped."),
}


def result(letter, *, ms=1000, charged=0.0, estimated=0.0, unpriced=0, **fields):
    completion, cause, reason = LETTERS[letter]
    exclusion = {"H": "setup", "A": "stopped"}.get(letter)
    return {
        "status": STATUS[completion],
        "completion_reason": completion,
        "stop_cause": cause,
        "verdict": "excluded" if exclusion else VERDICT[STATUS[completion]],
        "exclusion": exclusion,
        "reason": reason,
        "duration_ms": ms,
        "usage": Tokens(calls=1 + unpriced, input=900, output=100),
        "cost": Cost(charged, estimated, unpriced),
        **fields,
    }


def write_run(path, actors, *, traces=None, items=(), names=None, **fields):
    """``actors`` maps an actor, or "actor/lane", to its cases. A case lists its repeats.

    A repeat is a `result`, or its letter; "-" has no row. Only the first ``traces`` get files.
    """
    path.mkdir(parents=True, exist_ok=True)
    named = [name.partition("/") for name in actors]
    arms = [Arm(actor, "agent", "code", lane or None) for actor, _, lane in named]
    tables, totals = list(actors.values()), Totals()
    cases, repeats = len(tables[0]), len(tables[0][0])
    with (path / "results.jsonl").open("wb") as results:
        for index in range(planned := len(arms) * cases * repeats):
            turn, seat = divmod(index, len(arms))
            repeat, number = divmod(turn, cases)
            if (it := tables[seat][number][repeat]) == "-":
                continue
            arm, case = arms[seat], names[number] if names else f"case-{number}"
            row = Row(
                id=f"{list(actors)[seat]}/{case}/{repeat + 1}",
                index=index,
                actor=arm.actor,
                lane=arm.lane,
                case=case,
                repeat=repeat + 1,
                trace_path=f"{folder_of(index, arm.actor, case)}/summary.json",
                **(result(it) if isinstance(it, str) else it),
            )
            results.write(encode(row) + b"\n")
            totals.add(row)
            if traces is None or index < traces:
                _write_evidence(path, row, items)
    run = Run(
        schema=RUN_SCHEMA,
        run_id="lab-0123abcd",
        lab_id="lab",
        lab_digest="0123abcd0123abcd",
        verdict="fail",
        started_at=WHEN,
        updated_at=WHEN,
        arms=tuple(arms),
        cases=cases,
        repeats=repeats,
        planned=planned,
        totals=totals,
        **{"mode": "live", "state": "finished", **fields},
    )
    run.verdict = run.judge()
    (path / "run.json").write_bytes(encode(run))
    return path


def _write_evidence(path, row, items):
    estimate = {
        "schema": "humanish.actor-estimated-cost.v1",
        "estimatedCostUsd": row.cost.estimated_usd,
        "ratesAsOf": "2026-01-31",
        "source": "the lab",
    }
    frames = [item.screenshot_ref.redaction for item in items if item.screenshot_ref]
    trace = Trace(
        schema=TRACE_SCHEMA,
        provider="scripted",
        protocol="json-stream",
        lane="code",
        persona=TracePersona("none", (), "0123456789abcdef"),
        redaction=RedactionNote("passed", "raw" if "none" in frames else [*frames, "n/a"][0], ""),
        started_at=WHEN,
        completed_at=WHEN,
        duration_ms=row.duration_ms,
        status=row.status,
        completion_reason=row.completion_reason,
        stop_cause=row.stop_cause,
        exclusion=row.exclusion,
        reason=row.reason,
        ids=Ids(),
        counts={},
        items=list(items) or [message(f"I worked on {row.case}.")],
        token_usage=TokenUsage(900, 100, total=1000, cost_usd=row.cost.charged_usd or None),
        estimated_cost=estimate if row.cost.estimated_usd else None,
        capabilities=Capabilities(lanes=("code",)),
    )
    file = path / row.trace_path
    file.parent.mkdir(parents=True)
    file.write_bytes(encode(trace))
    file.with_name("transcript.txt").write_text(transcript(trace))
    file.with_name("events.ndjson").write_text('{"event":"started"}\n')


def message(text, name="message-001"):
    return TraceItem(name, "message", "completed", "Message", text=text)


def large_run(path, cases, repeats=5, traces=500):
    """Two actors on cases of mixed difficulty. The second is a little better, and dearer."""
    dice = random.Random(7)

    def attempt(chance, effort):
        letter = "P" if dice.random() < chance else dice.choices("FTG", (90, 7, 3))[0]
        size = dice.lognormvariate(0, 0.6) * effort
        ms = 600_000 if letter == "T" else int(45_000 * size)
        letter = "H" if dice.random() < 0.004 else letter
        return result(letter, ms=ms, charged=round(0.11 * size * dice.uniform(0.7, 1.3), 6))

    ease = [dice.betavariate(0.7, 0.5) for _ in range(cases)]
    actors = {
        name: [[attempt(it**power, effort) for _ in range(repeats)] for it in ease]
        for name, power, effort in (("solo", 1, 1), ("reviewed", 0.72, 1.9))
    }
    return write_run(path, actors, traces=traces, title="Does a reviewer help? (synthetic data)")


def png(width, height=60):
    image = Image.frombytes("L", (width, height), random.Random(width).randbytes(width * height))
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def edit(file, change):
    """Apply ``change`` to the first JSON value of a file that has one a line, or just one."""
    first, *rest = file.read_text().splitlines() if file.suffix == ".jsonl" else [file.read_text()]
    change(value := json.loads(first))
    file.write_text("".join(f"{line}\n" for line in [json.dumps(value), *rest]))


def first_trace(path):
    line = (path / "results.jsonl").read_bytes().splitlines()[0]
    return path / msgspec.json.decode(line)["tracePath"]


def playcall(folder, *arguments):
    command = [PLAYCALL, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=clean_env(folder), capture_output=True, text=True
    )
