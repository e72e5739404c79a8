"""``submit`` and ``worker``: queueing runs, and taking them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from cyclopts import Parameter, validators

from playcall._defaults import WORKER_CONCURRENCY, WORKER_GRACE
from playcall.cli.flags import (
    DEFAULT_AGENTS,
    AgentFlags,
    AsJson,
    Count,
    Cwd,
    MaxUsd,
    Options,
    PlaybookName,
)
from playcall.cli.terminal import output
from playcall.cli.terminal.stdin import task_for

if TYPE_CHECKING:
    from playcall.host import Report


Seconds: TypeAlias = Annotated[
    float, Parameter(metavar="SECONDS", validator=validators.Number(gte=0), show_default=True)
]


def submit(
    playbook: PlaybookName,
    text: str | None = None,
    /,
    *,
    key: Annotated[str | None, Parameter(metavar="KEY")] = None,
    agents: AgentFlags = DEFAULT_AGENTS,
    option: Options = None,
    cwd: Cwd = Path(),
    max_usd: MaxUsd = None,
    json: AsJson = False,
) -> None:
    """Queue a run for a worker, and print its session's id.

    Args:
        text: The task. Without it, the task is read from stdin, or asked for on a terminal.
        key: Your own name for the run. Submitting it again queues nothing more.
    """
    from playcall import host
    from playcall.cli.commands.store import with_user_store

    # It is the worker's machine that needs the agents installed.
    plan = agents.plan(playbook, config := agents.load(), option, cwd, check_agents=False)
    hook = config.notifications.command
    task = task_for(plan, text)
    session_id = with_user_store(
        lambda store: host.submit(store, plan, task, key=key, max_usd=max_usd, notify=hook)
    )
    if json:
        output.print_json({"sessionId": session_id})
    else:
        output.say(session_id)


def worker(
    *,
    concurrency: Count = WORKER_CONCURRENCY,
    grace: Seconds = WORKER_GRACE,
    json: Annotated[bool, Parameter(help="Print a JSON line for each run.")] = False,
) -> None:
    """Run what is queued, what a timer has made due, and what a dead process left.

    SIGTERM or Ctrl-C lets each run finish its step, and leaves it for another worker.

    Args:
        concurrency: The most runs at once.
        grace: How long after the signal steps are interrupted.
    """
    import contextlib

    import trio

    from playcall.cli.commands.store import enter_user_store
    from playcall.cli.signals import catch_signals
    from playcall.host import run_worker

    async def tell(report: "Report") -> None:
        if json:
            output.print_json(report.to_json())
        else:
            why = f": {output.one_line(report.error.message, 200)}" if report.error else ""
            output.note(f"{output.short_id(report.session_id)} {report.status}{why}")

    async def work() -> None:
        with catch_signals(lambda: output.note("Draining: each run finishes its step.")) as signals:
            async with contextlib.AsyncExitStack() as stack:
                if store := await enter_user_store(stack, signals):
                    output.note(f"Taking up to {concurrency} runs at once from {store.path}")
                    await run_worker(
                        store,
                        concurrency=concurrency,
                        drain=signals.abort,
                        grace=grace,
                        on_report=tell,
                    )

    trio.run(work)
