"""Many sessions' changes as the two arguments of ``commit_batch``: JSON rows, and their bytes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from playcall.ports.ports import Checkpoint
from playcall.snapshot.blocks import pack
from playcall.snapshot.changes import Change, HostChange, identity_columns, topics
from playcall.snapshot.watches import Topic

MAX_BYTES = 500_000_000
"""Postgres takes no message above 1 GB."""


class _Indexed(msgspec.Struct):
    status: Any = None
    due: Any = None


class Batch:
    def __init__(self, **rows: list[Any]) -> None:
        self.rows: defaultdict[str, list[Any]] = defaultdict(list, rows)
        self._parts: list[bytes] = []
        self._size = 0

    def span(self, data: bytes) -> tuple[int, int]:
        """Add bytes, and return what stands for them in a row."""
        self._parts.append(data)
        start = self._size
        self._size += len(data)
        return start, len(data)

    def add(self, changes: Sequence[Change]) -> None:
        self._add_checkpoints([it for it in changes if isinstance(it, Checkpoint)])
        self._add_host_changes(others := [it for it in changes if isinstance(it, HostChange)])
        self.touches(topics(others))  # The server knows those of checkpoints.

    def touches(self, touched: Iterable[Topic]) -> None:
        self.rows["topics"] += map(topic_name, touched)

    def encode(self) -> tuple[str, bytes]:
        if self._size > MAX_BYTES:
            raise ValueError(f"one write may hold {MAX_BYTES:,} bytes, and this has {self._size:,}")
        rows = {kind: rows for kind, rows in self.rows.items() if rows}
        return msgspec.json.encode(rows).decode(), b"".join(self._parts)

    def _add_checkpoints(self, checkpoints: Iterable[Checkpoint]) -> None:
        sessions = {}
        for block in pack(checkpoints):
            log = []
            for (who, status, _, _), place in block.places:
                sessions[who.session_id] = (*identity_columns(who), status)
                if place is None:
                    self.rows["touch"].append(who.session_id)
                else:
                    log.append((who.session_id, who.root_session_id if who.depth else None))
            if log:
                self.rows["blocks"].append((self.span(block.events), self.span(block.entries), log))
        self.rows["sessions"] += sessions.values()

    def _add_host_changes(self, changes: Sequence[HostChange]) -> None:
        # A statement may change a row only once, so only the last value of each is sent.
        records = {(it.session_id, key): new for it in changes for key, new in it.records.items()}
        for (session_id, key), value in records.items():
            row = session_id, self.span(key.encode())
            if value is None:
                self.rows["dropped_records"].append(row)
            else:
                self.rows["records"].append((*row, self.span(value)))
        summaries: dict[str, tuple[bytes, bytes]] = {}
        for change in changes:
            self.rows["touch"].append(change.session_id)
            for digest, piece in change.pieces.items():
                self.rows["pieces"].append((change.session_id, self.span(digest), self.span(piece)))
            if change.cwd_and_summary:
                summaries.pop(change.session_id, None)
                summaries[change.session_id] = change.cwd_and_summary
        for session_id, (cwd, summary) in summaries.items():
            indexed = msgspec.json.decode(summary, type=_Indexed)
            due = indexed.due if isinstance(indexed.due, int | float) else None
            spans = self.span(cwd), self.span(summary)
            self.rows["summaries"].append((session_id, *spans, indexed.status, due))


def topic_name(topic: Topic) -> str:
    if topic.root_id is None:
        return "listing"
    return f"inbox {topic.root_id}" if topic.inbox else f"session {topic.root_id}"
