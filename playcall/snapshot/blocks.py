"""The form in which a store keeps checkpoints: those that commit together, compressed together.

Sessions of one playbook write much the same events, and a commit costs what it has to flush.
"""

import threading
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec
import zstandard

from playcall.ports.ports import Checkpoint
from playcall.ports.wire import JsonObject

UNREADABLE = (ValueError, IndexError, msgspec.DecodeError)
"""What decoding damaged bytes raises. In msgspec 0.19 the last is not a ValueError."""

_BLOCK_BYTES = 128 << 10
"""Before compression. To read one checkpoint is to read its block, so only one alone is larger."""

_encode = msgspec.msgpack.Encoder().encode
_decode_list = msgspec.msgpack.Decoder(list[bytes]).decode
_decode_entries = msgspec.msgpack.Decoder(dict[str, bytes | None]).decode
_decode_lines = msgspec.json.Decoder(JsonObject).decode_lines
_ENTRY_TYPES = frozenset([bytes, type(None)])


class _Zstandard(threading.local):
    """Making one costs as much as using it, and threads cannot share it."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstandard()


class Block(NamedTuple):
    """Each part is a Zstandard frame of a MessagePack list, with an item for each place."""

    places: list[tuple[Checkpoint, int | None]]
    """Each checkpoint and its place. An empty one has none, as it gets no row in the log."""
    size: int
    events: bytes
    entries: bytes


def pack(checkpoints: Iterable[Checkpoint]) -> Iterator[Block]:
    """Yield the blocks that hold these checkpoints, in their order."""
    places: list[tuple[Checkpoint, int | None]] = []
    all_events: list[bytes] = []
    all_entries: list[bytes] = []
    room = _BLOCK_BYTES

    def block() -> Block:
        parts = (_zstd.compressor.compress(_encode(it)) for it in (all_events, all_entries))
        return Block(places, len(all_events), *parts)

    for checkpoint in checkpoints:
        _, _, changed, lines = checkpoint
        if not changed and not lines:
            places.append((checkpoint, None))
            continue
        if not _ENTRY_TYPES.issuperset(map(type, changed.values())):
            raise TypeError("each entry of a checkpoint must be bytes or None")
        events, entries = b"\n".join(lines), _encode(dict(changed))
        if (size := len(events) + len(entries)) > room and all_events:
            yield block()
            places, all_events, all_entries, room = [], [], [], _BLOCK_BYTES
        places.append((checkpoint, len(all_events)))
        all_events.append(events)
        all_entries.append(entries)
        room -= size
    if places:
        yield block()


def events_at(part: bytes, place: int | None) -> list[JsonObject]:
    """With no place, the part is a row of store format 1, which is only lines of JSON."""
    try:
        return _decode_lines(part if place is None else _items(part)[place])
    except UNREADABLE as error:
        raise ValueError(f"a stored trace is damaged ({error})") from error


def entries_at(part: bytes, place: int) -> dict[str, bytes | None]:
    try:
        return _decode_entries(_items(part)[place])
    except UNREADABLE as error:
        raise ValueError(f"a stored checkpoint is damaged ({error})") from error


def without(part: bytes, places: Collection[int]) -> bytes:
    """Return the part with nothing left in these places. Of a damaged one, nothing is left."""
    try:
        items = [b"" if place in places else it for place, it in enumerate(_items(part))]
    except UNREADABLE:
        return b""
    return _zstd.compressor.compress(_encode(items))


def _items(part: bytes) -> list[bytes]:
    # As a stream, since a damaged header could ask for any amount of memory.
    stream = _zstd.decompressor.decompressobj()
    try:
        plain = stream.decompress(part)
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    if not stream.eof:
        raise ValueError("it is cut short")
    return _decode_list(plain)
