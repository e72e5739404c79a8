"""The exits of a state in a dry run, and which of them leads soonest to success."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from playcall.machine.conditions import holds
from playcall.machine.graph import edges
from playcall.machine.playbook import Playbook
from playcall.machine.states import Condition, FinalState, Next
from playcall.ports.errors import WorkflowError
from playcall.ports.wire import Json

ERROR = "error"
TIMEOUT = "timeout"


class Exit(NamedTuple):
    """An outcome, and where it leads. That of a parallel branch leads nowhere."""

    outcome: str
    target: str | None = None
    assumed: bool = False
    """Whether only a real reply or a real script could say that it leads there."""

    def __str__(self) -> str:
        return f"{self.outcome} → {self.target}" if self.target else self.outcome


def exits_of(
    outcome: str,
    route: Next | None,
    scope: Mapping[str, Json],
    agent_fields: frozenset[str],
    unknown: Callable[[Condition, Mapping[str, Json]], bool],
) -> Iterator[Exit]:
    """Yield the one exit that an outcome takes, or several if a condition is ``unknown``."""
    if route is None or isinstance(route, str):
        yield Exit(outcome, route)
        return
    doubt = False
    for rule in route:
        if rule.when is not None and unknown(rule.when, scope):
            doubt = True
            yield Exit(outcome, rule.to, doubt)
            continue
        try:
            taken = rule.when is None or holds(rule.when, scope, agent_fields)
        except WorkflowError:
            if not doubt:
                yield Exit(outcome, "failed")
            return
        if taken:
            yield Exit(outcome, rule.to, doubt)
            return


def distances(playbook: Playbook) -> dict[str, int]:
    """Steps from each state to a success. Any such path beats one that needs a mishap."""
    every = edges(playbook)
    finals = {name: it.final for name, it in playbook.states.items() if isinstance(it, FinalState)}
    found: dict[str, int] = {}
    attempts = [
        ("success", {"next"}),
        ("success", {"next", "on_limit", "on_timeout"}),
        ("failure", {"next"}),
    ]
    for rank, (ending, kinds) in enumerate(attempts):
        sources = defaultdict(list)
        for edge in every:
            if edge.kind in kinds:
                sources[edge.target].append(edge.source)
        reach = {name: rank * len(every) for name, final in finals.items() if final == ending}
        queue = deque(reach)
        while queue:
            state_id = queue.popleft()
            for source in sources[state_id]:
                if source not in reach:
                    reach[source] = reach[state_id] + 1
                    queue.append(source)
        found = reach | found
    return found
