"""The snapshot that a host keeps between boundaries."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import attrs
from msgspec import to_builtins

from playcall.machine.playbook import Playbook
from playcall.machine.position import Position, descriptor, pending_child, pending_questions
from playcall.ports.errors import SnapshotError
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

SCHEMA = 3


@attrs.frozen
class _DigestedMachine(StoredMachine):
    digest: str = attrs.field(kw_only=True)


@attrs.frozen
class _Snapshot:
    schema_version: int
    playbook_id: str
    machine: _DigestedMachine
    role_resume_tokens: dict[str, str]
    sequences: Sequences
    state: dict[str, Any]
    pending_boss_questions: list[Any]
    suspended_call: dict[str, Any] | None = None


def encode_snapshot(playbook: Playbook, saved: SavedSession) -> JsonObject:
    position = saved.position
    machine = head_json(position) | {
        "identity": saved.identity,
        "steps": to_builtins(position.steps),
        "context": position.context,
        "visits": position.visits,
        "unsent": to_builtins(saved.unsent),
    }
    if (fan := position.fan) is not None:
        machine["values"] = fan.values
        machine["items"] = {str(item.index): to_builtins(item) for item in fan.items}
    snapshot: JsonObject = to_json(
        {
            "schemaVersion": SCHEMA,
            "playbookId": playbook.id,
            "machine": machine,
            "roleResumeTokens": saved.tokens,
            "sequences": saved.sequences,
            **_host_view(playbook, position),
        }
    )
    snapshot["machine"]["digest"] = _digest(snapshot)
    return snapshot


def decode_snapshot(playbook: Playbook, snapshot: object) -> SavedSession:
    """Read a snapshot, or raise SnapshotError with the reason why it cannot be restored."""
    if not isinstance(snapshot, Mapping):
        raise SnapshotError(f"a snapshot is a dict, not {type(snapshot).__name__}")
    if (version := snapshot.get("schemaVersion")) != SCHEMA:
        raise SnapshotError(f"the snapshot's schemaVersion is {version!r}; only {SCHEMA} is read")
    if (owner := snapshot.get("playbookId", playbook.id)) != playbook.id:
        raise SnapshotError(f"the snapshot is of the playbook {owner!r}, not {playbook.id!r}")
    require_format(snapshot.get("machine"), "the snapshot")
    decoded = decode(snapshot, _Snapshot, "the snapshot")

    saved = reconcile(
        playbook, decoded.machine.saved(decoded.role_resume_tokens, decoded.sequences)
    )
    if saved.position.running or saved.position.phase == "done":
        raise SnapshotError("the snapshot's state is not one that a session rests in")
    shown = _host_view(playbook, saved.position)
    # The pending questions are left to the digest: an edit may change who asks, or the source.
    for key in ("state", "suspendedCall"):
        if snapshot.get(key) != shown.get(key):
            raise SnapshotError(
                f"the snapshot's {key} does not match what it restores to in {saved.position.at}"
            )
    if decoded.machine.digest != _digest(to_json(snapshot)):
        raise SnapshotError(
            "the snapshot was altered after it was taken: its digest does not match"
        )
    return saved


def _host_view(playbook: Playbook, position: Position) -> JsonObject:
    """The members that tell a host about the machine. All follow from it."""
    shown = {
        "state": descriptor(position),
        "pendingBossQuestions": to_json(pending_questions(playbook, position)),
    }
    if child := pending_child(position):
        shown["suspendedCall"] = {"stateId": position.at, **to_builtins(child)}
    return shown


def _digest(snapshot: JsonObject) -> str:
    machine = {key: value for key, value in snapshot["machine"].items() if key != "digest"}
    canonical = json.dumps({**snapshot, "machine": machine}, sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()
