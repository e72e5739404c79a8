"""What the user should hear while a run goes on. It is logged, and never stored as evidence."""

import logging
from collections.abc import Hashable

import trio

MAX_ALERTS = 20

log = logging.getLogger("playcall.harness")

_told = trio.lowlevel.RunVar[set[Hashable] | None]("told", default=None)


def alert(message: str, topic: Hashable = None) -> None:
    """Log a warning, once for each topic, since all participants tend to meet the same trouble."""
    if (told := _told.get()) is None:
        _told.set(told := set())
    if (topic := topic or message) not in told and len(told) < MAX_ALERTS:
        told.add(topic)
        log.warning(message)
