"""Large values, kept as pieces that a root session and its descendants store only once.

A prompt contains an input rather than equals it, so a value is cut wherever its own bytes say:
the same text then gives the same pieces, whatever stands around it. In place of the value, the
store holds a reference that lists their digests.

Every write brings all its pieces, and the store skips those that it has. So nothing is remembered
here that a failed commit, a new owner or a deletion could make untrue.
"""

import contextlib
import hashlib
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import zstandard

from playcall.ports.ports import Checkpoint
from playcall.ports.wire import JsonObject
from playcall.snapshot.changes import Change, HostChange

Fetch = Callable[[str, Sequence[bytes]], Awaitable[list[bytes]]]
"""Returns those of a session's pieces that have these digests, in any order."""

_KEY = "\0text"
"""A reference is a JSON object with only this key, so it can also stand for an event."""

_START = msgspec.json.encode({_KEY: []})[:-2]
_LARGE = 32 << 10
_DIGEST = 16
_PIECES_PER_READ = 512
_BLOCK = 256 << 10
_WINDOW = 16
_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835
"""Multiplying by it makes each byte a hash of the `_WINDOW` bytes up to it, at the speed of C."""


class _Grain(NamedTuple):
    cut: re.Pattern[bytes]
    shortest: int


_COARSE = _Grain(re.compile(rb"\x5a[\x10-\x13]"), 2048)  # About one place in 16,000.
_FINE = _Grain(re.compile(rb"\x5a[\x10-\x4f]"), 256)  # And in 1,000.


class _Reference(NamedTuple):
    owner: str
    """The session that holds the pieces, and with which they are deleted."""
    digests: list[bytes]


def with_references(change: Change) -> tuple[Change, ...]:
    """Return the change with references for its large values, and before it their pieces."""
    if isinstance(change, Checkpoint):
        values = (*change.events, *change.entries.values())
    else:
        values = (*change.records.values(),)
    large = [
        it for it in values if type(it) is bytes and (len(it) >= _LARGE or it.startswith(_START))
    ]
    return _shortened(change, large) if large else (change,)


def _shortened(change: Change, large: list[bytes]) -> tuple[Change, ...]:
    owner = change.identity.root_session_id if isinstance(change, Checkpoint) else change.session_id
    holder = HostChange(owner)
    references = {id(it): _store(it, holder) for it in {id(it): it for it in large}.values()}

    def shortened(table: Mapping[str, bytes | None]) -> dict[str, bytes | None]:
        return {key: references.get(id(value), value) for key, value in table.items()}

    if isinstance(change, Checkpoint):
        events = [references.get(id(it), it) for it in change.events]
        return holder, change._replace(entries=shortened(change.entries), events=events)
    return holder, HostChange(owner, shortened(change.records), change.cwd_and_summary)


async def restore_values(values: dict[str, Any], fetch: Fetch) -> None:
    """Replace each reference among entries or records with its value."""
    for key, value in values.items():
        if value and value.startswith(_START):
            values[key] = await _join(msgspec.json.decode(value), fetch)


async def restore_events(events: list[JsonObject], fetch: Fetch) -> None:
    for index, event in enumerate(events):
        if _KEY in event:
            events[index] = msgspec.json.decode(await _join(event, fetch), type=JsonObject)


async def _join(reference: JsonObject, fetch: Fetch) -> bytes:
    owner, digests = msgspec.convert(reference.get(_KEY), _Reference)
    pieces = {}
    decompressor = zstandard.ZstdDecompressor()
    for start in range(0, len(digests), _PIECES_PER_READ):
        for packed in await fetch(owner, digests[start : start + _PIECES_PER_READ]):
            with contextlib.suppress(zstandard.ZstdError):
                # As a stream, since a damaged header could ask for any amount of memory.
                piece = decompressor.decompressobj().decompress(packed)
                pieces[_digest(piece)] = piece  # So one that is damaged counts as missing.
    if not pieces.keys() >= set(digests):
        raise ValueError(f"a stored text of session {owner} is damaged, or has just been deleted")
    return b"".join([pieces[digest] for digest in digests])


def _store(value: bytes, holder: HostChange) -> bytes:
    compress = zstandard.ZstdCompressor(level=1).compress
    digests = []
    for piece in _pieces(memoryview(value)):
        digests.append(digest := _digest(piece))
        if digest not in holder.pieces:
            holder.pieces[digest] = compress(piece)
    return msgspec.json.encode({_KEY: _Reference(holder.session_id, digests)})


def _pieces(value: memoryview) -> list[memoryview]:
    """Copies of a text differ at their ends. Small pieces there keep what is stored anew small."""
    first, *rest = _cut(value, _COARSE)
    last = _cut(rest.pop(), _FINE) if rest else ()
    return [*_cut(first, _FINE), *rest, *last]


def _cut(value: memoryview, grain: _Grain) -> Iterator[memoryview]:
    done = 0
    for start in range(0, len(value), _BLOCK):
        block = value[start : start + _BLOCK + 2 * _WINDOW]  # Its first bytes hash too few.
        mixed = int.from_bytes(block, "little") * _MIXER
        hashes = mixed.to_bytes(len(block) + _WINDOW, "little")
        while found := grain.cut.search(
            hashes, max(done + grain.shortest - start, 2 * _WINDOW - 1), len(block)
        ):
            yield value[done : (done := start + found.start())]
    yield value[done:]


def _digest(piece: bytes | memoryview) -> bytes:
    return hashlib.sha256(piece).digest()[:_DIGEST]
