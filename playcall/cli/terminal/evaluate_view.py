"""What ``playcall eval`` shows before and while it runs."""

import contextlib
import datetime
import functools
import time
from pathlib import Path

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from playcall._wording import counted, dollars
from playcall.cli.terminal import output
from playcall.harness import Run, Watcher
from playcall.harness.planning.plan import Plan

_SECONDS_BETWEEN_LINES = 10.0


class EvaluationView(Watcher, contextlib.AbstractContextManager["EvaluationView"]):
    """A progress bar on a terminal; elsewhere, a line now and then."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._started = self._rescoring = False
        self._live: Live | None = None
        self._earlier = 0
        self._began = self._printed = time.monotonic()

    def __exit__(self, *_: object) -> None:
        output.WARNINGS.show = output.note
        if self._live:
            self._live.stop()

    def planned(self, plan: Plan, path: Path) -> None:
        for warning in plan.warnings:
            output.warn(warning)
        lab = plan.lab
        sizes = (len(plan.seats), "actor"), (len(plan.cases), "case")
        product = " x ".join(counted(*size) for size in (*sizes, (lab.execution.repeats, "repeat")))
        at_once = min(lab.execution.concurrency, len(plan))
        heading = (
            f"{lab.id}: {product} = {counted(len(plan), 'participant')}, {at_once:,} at a time"
        )
        if lab.live or self._quiet:
            output.note(heading)
        else:
            output.say(heading)
            _print_plan(plan)

    def progressed(self, run: Run) -> None:
        if not self._started and run.mode == "live":
            self._start(run)
        elif self._live is None and time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            output.note(self._status(run))

    def rescored(self, done: int, total: int) -> None:
        if not self._rescoring:
            self._rescoring = True
            work = f"the kept work of {counted(total, 'participant')}"
            output.note(f"Judging {work} again" + (f"; {done:,} are done." if done else "."))
        elif time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            output.note(f"{done:,}/{total:,}")

    def _start(self, run: Run) -> None:
        self._started, self._earlier, self._began = True, run.totals.participants, time.monotonic()
        if self._earlier:
            output.note(f"{self._earlier:,} of them are recorded already.")
        if (screen := output.console(stderr=True)).is_terminal:
            self._live = Live(
                get_renderable=lambda: self._bar(run),
                console=screen,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start(refresh=True)
            output.WARNINGS.show = functools.partial(screen.print, soft_wrap=True)

    def _bar(self, run: Run) -> RenderableType:
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(run.planned, run.totals.participants, 16), self._status(run))
        return line

    def _status(self, run: Run) -> str:
        totals = run.totals
        parts = [f"{totals.participants:,}/{run.planned:,}"]
        if totals.counted:
            parts.append(f"{totals.passed / totals.counted:.0%} pass")
        if totals.excluded:
            parts.append(f"{totals.participants - totals.counted:,} excluded")
        if totals.participants:
            parts.append(str(totals.spend))
        if fresh := totals.participants - self._earlier:
            left = (time.monotonic() - self._began) / fresh * (run.planned - totals.participants)
            parts.append(f"{datetime.timedelta(seconds=round(left))} left")
        return "  ".join(parts)


def _print_plan(plan: Plan) -> None:
    lab = plan.lab
    output.print_table(
        ("actor", "type", "lane", "persona", "time limit"),
        (
            (arm.actor, arm.type, arm.lane or "-", arm.persona or "-", f"{timeout / 1000:g} s")
            for arm, timeout in ((seat.arm, seat.timeout_ms) for seat in plan.seats)
        ),
    )
    caps = {"each": lab.caps.max_usd, "in all": lab.caps.max_total_usd}
    limits = ", ".join(
        f"{dollars(usd, exact=True)} {scope}" for scope, usd in caps.items() if usd is not None
    )
    approval = lab.policies.approval
    output.say(f"Spend caps: {limits or 'none'}")
    output.say(f"Approvals: {approval.mode if approval else 'as each agent has them'}")
    if lab.scenario.check:
        output.say(f"Check: {output.one_line(lab.scenario.check)}")
