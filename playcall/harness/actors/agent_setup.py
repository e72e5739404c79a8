"""What the actors that run agents have in common."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from playcall.agents.cost import Rates, unpriceable
from playcall.agents.cost.prices import own_rate
from playcall.agents.programs.executable import may_use_subscription
from playcall.agents.registry import readiness
from playcall.agents.secrets.redaction import secrets_in
from playcall.agents.spec import AgentSpec, AgentSpecError, parse_agent
from playcall.files import Fault, ValidationError
from playcall.harness.actors.contract import Actor, Setup
from playcall.harness.evidence.trace import Capabilities
from playcall.harness.lab.definition import Lab

_WITHOUT_FILES = ("scripted", "openai")


class AgentsActor(Actor):
    """An actor that runs agents. It sets ``specs`` when it is made."""

    specs: list[AgentSpec]

    @staticmethod
    def capabilities() -> Capabilities:
        return Capabilities(lanes=("code",), byo_model=True, pre_grantable_approvals=True)

    def agents(self) -> Iterable[AgentSpec]:
        return self.specs

    def secrets(self) -> Iterator[str]:
        for spec in self.specs:
            yield from secrets_in(spec.env, provisioned=True)
            yield os.environ.get(spec.api_key_env or "", "")


def agent_of(setup: Setup, only: str | None = None) -> AgentSpec:
    """The entry's agent, with its model and effort. ``only`` is the one adapter that will do."""
    setup.takes_only("agent", "model", "reasoning_effort")
    entry = setup.entry
    if (given := entry.agent or only) is None:
        raise ValidationError([Fault(("agent",), "is missing", "try `agent: claude`")])
    with _faults_at("agent"):
        spec = parse_agent(given) if isinstance(given, str) else given
    if only and spec.adapter != only:
        message = f"the actor {entry.type!r} needs the adapter {only!r}"
        raise ValidationError([Fault(("agent",), message)])
    if spec.max_concurrent is not None:
        message, hint = "is only for a playbook's agents", "set `execution.concurrency`"
        raise ValidationError([Fault(("agent", "maxConcurrent"), message, hint)])
    with _faults_at("model"):
        spec = attrs.evolve(spec, model=entry.model or spec.model)
    with _faults_at("reasoningEffort"):
        spec = attrs.evolve(spec, effort=entry.reasoning_effort or spec.effort)
    return anchored(spec, setup.lab.folder)


@contextlib.contextmanager
def _faults_at(key: str) -> Iterator[None]:
    try:
        yield
    except AgentSpecError as error:
        raise ValidationError([Fault((key,), it.message, it.hint) for it in error.faults]) from None


def anchored(spec: AgentSpec, folder: Path) -> AgentSpec:
    """Spell out the paths of the lab's own files in a command, which will run somewhere else."""
    words = [
        str(folder / word) if (at or os.sep in word) and _is_local_file(folder, word) else word
        for at, word in enumerate(spec.argv)
    ]
    return attrs.evolve(spec, command=tuple(words))


def touches_files(specs: Iterable[AgentSpec]) -> bool:
    return any(spec.adapter not in _WITHOUT_FILES for spec in specs)


def programs_of(specs: Iterable[AgentSpec], folder: Path) -> Iterator[Path]:
    """The files beside the lab that these agents run: a changed script is another agent."""
    paths = (Path(word) for spec in specs for word in spec.argv if word.startswith(f"{folder}/"))
    return filter(Path.is_file, paths)


def obstacles_of(specs: Iterable[AgentSpec], lab: Lab, rates: Rates) -> Iterator[str]:
    for spec in specs:
        if problem := readiness(spec, lab.folder):
            yield problem
        if lab.caps.limit_spend and (problem := _unpriceable(spec, rates)):
            fix = "give its `model` a price under `rates` (0 if it is free)"
            yield f"a spend cap cannot be held, as {problem}; {fix}"


def _unpriceable(spec: AgentSpec, rates: Rates) -> str | None:
    problem = unpriceable(spec, rates)
    if not problem and may_use_subscription(spec) and not own_rate(spec.model, rates):
        return f"{spec.adapter} has no API key in its environment, so a subscription may be paying"
    return problem


def _is_local_file(folder: Path, word: str) -> bool:
    return not word.startswith(("/", "~")) and os.path.isfile(folder / word)  # noqa: PTH113 (Path raises for a long word)
