"""Notices a participant that waits or repeats itself to no effect. It never counts turns."""

import heapq
import itertools
from collections import deque
from collections.abc import Hashable, Mapping, Sequence

import attrs
from attrs.validators import gt

from playcall.harness.computer_use.actions import Action, fingerprint, is_idle
from playcall.harness.computer_use.ports import Observation

_HINT_FROM = 3
_LOADING_TURNS = 2
_RECENT_TURNS = 3
_SCROLL_BUCKET = 200
_DEPTH, _MEMBERS, _STRING, _TOTAL = 6, 64, 256, 8192

_HINT = (
    "Your last few turns changed nothing that can be seen. If something is still loading, it is "
    "fine to wait. Otherwise try another way, or stop and say what is in your way."
)


@attrs.frozen
class Limits:
    idle_steps: int = attrs.field(default=24, validator=gt(0))
    no_progress_steps: int = attrs.field(default=20, validator=gt(0))


class Backstop:
    def __init__(self, limits: Limits, first: Observation) -> None:
        self._limits = limits
        self._key = _progress_key(first)
        self._recent: deque[Hashable] = deque(maxlen=_RECENT_TURNS)
        self._idle = self._stuck = 0
        self._loading_turns = _LOADING_TURNS

    def take(self, actions: Sequence[Action], after: Observation) -> tuple[bool, bool]:
        """Take in a turn, and return whether it was idle and whether it made no progress."""
        key, attempt = _progress_key(after), tuple(map(fingerprint, actions))
        moved, idle = key != self._key, all(map(is_idle, actions))
        stuck = not moved and attempt in self._recent
        if not idle:
            self._idle, self._loading_turns = 0, _LOADING_TURNS
        elif moved and self._loading_turns:  # A loading page is worth waiting for; a clock is not.
            self._idle, self._loading_turns = 0, self._loading_turns - 1
        else:
            self._idle += 1
        self._stuck = self._stuck + 1 if stuck else 0
        self._key = key
        self._recent.append(attempt)
        return idle, stuck

    @property
    def hint(self) -> str | None:
        return _HINT if max(self._idle, self._stuck) >= _HINT_FROM else None

    @property
    def tripped(self) -> str | None:
        """Why the participant must stop, if it must."""
        if self._idle >= self._limits.idle_steps:
            return f"It only waited and looked, {self._idle} times in a row."
        if self._stuck >= self._limits.no_progress_steps:
            return f"It repeated itself {self._stuck} times in a row, and nothing changed."
        return None


def _progress_key(seen: Observation) -> Hashable:
    state = seen.state_signature if seen.app_state is None else _outline(seen.app_state)
    return state, None if seen.scroll_y is None else seen.scroll_y // _SCROLL_BUCKET


def _outline(value: object, room: int = _TOTAL, above: tuple[int, ...] = ()) -> str:
    """Spell any state in bounded time and space, whatever the order of its keys."""
    if isinstance(value, Mapping):
        members = [(key, value[key]) for key in heapq.nsmallest(_MEMBERS, value, key=str)]
    elif isinstance(value, list | tuple | deque):
        members = [("", member) for member in itertools.islice(value, _MEMBERS)]
    else:
        return repr(value[:_STRING]) if isinstance(value, str) else repr(value)[:_STRING]
    if len(above) >= _DEPTH or id(value) in above:
        return "..."
    text = "["
    for key, member in members:
        if len(text) >= room:
            break
        text += f"{key}:{_outline(member, room - len(text), (*above, id(value)))},"
    return f"{text}]"[:room]
