"""Which states and arrows of a playbook's picture were used."""

from collections import Counter, defaultdict

from playcall.machine.graph import Edge, edges
from playcall.machine.playbook import Playbook
from playcall.machine.states import FAILED, READY, PassingState
from playcall.trace.reader import Transition

# The kinds of edge that each event of the machine can take.
_TAKES = {
    "START": ("start",),
    "BOSS_INTERRUPT": ("jump",),
    "TIMEOUT": ("on_timeout",),
    "outcome": ("next",),
    "join": ("next", "on_error"),
    "failure": ("on_error",),
}


class PathTaken:
    """The visits and arrows of all the runs of one playbook in a session."""

    def __init__(self, playbook: Playbook) -> None:
        self.playbook = playbook
        self.visits = Counter[str]()
        self.arrows: set[tuple[str, str]] = set()
        self.stopped_in: str | None = None
        """The state in which the last run failed or was aborted, if it did not go on."""
        self.active: set[str] = set()
        """The states in which a running session is at work."""
        self._edges = defaultdict[str, list[Edge]](list)
        for edge in edges(playbook):
            self._edges[edge.source].append(edge)

    def follow(self, transition: Transition) -> None:
        cause, target, payload = transition
        kinds = _TAKES.get(cause["type"], ())
        source = READY if kinds in (("start",), ("jump",)) else cause.get("stateId", "")
        self.stopped_in = payload["from"] if target == FAILED else None
        if target == source and payload["state"]["quiescent"] and cause["type"] == "join":
            return  # A branch waits for the Boss.
        routes = (
            self._past_limits(edge.target, target)
            for edge in self._edges[source]
            if edge.kind in kinds and edge.outcome in (None, cause.get("guard"))
        )
        if stops := min(filter(None, routes), key=len, default=None):
            self.arrows.update(zip([source, *stops], stops, strict=False))
            state = self.playbook.states.get(target)
            branches = state.branches if state else {}
            self.visits.update([target, *branches, *[READY] * (source == READY)])

    def _past_limits(self, first: str, target: str) -> list[str]:
        """The states from ``first`` to ``target`` along ``on_limit``, if it leads there."""
        stops = [first]
        while stops[-1] != target:
            state = self.playbook.states.get(stops[-1])
            if not isinstance(state, PassingState) or state.on_limit is None:
                return []
            stops.append(state.on_limit)
        return stops
