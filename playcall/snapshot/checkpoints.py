"""A session's checkpoints: what changed since the last one, and how they are read back.

A store holds a session as entries. ``head`` is small and written each time. The rest are tables
whose rows are written only when they change: ``context/<field>``, ``visits/<state>``,
``steps/<step key>``, and ``open/<call>`` for each trace event whose finish has not come yet.
During a fan-out, ``values`` is its list, and ``items/<index>`` each item that has left the window.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs
import msgspec
from msgspec.structs import replace

from playcall.machine.playbook import Playbook
from playcall.machine.position import FanOut, ItemLog, Position
from playcall.machine.states import FinalState
from playcall.ports.errors import SnapshotError
from playcall.ports.ports import Checkpoint, CheckpointStatus, Store
from playcall.ports.wire import JsonObject, to_json
from playcall.snapshot.compatibility import reconcile
from playcall.snapshot.saved import (
    SavedSession,
    Sequences,
    StoredMachine,
    decode,
    head_json,
    require_format,
)

_TABLES = ("context", "visits", "steps", "open", "items")
_CALLS = ("player.call", "captain.call", "judge.call", "playbook.call", "apply")
_STARTS = frozenset(f"{call}.started" for call in _CALLS)
_FINISHES = frozenset(f"{call}.finished" for call in _CALLS)
_UNSTORED = Position("", "ready", {}, {}, {}, 0)
_NOTHING: Mapping[str, Any] = {}
_encode = msgspec.json.Encoder().encode


@attrs.frozen
class _StoredSession(StoredMachine):
    tokens: dict[str, str] = attrs.field(kw_only=True)
    sequences: Sequences = attrs.field(kw_only=True)
    open: dict[str, dict[str, Any]] = attrs.field(kw_only=True)
    turn_id: int | None = attrs.field(kw_only=True)


class LoadedSession(NamedTuple):
    """A stored session, with what its process was in the middle of."""

    saved: SavedSession
    unfinished: list[JsonObject]
    """The trace events whose finish never came, oldest first."""
    turn_id: int | None


@attrs.define(eq=False, weakref_slot=False)
class Checkpointer:
    """Writes one session to its store, each time only what has changed, and reads it back."""

    _playbook: Playbook
    _store: Store
    _events: list[bytes] = attrs.Factory(list)
    _opened: dict[str, bytes | None] = attrs.Factory(dict)
    """The changes to the ``open`` table that no checkpoint has taken yet."""
    _turn_id: int | None = None
    _position: Position | None = None
    _stored: Position = _UNSTORED
    """That position as the store has it, which differs if a load fitted it to a new playbook."""
    _unconfirmed: tuple[Checkpoint, Position] | None = None

    async def load(self, session_id: str) -> LoadedSession | None:
        if not (entries := await self._store.load(session_id)):
            return None
        stored = _decode(entries, f"the stored session {session_id}")
        saved = reconcile(self._playbook, stored.saved(stored.tokens, stored.sequences))
        self._position = saved.position
        self._stored = replace(saved.position, context=stored.context, visits=stored.visits)
        unfinished = sorted(stored.open.values(), key=lambda event: event["sequence"])
        return LoadedSession(saved, unfinished, stored.turn_id)

    def record(self, event: JsonObject) -> None:
        """Keep a trace event for the next checkpoint, as it is before any sink sees it."""
        self._events.append(line := _encode(event))
        self._turn_id = event.get("turnId")
        kind = event["type"]
        if kind in _STARTS:
            self._opened[f"open/{event['callId']}"] = line
        elif kind in _FINISHES:
            if self._opened.pop(key := f"open/{event['callId']}", None) is None:
                self._opened[key] = None
        elif kind == "boss.input.received":
            self._opened["open/turn"] = line
        elif kind == "boss.input.settled":
            self._opened["open/turn"] = None

    @property
    def is_confirmed(self) -> bool:
        """Whether the store is known to have every event so far."""
        return not (self._events or self._unconfirmed)

    def is_behind(self, position: Position) -> bool:
        """Whether a crash now would lose a move. In ``ready`` none has been made."""
        return position is not self._position and position.phase != "ready"

    async def save(self, current: Callable[[], SavedSession]) -> None:
        """Store a checkpoint. If that fails, the next one will hold these changes too."""
        if self._unconfirmed:
            await self._recheck(*self._unconfirmed)
        if unconfirmed := self._take(current()):
            self._unconfirmed = checkpoint, position = unconfirmed
            await self._store.save(checkpoint)
            self._position = self._stored = position
            self._unconfirmed = None

    def _take(self, saved: SavedSession) -> tuple[Checkpoint, Position] | None:
        """Make a checkpoint of all that is new, if anything is."""
        position, old = saved.position, self._stored
        if not self._events and not self.is_behind(position):
            return None
        head = head_json(position)
        head["sequences"] = saved.sequences
        head["turnId"] = self._turn_id
        head["tokens"] = saved.tokens
        if not (forked := position.forked):
            head["steps"] = position.steps
        entries: dict[str, bytes | None] = {"head": _encode(head), **self._opened}
        if old is _UNSTORED:
            entries["identity"] = _encode(to_json(saved.identity))
        if old.context is not position.context:
            _add_changes(entries, "context", old.context, position.context)
        if old.visits is not position.visits:
            _add_changes(entries, "visits", old.visits, position.visits)
        if forked or old.forked:
            _add_changes(entries, "steps", _branches(old), _branches(position))
        if old.fan is not position.fan:
            _add_fan_out(entries, old.fan, position.fan)
        events, self._events, self._opened = self._events, [], {}
        return Checkpoint(saved.identity, self._status(position), entries, events), position

    async def _recheck(self, checkpoint: Checkpoint, position: Position) -> None:
        """A save that raised or was cancelled may still have landed, and must not land twice."""
        stored = await self._store.load(checkpoint.identity.session_id)
        if all(stored.get(key) == entry for key, entry in checkpoint.entries.items()):
            self._position = self._stored = position
        else:
            lost = {k: it for k, it in checkpoint.entries.items() if k.startswith("open/")}
            self._opened = lost | self._opened
            self._events[:0] = checkpoint.events
        self._unconfirmed = None

    def _status(self, position: Position) -> CheckpointStatus:
        match position.phase:
            case "busy" | "calling":
                return "running"
            case "done":
                final = self._playbook.states[position.at]
                assert isinstance(final, FinalState)
                return "succeeded" if final.final == "success" else "ended"
            case at_rest:
                return at_rest


def _branches(position: Position) -> Mapping[Any, Any]:
    return position.steps if position.forked else _NOTHING


def _add_changes(
    entries: dict[str, bytes | None], table: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> None:
    for key, value in new.items():
        if old.get(key, _NOTHING) is not value:
            entries[f"{table}/{key}"] = value if type(value) is bytes else _encode(value)
    for key in old:
        if key not in new:
            entries[f"{table}/{key}"] = None


def read_entries(entries: Mapping[str, bytes], what: str) -> SavedSession:
    """A session as these entries have it, not yet checked against its playbook."""
    stored = _decode(entries, what)
    return stored.saved(stored.tokens, stored.sequences)


def _decode(entries: Mapping[str, bytes], what: str) -> _StoredSession:
    data = _assemble(entries, what)
    require_format(data, what)
    return decode(data, _StoredSession, what)


def _add_fan_out(entries: dict[str, bytes | None], old: FanOut | None, new: FanOut | None) -> None:
    if old is not None and (new is None or new.number != old.number):
        entries["values"] = None
        entries.update(dict.fromkeys(f"items/{item.index}" for item in old.items))
        old = None
    if new is not None:
        if old is None:
            entries["values"] = _encode(new.values)
        for item in new.items.since(old.items if old else ItemLog()):
            entries[f"items/{item.index}"] = _encode(item)


def _assemble(entries: Mapping[str, bytes], what: str) -> JsonObject:
    data: JsonObject = {table: {} for table in _TABLES}
    head: JsonObject = {}
    for key, entry in entries.items():
        table, _, row = key.partition("/")
        try:
            if key == "head":
                head = msgspec.json.decode(entry, type=dict)
            elif table in _TABLES:
                data[table][row] = msgspec.json.decode(entry)
            else:
                data[key] = msgspec.json.decode(entry)
        except msgspec.MsgspecError as error:
            raise SnapshotError(f"{what} is damaged at {key}: {error}") from None
    return data | head
