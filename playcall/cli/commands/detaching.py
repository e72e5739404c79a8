"""``--detach``: a command checks and stores what it was asked, and a new process does the work."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from playcall.cli.commands.session_command import Opener, SessionCommand
from playcall.cli.commands.store import open_user_store
from playcall.cli.terminal import output
from playcall.cli.terminal.progress import Progress
from playcall.cli.trace_file import TraceFile
from playcall.host import Refused, Run, Settings, start_detached
from playcall.host.detached import STARTED
from playcall.host.remote import store_answer
from playcall.host.report import OVER
from playcall.snapshot.store import SessionLocked

Stage: TypeAlias = Callable[[Run], Awaitable[object]]
"""Checks and stores all that a plain ``resume`` needs in order to do the command's work."""


async def detach(
    command: SessionCommand, opener: Opener, stage: Stage, resume_flags: Sequence[str] = ()
) -> int:
    notices, hook = Progress(command.notifications), command.notifications.command
    async with open_user_store() as store:
        settings = Settings(observer=notices, max_usd=command.max_usd, notify=hook)
        async with opener(store, settings) as run:
            if command.trace:
                with TraceFile(command.trace, command.session and run.session_id) as trace:
                    await trace.catch_up(store, run.session_id)
                resume_flags = [*resume_flags, f"--trace={command.trace.absolute()}"]
            await stage(run)
        try:
            await start_detached(store, run.session_id, arguments=resume_flags)
        except SessionLocked:
            output.note("A worker, or another command, has taken it first.")
    output.note("It runs in the background. Follow it with:")
    output.note(f"  {output.command_line('watch', output.short_id(run.session_id))}")
    if command.as_json:
        output.print_json({"sessionId": run.session_id, "status": "running"})
    else:
        output.say(run.session_id)
    return output.OK


async def stage_resume(run: Run, *, retry: bool = False) -> None:
    controller, report = run.controller, run.report
    if report.status in OVER:
        raise Refused(f"session {run.session_id} is over: it has {report.status}")
    untimed = report.pending_questions if report.due is None else ()
    if untimed and not await controller.context.inbox.stored_answer(untimed):
        reply = output.command_line("reply", run.session_id, "--detach")
        raise Refused(f"session {run.session_id} waits for an answer; give it with `{reply}`")
    async with controller.turn(None):
        controller.check_resumable(retry=retry)


async def stage_reply(run: Run, *, text: str, question_id: str | None) -> None:
    question_id = run.question_for(text, question_id)
    async with run.controller.turn(None):
        await run.controller.context.files.require_commits()
    assert run.controller.records.store is not None
    await store_answer(run.controller.records.store, run.session_id, text, question_id)


def leave_starter() -> None:
    """Tell `start_detached` that the work has begun, and let go of the pipe that it reads."""
    with contextlib.suppress(BrokenPipeError):  # If it has gone, the run still goes on.
        output.print_json(STARTED)
    with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
        for descriptor in (0, 1, 2):
            os.dup2(nothing.fileno(), descriptor)
