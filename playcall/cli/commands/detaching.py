"""``--detach``: a command checks and stores what it was asked, and a new process does the work."""

import contextlib
import faulthandler
import os
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from playcall.cli.commands.session_command import Opener, SessionCommand
from playcall.cli.commands.store import open_user_store, with_user_store
from playcall.cli.terminal import output
from playcall.cli.terminal.progress import Progress
from playcall.cli.trace_file import TraceFile
from playcall.host import Refused, Run, Settings, answer_question, find_session, start_detached
from playcall.host.detached import STARTED, previous_log
from playcall.host.remote import store_answer
from playcall.host.report import OVER
from playcall.snapshot.store import SessionLocked, SessionStore

MAX_LOG_BYTES = 10 * 2**20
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
    if untimed and not await controller.has_stored_answer():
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


def reply_to_running(prefix: str, text: str, question_id: str | None, *, as_json: bool) -> bool:
    """If the session is at work, give its owner the answer. Return whether it is."""

    async def send(store: SessionStore) -> str | None:
        listing = await find_session(store, await store.complete_id(prefix))
        if listing.status != "running":
            return None
        await answer_question(store, listing.session_id, text, question_id=question_id, detach=True)
        return listing.session_id

    if (session_id := with_user_store(send)) is None:
        return False
    if as_json:
        output.print_json({"sessionId": session_id, "status": "running"})
    else:
        output.say("Answered. The run is at work in another process. Follow it with:")
        output.say(f"  {output.command_line('watch', output.short_id(session_id))}")
    return True


def leave_starter(log: Path) -> None:
    """Tell `start_detached` that the work has begun, and write to ``log`` instead of its pipe."""
    written = _open_log(log)
    with contextlib.suppress(BrokenPipeError):  # If it has gone, the run still goes on.
        output.print_json(STARTED)
    _redirect(os.open(os.devnull, os.O_RDONLY), 0)
    _redirect(written, 1, 2)
    faulthandler.enable(2)
    # A thread, because a user's function may print too, and the process may run Trio several times.
    threading.Thread(target=_rotate, args=[log], name="playcall log", daemon=True).start()


def _rotate(log: Path) -> None:
    """Whenever the log is full, have it replace the one before it, and begin another."""
    while True:
        with contextlib.suppress(OSError):
            if (written := os.fstat(2)).st_size > MAX_LOG_BYTES:
                if os.path.samestat(written, log.stat()):  # Else another process has done that.
                    log.replace(previous_log(log))
                _redirect(_open_log(log), 1, 2)
        time.sleep(1)


def _open_log(log: Path) -> int:
    log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    opened = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(opened, f"{time.strftime('%Y-%m-%d %H:%M:%S %Z')}: pid {os.getpid()}\n".encode())
    return opened


def _redirect(opened: int, *descriptors: int) -> None:
    for descriptor in descriptors:
        os.dup2(opened, descriptor)
    os.close(opened)
