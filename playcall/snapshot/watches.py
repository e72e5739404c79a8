"""Tasks that wait for a store to change. Each store has its own way to hear other processes."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import trio


class Topic(NamedTuple):
    """A root session, or only its inbox; or, with no id, the list of sessions."""

    root_id: str | None
    inbox: bool = False


LISTING = Topic(None)


class Watch:
    """Read, wait for `changed`, and read again: no change can fall between them."""

    def __init__(self) -> None:
        self._changed = trio.Event()

    async def changed(self) -> None:
        """Wait for a change since the watch began or this last returned. It may be nothing."""
        await self._changed.wait()
        self._changed = trio.Event()

    def wake(self) -> None:
        self._changed.set()


class Watches:
    """The open watches of one store."""

    def __init__(self) -> None:
        self._open: dict[Topic, set[Watch]] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def topics(self) -> list[Topic]:
        """Those that somebody watches. Any thread may ask."""
        return list(self._open)

    @contextlib.contextmanager
    def open(self, topic: Topic) -> Iterator[Watch]:
        watches = self._open.setdefault(topic, set())
        watches.add(watch := Watch())
        try:
            yield watch
        finally:
            watches.remove(watch)
            if not watches:
                del self._open[topic]

    def wake(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            for watch in self._open.get(topic, ()):
                watch.wake()
