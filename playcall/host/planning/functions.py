"""The Python functions that a plan needs, as agents and as steps.

A stored session keeps only their names. One that is ``module:name`` is imported, and any other has
to be handed over again by whoever reopens the session.
"""

import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from typing import Any, NamedTuple, TypeAlias

import attrs

from playcall.agents.function import AgentFunction, as_function
from playcall.agents.spec import AgentSpec
from playcall.files import Fault, ValidationError
from playcall.host.errors import FunctionsMissing
from playcall.host.planning.config import CAPTAIN
from playcall.host.planning.plan import Plan, Player
from playcall.machine.graph import post_order
from playcall.machine.states import CallState, FunctionState
from playcall.ports.errors import with_type

AgentChoice: TypeAlias = str | AgentSpec | AgentFunction
Functions: TypeAlias = Mapping[str, Any]


def functions_of(*plans: Plan) -> dict[str, Any]:
    """The functions of these plans, named so that `reopen_run` gives each session its own."""
    return {
        f"{plan.root}.{name}" if plan.root else name: function
        for plan in plans
        for name, function in plan.functions.items()
    }


def described(
    players: Mapping[str, AgentChoice | Player] | None, captain: AgentChoice | None
) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """Return the players and the Captain with a spec in place of each function, and those."""
    functions: dict[str, Any] = {}

    def describe(name: str, agent: Any) -> Any:
        if agent is None or isinstance(agent, str | AgentSpec | Player):
            return agent
        functions[name] = agent
        return AgentSpec("function", function=name)

    specs = {role: describe(role, agent) for role, agent in (players or {}).items()}
    return specs, describe(CAPTAIN, captain), functions


def with_functions(plan: Plan, given: Functions | None, *, check: bool) -> Plan:
    """Return the plan with each function that it needs. Without ``check``, none is imported.

    Args:
        given: By name, or by ``playbook.name`` for the plan's root. Others are ignored. Those that
            the plan has already come first.

    Raises:
        FunctionsMissing: Some were not given.
        ValidationError: One cannot be imported, or is no function.
    """
    given, found, faults = given or {}, {}, []
    missing: dict[str, str] = {}
    needs = list(_needs(plan))
    of_agents = {need.name: need.use for need in needs if need.is_agent}
    for name, use, is_agent, folder, certain in needs:
        if not is_agent and name in of_agents:
            message = f"{use} and {of_agents[name]} each need a function called {name}"
            faults.append(Fault((), message, "rename one"))
        function = plan.functions.get(name, given.get(f"{plan.root}.{name}", given.get(name)))
        if function is None and check and ":" in name:
            try:
                function = _imported(name, folder)
            except (Exception, SystemExit) as error:
                message = f"{use}: cannot import {name}: {with_type(error)}"
                faults += [Fault((), message, "install it, or set PYTHONPATH")] * certain
                continue
        if function is None and not certain:
            continue
        if function is None:
            missing.setdefault(name, use)
        elif not (as_function(function) if is_agent else callable(function)):
            faults.append(Fault((), f"{use} needs a function, and got {function!r:.60}"))
        else:
            found[name] = function
    if faults:
        raise ValidationError(dict.fromkeys(faults))
    if missing and check:
        listed = ", ".join(f"{name} (for {use})" for name, use in missing.items())
        refusal = FunctionsMissing(
            f"{plan.root or 'the chat'} needs Python functions that it was not given: {listed}; "
            "from Python, pass them by those names in `functions`"
        )
        refusal.names = tuple(missing)
        raise refusal
    return attrs.evolve(plan, functions=found) if found else plan


class _Need(NamedTuple):
    name: str
    use: str
    is_agent: bool
    folder: str | None
    """Where its module may be."""
    certain: bool = True
    """False for a step of a playbook that is only on offer. It is missed if it is reached."""


def _needs(plan: Plan) -> Iterator[_Need]:
    calls = {
        name: [it.call for it in entry.playbook.working.values() if isinstance(it, CallState)]
        for name, entry in plan.entries.items()
    }
    called = set(post_order([plan.root] if plan.root else [], calls, set()))
    for name, entry in plan.entries.items():
        folder = str(entry.path.parent) if entry.path else None
        for role, player in entry.roles.items():
            if player.agent.function:
                yield _Need(player.agent.function, f"the role {role}", True, folder)
        if name == plan.root and plan.captain and plan.captain.function:
            yield _Need(plan.captain.function, "the Captain", True, folder)
        for state_id, state in entry.playbook.working.items():
            if isinstance(state, FunctionState):
                use = f"the state {state_id} of {name}"
                yield _Need(state.function, use, False, folder, name in called)
    if plan.root is None and plan.captain and plan.captain.function:
        yield _Need(plan.captain.function, "the Captain", True, None)


def _imported(reference: str, folder: str | None) -> object:
    """Import ``module:name``, from beside the playbook if the module is there."""
    top = reference.partition(":")[0].partition(".")[0]
    if folder and (beside := PathFinder.find_spec(top, [folder])) and beside.origin:
        if folder not in sys.path:
            sys.path.append(folder)
        first = importlib.util.find_spec(top)
        if first is None or os.path.realpath(first.origin or "") != os.path.realpath(beside.origin):
            other = first and first.origin
            raise ImportError(f"{beside.origin} has the name of another module, {other}; rename it")
    return pkgutil.resolve_name(reference)
