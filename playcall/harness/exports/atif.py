"""A participant's trace as a trajectory in ATIF, the format of Harbor's viewer and datasets."""

import os
from pathlib import Path

from playcall.harness.evidence.reading import read_rows, read_run, size_of
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import RunDirectory, write_file
from playcall.harness.evidence.trace import ACTIONS, CHECK_ID, Trace, TraceItem, encode
from playcall.harness.exports.folder import file_name, new_folder
from playcall.ports.wire import JsonObject

SCHEMA = "ATIF-v1.8"

_NOTES = (
    "Text is redacted, and long text is shortened. The prompt is not kept, so there is no user "
    "step. A tool call's arguments are a summary."
)


def export_trajectories(
    directory: str | os.PathLike[str], out: str | os.PathLike[str]
) -> list[Path]:
    """Write a file for each participant in the new folder ``out``, and return their paths.

    Raises:
        PlaycallError: The run cannot be read, or ``out`` is not new.
    """
    source, names = RunDirectory(directory), []
    run = read_run(source)
    with new_folder(Path(out)) as folder:
        for row in read_rows(source, run):
            size_of(source, row.trace_path)
            names.append(name := f"{row.index:05}-{file_name(row.id)}.json")
            write_file(folder / name, encode(_trajectory(run.run_id, row, source.trace(row))))
    return sorted(Path(out, name) for name in names)


def _trajectory(run_id: str, row: Row, trace: Trace) -> JsonObject:
    steps = [_step(item) for item in trace.items if item.id != CHECK_ID]
    steps.append({"source": "system", "timestamp": trace.completed_at, "message": trace.reason})
    metrics: JsonObject = {"total_steps": len(steps)}
    if row.usage.calls and not row.usage.uncounted_calls:
        metrics["total_prompt_tokens"] = row.usage.input
        metrics["total_completion_tokens"] = row.usage.output
        metrics["total_cached_tokens"] = row.usage.cached_input
    if row.usage.calls and not row.cost.unpriced_calls:
        metrics["total_cost_usd"] = row.cost.charged_usd + row.cost.estimated_usd
    agent = {"name": trace.provider, "version": trace.provider_version or "unknown"}
    facts = "actor", "lane", "case", "repeat", "verdict", "exclusion", "score", "rewards"
    return {
        "schema_version": SCHEMA,
        "session_id": f"{run_id}/{row.id}",
        "agent": agent | {"model_name": trace.ids.model},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "notes": _NOTES,
        "final_metrics": metrics,
        "extra": {name: getattr(row, name) for name in facts},
    }


def _step(item: TraceItem) -> JsonObject:
    step: JsonObject = {"source": "agent", "timestamp": item.at, "message": ""}
    if item.kind in ("message", "plan"):
        return step | {"message": item.text or ""}
    if item.kind == "reasoning":
        return step | {"reasoning_content": item.text}
    if item.kind not in ACTIONS:
        said = "\n".join(filter(None, (item.title, item.status, item.text)))
        return step | {"source": "system", "message": said}
    command = item.command
    call = {
        "tool_call_id": item.id,
        "function_name": (item.tool and item.tool.name) or item.kind,
        "arguments": {"command": command.text} if command else {"summary": item.title},
    }
    result = {
        "source_call_id": item.id,
        "content": command.output_tail if command else item.text,
        "extra": {"status": item.status, "exit_code": command and command.exit_code},
    }
    return step | {"tool_calls": [call], "observation": {"results": [result]}}
