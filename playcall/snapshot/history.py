"""Finding, in a session's checkpoints, the moments at which it entered a state."""

from collections.abc import Iterable

import msgspec

from playcall.ports.wire import JsonObject

FORKED_FROM = "forkedFrom"
"""In the first transition of a fork, the id of the session that it was forked from."""

_GOING_ON = ("RESUME", "BOSS_REPLY", "init", "roused")


class _Step(msgspec.Struct):
    attempt: int = 1


class Head(msgspec.Struct):
    """What is needed here of a checkpoint's ``head`` entry."""

    at: str = ""
    phase: str = "ready"
    serial: int = 0
    steps: dict[str, _Step] = {}
    tokens: dict[str, str] = {}


read_head = msgspec.json.Decoder(Head).decode


def entry_into(before: Head, after: Head, events: Iterable[JsonObject]) -> int | None:
    """If a checkpoint began a visit to a state, return the sequence of that transition's event.

    A new attempt, a resume and an answer all belong to the visit that is under way.
    """
    if after.serial == before.serial or after.phase == "done":
        return None
    step = after.steps.get(after.at)
    is_fresh = after.at != before.at or (step is not None and step.attempt == 1)
    for event in events:
        if event["type"] == "fsm.transition":
            cause = event["payload"]["event"]
            moved_on = is_fresh if cause["type"] == "failure" else cause["type"] not in _GOING_ON
            if FORKED_FROM in cause or (moved_on and after.phase != "failed"):
                return int(event["sequence"])
    return None
