"""The view on a terminal: the lines that stay, and below them what each agent is doing."""

import time
from typing import cast

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from playcall._wording import duration
from playcall.cli.terminal.output import console, one_line
from playcall.cli.terminal.screen import ROW_LABEL_LENGTH, Activity, Part, Screen
from playcall.trace.fan_outs import AT_WORK, ItemStatus

_MAX_ROWS = 16
_IDLE = {"running": "waiting", "retrying": "waiting to try again", "landing": "landing"}


class LiveScreen(Screen):
    def __init__(self) -> None:
        super().__init__()
        self._console = console(stderr=True)
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None

    def show(self, *parts: Part) -> None:
        # A hanging indent, so that what an agent wrote never begins a line.
        lines = Text.assemble(*parts).wrap(self._console, max(self._console.width - 4, 20))
        self._console.print(Text("\n    ").join(lines), soft_wrap=True)

    def start(self) -> None:
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=10,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start(refresh=True)

    def stop(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _render(self) -> Group:
        """Rich calls this from its own thread, so it only reads, and copies what it loops over."""
        now = time.monotonic()
        activities = list(self.activities.values())
        total = sum((it.spend for it in activities if it.spend), self.spend)
        footer = [self.place, duration(now - self.started), str(total) if total.calls else ""]
        fan_outs = [it for it in self.fan_outs if it.running]
        counts = [Text(f"{one_line(it.key)}: {it}") for it in fan_outs if not it.nested]
        # An item may have no agent or script of its own at the moment.
        busy = {it.item for it in activities} | {it.key.rpartition("/")[0] for it in fan_outs}
        items = (item for it in fan_outs for item in list(it.items.values()))
        rows: list[Activity | ItemStatus]
        rows = [*activities, *(it for it in items if it.status in AT_WORK and it.key not in busy)]
        room = min(max(self._console.height - len(counts) - 6, 1), _MAX_ROWS)
        lines = [Text(), *(self._row(row, now) for row in rows[:room])]
        if len(rows) > room:
            lines.append(Text(f"  … and {len(rows) - room:,} more", "dim"))
        lines += counts
        lines.append(Text(" · ".join(filter(None, footer)), "dim"))
        for line in lines:
            line.truncate(self._console.width - 1, overflow="ellipsis")
        return Group(*lines)

    def _row(self, activity: Activity | ItemStatus, now: float) -> Text:
        if isinstance(activity, ItemStatus):
            name = f"{one_line(activity.key)} {one_line(activity.label, ROW_LABEL_LENGTH)}"
            return Text.assemble((f"· {name}  ", "bold"), (_IDLE[activity.status], "dim"))
        return Text.assemble(
            cast(Text, self._spinner.render(now)),
            (f" {activity.state}  ", "bold"),
            (activity.who, "cyan"),
            (f"  {duration(now - activity.started)}  ", "dim"),
            activity.doing,
        )
