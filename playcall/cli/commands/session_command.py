"""Opening a session, making it work, and printing how it ended."""

import contextlib
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeAlias

import attrs

from playcall._wording import duration
from playcall.cli.commands.store import enter_user_store
from playcall.cli.signals import catch_signals
from playcall.cli.terminal import output, status
from playcall.cli.terminal.caveats import Caveats
from playcall.cli.terminal.fan_out_summary import FanOutSummary, read_stored
from playcall.cli.terminal.progress import Progress
from playcall.cli.trace_file import TraceFile
from playcall.host import (
    Notifications,
    Plan,
    Report,
    RetryNeeded,
    Run,
    Settings,
    find_session,
    list_guidance,
)
from playcall.host.detached import found_log
from playcall.host.report import OVER, RESUMABLE
from playcall.ports.errors import PlaycallError
from playcall.ports.values import ErrorInfo
from playcall.ports.wire import to_json
from playcall.snapshot.store import SessionStore
from playcall.supervision.abort import Abort

Opener: TypeAlias = Callable[[SessionStore, Settings], AbstractAsyncContextManager[Run]]
Act: TypeAlias = Callable[[Run, Abort], Awaitable[Report]]


@attrs.frozen(kw_only=True)
class SessionCommand:
    """One ``run``, ``reply`` or ``resume`` command, with the flags that all three take."""

    notifications: Notifications
    max_usd: float | None
    trace: Path | None
    as_json: bool
    session: str | None = None
    """The stored session that goes on, if this is no new one."""
    config_flags: Sequence[object] = ()
    """They follow a failure's advice, so that ``--reload`` would read the same files."""
    in_background: bool = False

    async def run(self, opener: Opener, act: Act) -> int:
        """Open the session, ``act`` on it, print where it then stands, and return the exit code."""
        progress, run = Progress(self.notifications), None
        with catch_signals(progress.stopping) as signals:
            try:
                async with contextlib.AsyncExitStack() as stack:
                    if (store := await enter_user_store(stack, signals)) is None:
                        return signals.exit_code(output.REFUSED)
                    if self.trace:
                        known = self.session and await find_session(store, self.session)
                        trace = TraceFile(self.trace, known.session_id if known else None)
                        progress.trace = stack.enter_context(trace)
                    settings = self._settings(progress)
                    run = await stack.enter_async_context(opener(store, settings))
                    if progress.trace:
                        await progress.trace.catch_up(store, run.session_id)
                    # No new event says which item a parked playbook works for.
                    await read_stored(progress.screen.fan_outs, store, run.plan, run.session_id)
                    # What a user's function prints must not get into the JSON.
                    printed = sys.stderr if self.as_json and not self.in_background else sys.stdout
                    with progress.following(run), contextlib.redirect_stdout(printed):
                        report = await act(run, signals.abort)
                    caveats = await find_caveats(store, report, run.plan)
                    items = await FanOutSummary.find(store, run.plan, run.session_id)
            except RetryNeeded as error:
                assert run is not None
                output.note(status.describe(run.report, run.plan, self._flags))
                if self.as_json:
                    output.print_json(
                        run.report.to_json() | {"error": to_json(ErrorInfo.of(error))}
                    )
                return output.REFUSED
            except (PlaycallError, OSError) as error:
                if run is None or not progress.has_worked:
                    raise
                (await Caveats.find(run.report.declined, run.plan.cwd)).print()
                self._print_breakdown(run, error)
                await run.controller.context.hook.notify("ended", "interrupted", str(error))
                return signals.exit_code(output.FAILED)
            progress.turn_ended(report, aborted=signals.abort.aborted)
            with signals.ignoring_hangup():
                seconds = time.monotonic() - progress.screen.started
                config_flags = self.config_flags if report.status == "failed" else ()
                flags = (*config_flags, *self._flags)
                print_ending(report, run.plan, caveats, items, self.as_json, seconds, flags)
            return signals.exit_code(status.exit_code(report))

    def _settings(self, progress: Progress) -> Settings:
        settings = progress.settings(self.max_usd)
        if self.in_background:  # The command that detached it has stored its own hook.
            return attrs.evolve(settings, store_approvals=True)
        hook = self.notifications.command
        return attrs.evolve(settings, store_approvals=settings.approve is not None, notify=hook)

    @property
    def _flags(self) -> tuple[object, ...]:
        return ("--trace", self.trace.absolute()) if self.trace else ()

    def _print_breakdown(self, run: Run, error: Exception) -> None:
        """The store, say, failed in mid-run. Work was done, so this is no refusal."""
        name, facts = type(error).__name__, {"sessionId": run.session_id}
        output.print_error(name, str(error), as_json=self.as_json, **facts)
        output.note("Every step that was saved is kept. Once that is mended, continue with:")
        output.note(f"  {output.command_line('resume', run.session_id, *self._flags)}")


async def find_caveats(store: SessionStore, report: Report, plan: Plan) -> Caveats:
    sent = await list_guidance(store, report.session_id) if report.status in OVER else []
    unheard = [it.text for it in sent if not it.delivered]
    log = found_log(store, report.session_id) if report.status == "interrupted" else None
    return attrs.evolve(await Caveats.find(report.declined, plan.cwd), unheard=unheard, log=log)


def print_ending(
    report: Report,
    plan: Plan,
    caveats: Caveats,
    items: FanOutSummary,
    as_json: bool,
    seconds: float,
    flags: Sequence[object] = (),
) -> None:
    facts = [f"session {output.short_id(report.session_id)}", duration(seconds)]
    output.note(" · ".join([*facts, str(report.spend)] if report.spend.calls else facts))
    cut_short = report.status in ("aborted", "interrupted") or report.cause is not None
    for line in items.lines(counts=cut_short):
        output.note(line)
    caveats.print()
    words = status.describe(items.shortened(report), plan, flags)
    if as_json or report.status in RESUMABLE:
        output.note(words)
    else:
        output.say(words)
    if as_json:
        output.print_json(report.to_json() | items.to_json() | {"uncommitted": caveats.uncommitted})
