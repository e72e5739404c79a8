"""The writes that a store commits in groups, and the form in which its log keeps them."""

from collections.abc import Iterable, Iterator

import attrs
import msgspec
import zstandard

from playcall.ports.ports import Checkpoint
from playcall.ports.wire import JsonObject
from playcall.snapshot.watches import LISTING, Topic

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[str, bytes | int | None]).decode
_decode_lines = msgspec.json.Decoder(JsonObject).decode_lines
_COMPRESS_FROM = 16 << 10
"""Bytes. Compressing gives up the GIL, which costs a shorter part more than it saves."""


@attrs.define
class HostChange:
    """What a host wants kept beside one session."""

    session_id: str
    records: dict[str, bytes | None] = attrs.Factory(dict)
    cwd_and_summary: tuple[bytes, bytes] | None = None
    pieces: dict[bytes, bytes] = attrs.Factory(dict)
    """Of large values, by digest. One that the session has already is left as it is."""


Change = Checkpoint | HostChange


def topics(changes: Iterable[Change]) -> Iterator[Topic]:
    """What the changes touch."""
    for change in changes:
        if isinstance(change, Checkpoint):
            yield Topic(change.identity.root_session_id)
        else:
            yield Topic(change.session_id)
            if change.cwd_and_summary:
                yield LISTING


def pack(checkpoint: Checkpoint) -> tuple[bytes, bytes]:
    """Return its events, a line each, and its entries as a MessagePack map.

    An entry that repeats an event, as that of an open call does, is kept as the event's index.
    A long part is a Zstandard frame, whose first bytes can begin neither JSON nor a map.
    """
    entries: dict[str, bytes | int | None] = dict(checkpoint.entries)
    places = {id(event): index for index, event in enumerate(checkpoint.events)}
    for key, value in checkpoint.entries.items():
        if id(value) in places:
            entries[key] = places[id(value)]
        elif value is not None and type(value) is not bytes:
            raise TypeError(f"the entry {key!r} is of the type {type(value).__name__}, not bytes")
    return _compressed(b"\n".join(checkpoint.events)), _compressed(_encode(entries))


def unpack_events(events: bytes) -> list[JsonObject]:
    try:
        return _decode_lines(_plain(events))
    except ValueError as error:
        raise ValueError(f"a stored trace is damaged ({error})") from error


def unpack_entries(events: bytes, entries: bytes) -> dict[str, bytes | None]:
    try:
        changed = _decode(_plain(entries)).items()
        repeats = any(isinstance(value, int) for _, value in changed)
        lines = _plain(events).split(b"\n") if repeats else []
        return {key: lines[value] if isinstance(value, int) else value for key, value in changed}
    except (ValueError, IndexError) as error:
        raise ValueError(f"a stored checkpoint is damaged ({error})") from error


def _compressed(part: bytes) -> bytes:
    if len(part) < _COMPRESS_FROM:
        return part
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(part)


def _plain(part: bytes) -> bytes:
    try:
        return zstandard.decompress(part) if part.startswith(zstandard.FRAME_HEADER) else part
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
