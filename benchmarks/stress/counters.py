"""The counters. None asks playcall whether all is well: they read what it left behind."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from tests.support.processes import is_running, running_in

VIOLATIONS = ("unpaired", "repeated", "lost", "leaked")
_EDGES = {
    **{
        f"{call}.{edge}": edge == "started"
        for call in ("player.call", "judge.call", "captain.call", "playbook.call", "apply")
        for edge in ("started", "finished")
    },
    "boss.input.received": True,
    "boss.input.settled": False,
}


@dataclass
class Counts:
    """What one scenario did, and what went wrong in it."""

    held: int = 0
    """The most sessions or participants at once."""
    steps: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    unpaired: int = 0
    repeated: int = 0
    lost: int = 0
    leaked: int = 0
    problems: Counter[str] = field(default_factory=Counter)
    """Whatever else fails the run, such as an error that nobody injected."""
    figures: dict[str, float] = field(default_factory=dict)

    def check(self, holds: object, problem: str) -> None:
        if not holds:
            self.problems[problem] += 1


class Pairs:
    """Follows traces. A start without a finish is unpaired, and so is the reverse."""

    __slots__ = ("_counts", "_open", "_sequences")

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._open: set[tuple[str, object]] = set()
        self._sequences: dict[str, int] = {}

    def add(self, event: Mapping[str, Any]) -> None:
        session = event["sessionId"]
        if event["sequence"] != self._sequences.get(session, 0) + 1:
            self._counts.problems["a trace skips or repeats a sequence number"] += 1
        self._sequences[session] = event["sequence"]
        if (starts := _EDGES.get(event["type"])) is not None:
            key = session, event.get("callId") or event["turnId"]
            self._counts.unpaired += starts == (key in self._open)
            (self._open.add if starts else self._open.discard)(key)

    def close(self) -> None:
        self._counts.check(self._sequences, "no trace was heard")
        self._counts.unpaired += len(self._open)


class Effects:
    """Follows the work of a session, in which each state does the steps 1, 2, 3 and so on."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._excused: Counter[tuple[str, int]] = Counter()
        self.last: Counter[str] = Counter()

    def add(self, state: str, step: int) -> None:
        last = self.last[state]
        if step > last:
            self.last[state] = step
            self._counts.steps += 1
            self._counts.lost += step - last - 1
        elif step < last or not (self._pardon(state, step) or self._pardon(state, step - 1)):
            self._counts.repeated += 1

    def excuse(self, state: str) -> None:
        """Let the step in flight run once more. It may not have had its effect yet."""
        self._excused[state, self.last[state]] += 1

    def close(self, states: Iterable[str], steps: int) -> None:
        """Each of the states should have done this many steps."""
        for state in states:
            self._counts.lost += max(0, steps - self.last[state])
            self._counts.repeated += max(0, self.last[state] - steps)

    def _pardon(self, state: str, last: int) -> bool:
        if found := self._excused[state, last] > 0:
            self._excused[state, last] -= 1
        return found


def count_leaks(folder: Path, known: Iterable[psutil.Process] = (), patience: float = 0) -> int:
    """Count the processes that work in the folder, or are among ``known``, and then end them."""
    deadline, known = time.monotonic() + patience, list(known)

    def alive() -> set[psutil.Process]:
        others = (each for each in known if each.is_running() and is_running(each.pid))
        return {*running_in(folder), *others}

    while (leaked := alive()) and time.monotonic() < deadline:
        time.sleep(0.05)
    left = leaked
    while left:  # They may be forking.
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        left = alive()
    return len(leaked)
