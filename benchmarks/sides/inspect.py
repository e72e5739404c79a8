"""Inspect AI: a task on its mock model, from the dataset to the log."""

import time
from pathlib import Path

import anyio
import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, user_message

from benchmarks.work import REPLY, TASK, TRIALS_AT_ONCE, Job, expect, trial_prompt


async def _answer(*request: object) -> ModelOutput:
    await anyio.lowlevel.checkpoint()
    output = ModelOutput.from_content("mockllm", REPLY)
    output.usage = ModelUsage()  # Or the mock would count tokens, which our agents do not.
    return output


def trials(job: Job, folder: Path) -> dict[str, float]:
    task = inspect_ai.Task(
        dataset=[Sample(trial_prompt("coder", TASK)) for _ in range(job.count)],
        solver=[generate(), user_message(trial_prompt("reviewer", TASK)), generate()],
    )
    started = time.perf_counter()
    (log,) = inspect_ai.eval(
        task,
        model=get_model("mockllm/model", custom_outputs=_answer),
        max_connections=TRIALS_AT_ONCE,
        log_dir=str(folder),
        log_realtime=False,
        display="none",
    )
    wall = time.perf_counter() - started

    expect("status", log.status, "success")
    samples = read_eval_log(log.location).samples or []
    replies = [sum(message.text == REPLY for message in sample.messages) for sample in samples]
    expect("samples logged with both replies", replies.count(2), job.count)
    return {"per_second": job.count / wall}
