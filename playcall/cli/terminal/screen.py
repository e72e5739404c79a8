"""Where progress goes: lines that stay, and on a terminal a view of what is going on now."""

import contextlib
import time
from collections.abc import Iterator
from typing import TypeAlias

import attrs

from playcall.agents.cost import Spend
from playcall.cli.terminal.output import WARNINGS, note
from playcall.trace.fan_outs import FanOuts

Part: TypeAlias = str | tuple[str, str]
"""Text, or text and its rich style. Whoever makes one has put foreign text through ``plain``."""

ROW_LABEL_LENGTH = 28


@attrs.define
class Activity:
    """An agent call or a script that is under way."""

    state: str
    who: str
    idle_text: str
    """What it is doing when it uses no tool."""
    item: str | None = None
    """The key of the item that it works for."""
    spend: Spend | None = None
    started: float = attrs.Factory(time.monotonic)
    _tools: dict[str, str] = attrs.Factory(dict)

    @property
    def doing(self) -> str:
        return " · ".join(list(self._tools.values())) or self.idle_text

    def follow(self, item_id: str, title: str | None) -> None:
        """Note that a use of a tool has begun or, with no title, that it is over."""
        if title is None:
            self._tools.pop(item_id, None)
        else:
            self._tools[item_id] = title


class Screen:
    """Plain lines on stderr, for a pipe or a file."""

    def __init__(self) -> None:
        self.activities: dict[object, Activity] = {}
        self.fan_outs = FanOuts()
        self.place = ""
        self.spend = Spend()
        self.started = time.monotonic()
        self._held: list[tuple[Part, ...]] | None = None

    def line(self, *parts: Part) -> None:
        if self._held is None:
            self.show(*parts)
        else:
            self._held.append(parts)

    def show(self, *parts: Part) -> None:
        """Print a line now, even in a pause."""
        note("".join(part if isinstance(part, str) else part[0] for part in parts))

    def start(self) -> None:
        """Begin to show the activities, if this screen can."""

    def stop(self) -> None:
        pass

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Show the activities during the block, with logged warnings above them."""
        self.started = time.monotonic()
        self.start()
        WARNINGS.show = self.line
        try:
            yield
        finally:
            WARNINGS.show = note
            self.stop()
            self.activities.clear()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Hold other lines back while a person reads a question, so that none can pass for it."""
        self.stop()
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
            for parts in held:
                self.show(*parts)
            self.start()
