"""The host's own part of a stored session, committed together with the runtime's checkpoints."""

import bisect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from playcall.files import Converter
from playcall.ports.errors import StoreError
from playcall.ports.ports import Checkpoint
from playcall.ports.values import Identity
from playcall.ports.wire import Json
from playcall.snapshot.store import SessionStore, UnknownSession

T = TypeVar("T")

FORMAT = 3
"""Each version only adds records and keys, so an earlier session is read as it is."""
CONVERTER = Converter()
_encode = json.JSONEncoder(ensure_ascii=False).encode
_TITLE_LENGTH = 100
_LOGS = ("action", "bookmark", "call", "files", "journal", "visits")
"""The folders of records that grow as a session goes on, and that its status does not need."""


class Records:
    """A session's records, and the ``Store`` of each of its playbooks. Without a store, a no-op.

    `put` only stages a value: it commits with the next checkpoint, from whatever depth. So a
    player's reply, its token and its cost are saved all together or not at all.
    """

    def __init__(self, session_id: str, store: SessionStore | None, *, read_only: bool = False):
        self.session_id = session_id
        self.store = store
        self.title: str | None = None
        self.before_checkpoint: Callable[[str], None] | None = None
        """It gets the playbook's session id. What it stages is committed with that checkpoint."""
        self._writable = store is not None and not read_only
        self._loaded: Mapping[str, bytes] = {}
        self._keys: list[str] = []
        self._unsaved: dict[str, bytes | None] = {}
        self._summary: tuple[str, object] | None = None

    @property
    def process_key(self) -> str:
        """What the session's processes are marked with. Another store may hold the same id."""
        return f"session {self.session_id} of {self.store.path if self.store else os.getpid()}"

    async def read(self, last_calls: int | None = None) -> None:
        """``last_calls`` is for a reader alone: an owner would count the other calls as free."""
        assert self.store is not None
        if last_calls is None:
            unread = ["action"] if self._writable else []  # Most of the bytes, and only for show.
            self._loaded = await _without(self.store, self.session_id, unread)
        else:
            self._loaded = await _recent(self.store, self.session_id, last_calls)
        self._keys = sorted(self._loaded)
        if (version := self.get("format", int)) is None:
            raise StoreError(f"session {self.session_id} was stored by another program's host")
        if version > FORMAT:
            raise StoreError(
                f"a newer playcall wrote session {self.session_id} (format {version}; this one "
                f"reads up to {FORMAT}), so upgrade playcall"
            )
        if version < FORMAT:
            self.put("format", FORMAT)
        self.title = self.get("title", str)

    def get(self, key: str, kind: type[T]) -> T | None:
        return _decode(self.session_id, key, raw, kind) if (raw := self._loaded.get(key)) else None

    def under(self, folder: str, kind: type[T]) -> Iterator[tuple[str, T]]:
        """The records in a folder, by key. Each of many items may ask for its own."""
        if not self._keys:
            return
        first = bisect.bisect_left(self._keys, folder + "/")
        end = bisect.bisect_left(self._keys, folder + "0")  # The character after the slash.
        for key in self._keys[first:end]:
            value = _decode(self.session_id, key, self._loaded[key], kind)
            yield key.removeprefix(f"{folder}/"), value

    def put(self, key: str, value: Json) -> None:
        if self._writable:
            # UTF-8, as in checkpoints, so that a text in both is stored once. A path may hold
            # lone surrogates, which become JSON's own escapes.
            text = _encode(CONVERTER.unstructure(value))
            self._unsaved[key] = text.encode(errors="backslashreplace")

    def delete(self, key: str) -> None:
        if self._writable:
            self._unsaved[key] = None

    def entitle(self, text: str) -> None:
        """Take the start of the Boss's first text as the session's title."""
        if self.title is None:
            self.title = " ".join(text[: 4 * _TITLE_LENGTH].split())[:_TITLE_LENGTH]
            self.put("title", self.title)

    def summarise(self, cwd: str, summary: object) -> None:
        if self._writable:
            self._summary = cwd, summary  # Of many, only the last before a commit is encoded.

    async def flush(self) -> None:
        if self._unsaved or self._summary:
            await self._commit(None)

    async def save(self, checkpoint: Checkpoint, /) -> None:
        if self.before_checkpoint:
            self.before_checkpoint(checkpoint.identity.session_id)
        if self._unsaved or self._summary:
            await self._commit(checkpoint)
        elif self.store and self._writable:
            await self.store.save(checkpoint)

    async def load(self, session_id: str, /) -> Mapping[str, bytes]:
        return await self.store.load(session_id) if self.store else {}

    async def identity_of(self, session_id: str) -> Identity | None:
        try:
            return (await self.store.find(session_id)).identity if self.store else None
        except UnknownSession:
            return None

    async def was_disposed(self, session_id: str) -> bool:
        assert self.store is not None
        event = await self.store.last_event(session_id)
        return event is not None and event["type"] == "session.disposed"

    async def _commit(self, checkpoint: Checkpoint | None) -> None:
        assert self.store is not None
        records, self._unsaved = self._unsaved, {}
        summary, self._summary = self._summary, None
        try:
            listed = summary and (summary[0], CONVERTER.unstructure(summary[1]))
            await self.store.put(self.session_id, records, summary=listed, checkpoint=checkpoint)
        except BaseException:
            self._unsaved = records | self._unsaved
            self._summary = self._summary or summary
            raise


async def read_only(store: SessionStore, session_id: str, last_calls: int | None = None) -> Records:
    """A session's records, for one who does not own it. ``last_calls`` leaves out the logs."""
    records = Records(session_id, store, read_only=True)
    await records.read(last_calls)
    return records


async def read_record(store: SessionStore, session_id: str, key: str, kind: type[T]) -> T | None:
    raw = (await store.records(session_id, key)).get(key)
    return _decode(session_id, key, raw, kind) if raw else None


async def read_folder(
    store: SessionStore, session_id: str, folder: str, kind: type[T], *, after: str = ""
) -> dict[str, T]:
    """The records in a folder by their names: all, or those ``after`` a name."""
    found = await store.records(session_id, f"{folder}/", after=f"{folder}/{after}")
    return {
        key.removeprefix(f"{folder}/"): _decode(session_id, key, raw, kind)
        for key, raw in found.items()
    }


async def _without(
    store: SessionStore, session_id: str, folders: Iterable[str]
) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    after = ""
    for folder in sorted(folders):
        found |= await store.records(session_id, after=after, before=f"{folder}/")
        after = f"{folder}/\U0010ffff"
    return found | await store.records(session_id, after=after)


async def _recent(store: SessionStore, session_id: str, last_calls: int) -> dict[str, bytes]:
    """Return all records but the logs, and of those only the last calls with their actions."""
    found = await _without(store, session_id, _LOGS)
    if calls := await store.records(session_id, "call/", last=last_calls):
        first = min(calls).replace("call/", "action/")
        found |= calls | await store.records(session_id, "action/", after=first)
    return found


def _decode(session_id: str, key: str, raw: bytes, kind: type[T]) -> T:
    try:
        return CONVERTER.structure(json.loads(raw), kind)
    except ValueError as error:
        damage = f"the record {key!r} of session {session_id} is damaged: {error}"
        raise StoreError(damage) from error
