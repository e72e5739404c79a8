"""The way that runs took through one playbook."""

from collections import Counter, defaultdict

from playcall.machine.graph import Edge, edges
from playcall.machine.playbook import Playbook
from playcall.machine.states import AWAIT_REPLY, FAILED, READY, ParallelState, PassingState
from playcall.ports.wire import JsonObject

_EDGE_KINDS = {
    "START": "start",
    "BOSS_INTERRUPT": "jump",
    "outcome": "next",
    "join": "next",
    "failure": "on_error",
}


def position_of(transition: JsonObject) -> str:
    """The state or group that a transition leads to. A run that asks is in the state that asks."""
    value = transition["state"]["value"]
    if value == AWAIT_REPLY:
        value = transition["pendingBossQuestions"][0]["questionId"]
    return value if isinstance(value, str) else str(next(iter(value)))


class Path:
    def __init__(self, playbook: Playbook) -> None:
        self.playbook = playbook
        self.visits = Counter[str]()
        self.arrows = Counter[tuple[str, str]]()
        self.at = READY
        """Where the last run is, or stopped."""
        self.stopped = False
        self._edges = defaultdict[str, list[Edge]](list)
        for edge in edges(playbook):
            self._edges[edge.source].append(edge)
        self._attempts = 0
        self._branch_failed = False

    def follow(self, transition: JsonObject) -> None:
        cause, target = transition["event"], position_of(transition)
        kind = _EDGE_KINDS.get(cause["type"])
        source = READY if kind in ("start", "jump") else cause.get("stateId", "")
        self.stopped = target == FAILED
        if kind == "on_error" and self._is_restart(source):
            return
        if source not in (READY, self.at):
            self._branch_failed |= kind == "on_error"
            return
        if cause["type"] == "join" and self._branch_failed:
            kind = "on_error"
        self._attempts, self._branch_failed = 0, False
        if cause["type"] == "join" and transition.get("pendingBossQuestions") and target == source:
            return
        for edge in self._edges[source]:
            if edge.kind == kind and edge.outcome in (None, cause.get("guard")):
                stops = self._past_limits(edge.target, target)
                if stops and (edge.target == target or not self._direct(source, target, edge)):
                    self._enter(source, stops)
                    return

    def _is_restart(self, state_id: str) -> bool:
        restart = self.playbook.working[state_id].restart
        self._attempts += 1
        return bool(restart and self._attempts < restart.attempts and not self.stopped)

    def _direct(self, source: str, target: str, like: Edge) -> bool:
        return any(
            (edge.kind, edge.outcome, edge.target) == (like.kind, like.outcome, target)
            for edge in self._edges[source]
        )

    def _past_limits(self, first: str, target: str) -> list[str]:
        """The states from ``first`` to ``target`` along ``on_limit``, if that is a way."""
        stops = [first]
        while stops[-1] != target:
            state = self.playbook.states.get(stops[-1])
            if not isinstance(state, PassingState) or state.on_limit is None:
                return []
            stops.append(state.on_limit)
        return stops

    def _enter(self, source: str, stops: list[str]) -> None:
        self.arrows.update(zip([source, *stops], stops, strict=False))
        if stops[-1] != FAILED:
            self.at = stops[-1]
        state = self.playbook.states.get(stops[-1])
        self.visits.update([stops[-1], *[READY] * (source == READY)])
        self.visits.update(list(state.parallel) if isinstance(state, ParallelState) else [])
