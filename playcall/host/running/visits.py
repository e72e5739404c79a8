"""The default limit on visits, for a loop of agent states that has no ``max_visits``."""

from collections.abc import Iterator

import attrs

from playcall._wording import shorten
from playcall.files import Fault
from playcall.host.errors import VisitLimitReached
from playcall.host.planning.library import Source, locate
from playcall.host.planning.plan import Plan
from playcall.host.records import Records
from playcall.host.settings import MAX_VISITS
from playcall.machine.loops import runaway_loops
from playcall.machine.states import AgentState, BaseState
from playcall.ports.current import CallInfo


@attrs.frozen
class _Count:
    visits: int
    step_id: int | None
    """The latest visit. After a question or a crash, its step calls again under the same id."""


class VisitCounter:
    """Counts visits in the session's records, so that a crash does not start them afresh."""

    def __init__(self, plan: Plan, records: Records, limit: int) -> None:
        self._plan = plan
        self._records = records
        self._limit = limit
        self._sessions = dict(records.under("visits", dict[str, _Count]))

    def count(self, call: CallInfo) -> VisitLimitReached | None:
        """Count the visit that a call belongs to, or say that it is one too many.

        The count of every state of the playbook then starts again, for whoever resumes it.
        """
        playbook, state_id = self._plan.entries[call.identity.playbook_id].playbook, call.state_id
        if state_id not in playbook.looping or call.attempt > 1:
            return None
        assert state_id is not None
        if not _uses_agents(playbook.working[state_id], self._plan):
            return None
        counts = self._sessions.setdefault(call.identity.session_id, {})
        before = counts.get(state_id, _Count(0, None))
        visit = call.item.visit if call.item else call.step_id
        if before.step_id == visit:
            return None
        if exhausted := before.visits >= self._limit:
            counts.clear()
        else:
            counts[state_id] = _Count(before.visits + 1, visit)
        self._records.put(f"visits/{call.identity.session_id}", counts)
        if not exhausted:
            return None
        return VisitLimitReached(
            f"{state_id} has had {before.visits} visits in a loop with no `max_visits`; "
            f"a resume allows {self._limit} more"
        )


def loop_warnings(plan: Plan) -> Iterator[Fault]:
    """Point at each loop of agent states that only the default limit would stop."""
    for entry in plan.entries.values():
        playbook = entry.playbook
        for loop in runaway_loops(playbook, {**playbook.options, **entry.options}, MAX_VISITS):
            if paid := [it for it in loop if _uses_agents(playbook.states[it], plan)]:
                names = shorten(", ".join(loop), 100)
                message = f"a run stops after {MAX_VISITS} visits to this loop ({names})"
                fault = Fault(("states", paid[0]), message, "set `max_visits`")
                yield locate(fault, Source(playbook, entry.path))


def _uses_agents(state: BaseState, plan: Plan) -> bool:
    parts = (state.work, *state.branches.values())
    if any(it.nests for it in parts):  # Each call begins a new session, with counts of its own.
        return bool(plan.players or plan.captain)
    return any(isinstance(it, AgentState) for it in parts)
