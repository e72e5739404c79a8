"""A store that lasts as long as the process."""

import json
from collections.abc import Mapping

import attrs
import trio

from playcall.ports.ports import Checkpoint
from playcall.ports.wire import JsonObject


@attrs.define(slots=False)
class MemoryStore:
    """Keeps every checkpoint. One made from the first few is what a crash would have left."""

    checkpoints: list[Checkpoint] = attrs.Factory(list)

    async def save(self, checkpoint: Checkpoint) -> None:
        await trio.lowlevel.checkpoint()
        self.checkpoints.append(checkpoint)

    async def load(self, session_id: str) -> Mapping[str, bytes]:
        await trio.lowlevel.checkpoint()
        entries: dict[str, bytes | None] = {}
        for checkpoint in self.checkpoints:
            if checkpoint.identity.session_id == session_id:
                entries |= checkpoint.entries
        return {key: entry for key, entry in entries.items() if entry is not None}

    @property
    def trace(self) -> list[JsonObject]:
        return [json.loads(line) for checkpoint in self.checkpoints for line in checkpoint.events]
