"""The part of a ``SessionStore`` that does not depend on its database."""

import abc
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from playcall.ports.errors import StoreError
from playcall.ports.ports import Checkpoint
from playcall.ports.wire import JsonObject, detach
from playcall.snapshot.batches import Batches
from playcall.snapshot.blocks import UNREADABLE, entries_at, events_at
from playcall.snapshot.changes import HostChange
from playcall.snapshot.store import (
    AmbiguousSession,
    StoredCheckpoint,
    StoredSession,
    UnknownSession,
)
from playcall.snapshot.texts import restore_events, restore_values, with_references

_ROWS_PER_PAGE = 64
_CANDIDATES_SHOWN = 5
_NO_END = 1 << 62


class Span(NamedTuple):
    """The checkpoints of a session, or also of its descendants, between two cursors."""

    session_id: str
    nested: bool
    after: int = 0
    before: int = _NO_END


class LogRow(NamedTuple):
    """A checkpoint's block and its place there. One of store format 1 has only its own events."""

    number: int
    session_id: str
    events: bytes
    entries: bytes
    place: int | None


class BaseStore(abc.ABC):
    """Finds sessions and reads their logs. ``SessionStore`` says what each method does."""

    _batches: Batches[Any]

    @property
    @abc.abstractmethod
    def path(self) -> object: ...

    @abc.abstractmethod
    async def _starting_with(self, prefix: str, limit: int, *, whole: bool) -> list[StoredSession]:
        """List sessions in the order of their ids. With ``whole``, only an equal id matters."""

    @abc.abstractmethod
    async def _numbers(self, span: Span, newest: int | None = None) -> list[int]:
        """Return the cursors in the span, rising; only the ``newest`` so many, if that is given."""

    @abc.abstractmethod
    async def _rows(self, span: Span, numbers: Sequence[int]) -> list[LogRow]:
        """Return those of these rows that the span still has, in order."""

    @abc.abstractmethod
    async def _entries(self, session_id: str) -> dict[str, bytes]:
        """Return the session's entries as they were written."""

    @abc.abstractmethod
    async def _records(
        self, session_id: str, prefix: str, after: str, before: str | None, last: int | None
    ) -> dict[str, bytes]:
        """Return the records that `records` asks for, as they were written."""

    @abc.abstractmethod
    async def _pieces(self, session_id: str, digests: Sequence[bytes]) -> list[bytes]:
        """Return those of the session's pieces that have these digests, in any order."""

    async def save(self, checkpoint: Checkpoint, /) -> None:
        await self._batches.write(with_references(checkpoint))

    async def load(self, session_id: str, /) -> dict[str, bytes]:
        return await self._restored(await self._entries(session_id))

    async def records(
        self,
        session_id: str,
        prefix: str = "",
        *,
        after: str = "",
        before: str | None = None,
        last: int | None = None,
    ) -> dict[str, bytes]:
        return await self._restored(await self._records(session_id, prefix, after, before, last))

    async def put(
        self,
        session_id: str,
        records: Mapping[str, bytes | None],
        *,
        summary: tuple[str, JsonObject] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        change = HostChange(session_id, dict(records))
        if summary:
            cwd, shown = summary
            change.cwd_and_summary = os.fsencode(cwd), msgspec.json.encode(detach(shown, "summary"))
        first = with_references(checkpoint) if checkpoint else ()
        await self._batches.write(first + with_references(change))

    async def find(self, session_id: str) -> StoredSession:
        text = session_id.encode(errors="replace").decode()
        for found in await self._starting_with(text, 1, whole=True):
            if found.session_id == session_id:
                return found
        raise UnknownSession(f"there is no session {session_id!r} in {self.path}")

    async def complete_id(self, prefix: str) -> str:
        if not (prefix := prefix.strip().encode(errors="replace").decode()):
            raise UnknownSession("the session id is blank")
        for start in dict.fromkeys([prefix, prefix.lower()]):
            if found := await self._starting_with(start, _CANDIDATES_SHOWN + 1, whole=False):
                if len(found) == 1 or found[0].session_id == start:
                    return found[0].session_id
                names = [f"{each.session_id} ({each.playbook_id})" for each in found]
                names[_CANDIDATES_SHOWN:] = ["and more"] if names[_CANDIDATES_SHOWN:] else []
                raise AmbiguousSession(f"{prefix!r} fits several sessions: {', '.join(names)}")
        raise UnknownSession(f"no session's id starts with {prefix!r} in {self.path}")

    async def trace(self, session_id: str, *, nested: bool = False) -> list[JsonObject]:
        pages = self.trace_pages(session_id, nested=nested)
        return [event async for _, events in pages for event in events]

    async def trace_pages(
        self, session_id: str, *, nested: bool = False, after: int = 0, before: int | None = None
    ) -> AsyncIterator[tuple[int, list[JsonObject]]]:
        span = Span(session_id, nested, after)
        if before is None:
            for page in _pages(await self._numbers(span)):
                yield page[-1], await self._events(span, page)
            return
        # One more than a page is listed, so that a deletion is not taken for the trace's start.
        numbers = await self._numbers(span._replace(before=before), _ROWS_PER_PAGE + 1)
        while page := numbers[-_ROWS_PER_PAGE:]:
            yield page[0], await self._events(span, page)
            if numbers := numbers[:-_ROWS_PER_PAGE]:
                earlier = span._replace(before=numbers[0])
                numbers = await self._numbers(earlier, _ROWS_PER_PAGE) + numbers

    async def cursor(self, root_id: str) -> int:
        return max(await self._numbers(Span(root_id, nested=True), 1), default=0)

    async def last_event(self, session_id: str) -> JsonObject | None:
        span = Span(session_id, nested=False)
        while last := await self._numbers(span, 1):
            if events := await self._events(span, last):
                return events[-1]
            span = span._replace(before=last[0])
        return None

    async def history(self, root_id: str, after: int = 0) -> AsyncGenerator[StoredCheckpoint, None]:
        span = Span(root_id, True, after)
        for page in _pages(await self._numbers(span)):
            for number, session_id, events, entries, place in await self._all_rows(span, page):
                with self._reporting_damage():
                    changed = None if place is None else entries_at(entries, place)
                    stored = StoredCheckpoint(number, session_id, changed, events_at(events, place))
                    await restore_values(changed or {}, self._pieces)
                    await restore_events(stored.events, self._pieces)
                yield stored

    async def _all_rows(self, span: Span, numbers: Sequence[int]) -> list[LogRow]:
        if len(rows := await self._rows(span, numbers)) < len(numbers):
            raise UnknownSession(f"session {span.session_id} was deleted while it was being read")
        return rows

    async def _events(self, span: Span, numbers: Sequence[int]) -> list[JsonObject]:
        rows = await self._all_rows(span, numbers)
        with self._reporting_damage():
            events = [event for row in rows for event in events_at(row.events, row.place)]
            await restore_events(events, self._pieces)
        return events

    async def _restored(self, values: dict[str, bytes]) -> dict[str, bytes]:
        with self._reporting_damage():
            await restore_values(values, self._pieces)
        return values

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except UNREADABLE as error:
            raise StoreError(f"cannot use the session store {self.path}: {error}") from error


def _pages(numbers: list[int]) -> list[list[int]]:
    starts = range(0, len(numbers), _ROWS_PER_PAGE)
    return [numbers[start : start + _ROWS_PER_PAGE] for start in starts]
