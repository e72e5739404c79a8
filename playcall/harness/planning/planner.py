"""Checking a lab and all that it names, to make its `Plan`."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from playcall.agents.programs.confined import model_hosts
from playcall.agents.secrets.redaction import secrets_in
from playcall.files import Fault, KeyPath, ValidationError, read_yaml
from playcall.harness.actors.agent import AgentActor
from playcall.harness.actors.contract import Actor, LaneFocus, Setup
from playcall.harness.actors.registry import actor_class
from playcall.harness.evidence.rundir import MAX_PARTICIPANTS, Arm
from playcall.harness.lab.cases import Case, Cases, read_cases
from playcall.harness.lab.definition import ActorEntry, Focus, Lab, Lane
from playcall.harness.lab.personas import load_persona
from playcall.harness.planning.folders import stamp, tree_digest
from playcall.harness.planning.model_scorer import ModelScorer
from playcall.harness.planning.plan import Plan, Seat
from playcall.harness.planning.routing import lane_kind_of, routing_faults
from playcall.harness.planning.sandboxing import SandboxKind, image_faults, sandbox_kind
from playcall.harness.planning.scoring import load_scorer
from playcall.harness.planning.served import app_folder, passed_variables, serving_obstacles
from playcall.harness.suites.formats import read_suite
from playcall.ports.errors import PlaycallError, SpawnError


def make_plan(
    lab: Lab, *, scorer: object = None, supplied: Mapping[str, Any] | None = None
) -> Plan:
    """Check a lab and all that it names, or raise `ValidationError`. No program is started."""
    lab.document.refuse(routing_faults(lab))
    planner = _Planner(lab)
    planner.check_policies()
    planner.check_app()
    scenario = planner.scenario()
    seats = tuple(planner.seats(scenario, supplied or {}))
    is_scored = bool(lab.review.scorer) or scorer is not None
    cases = Cases(planner.cases(scenario, [seat.actor for seat in seats], scored=is_scored))
    if scorer is None and (entry := lab.review.scorer):
        with planner.at("review", "scorer", "ref"):
            scorer = load_scorer(lab.path(entry.ref)) if entry.ref else None
        if entry.agent and entry.rubric:
            scorer = ModelScorer(entry.agent, entry.rubric)
    grader = planner.grader(scorer) if isinstance(scorer, ModelScorer) else None
    if len(seats) * len(cases) * lab.execution.repeats > MAX_PARTICIPANTS:
        planner.faults.append(Fault((), f"has over {MAX_PARTICIPANTS:,} participants"))
    lab.document.refuse(planner.faults)
    cases_file = lab.scenario.suite.path if lab.scenario.suite else lab.scenario.cases
    named = cases_file, lab.review.scorer.ref if lab.review.scorer else None
    own = [*(lab.path(it) for it in named if it), lab.document.place(()).file]
    own_files = tuple(Path(it).resolve() for it in own if it)
    hidden = frozenset({*planner.check_files, *own_files})
    return Plan(
        lab=lab,
        seats=seats,
        cases=cases,
        title=scenario.title,
        scorer=scorer,
        grader=grader,
        tree_digests={
            **{path: tree_digest(path) for path in planner.check_files},
            **{path: tree_digest(path, hidden) for path in planner.workspaces},
        },
        workspaces=frozenset(planner.workspaces),
        check_files=frozenset(planner.check_files),
        own_files=own_files,
        hidden=hidden,
        stamps={path: stamp(path, hidden) for path in planner.workspaces | planner.check_files},
        sandbox=planner.sandbox([*seats, grader] if grader else seats),
        has_images=planner.has_images,
        warnings=tuple(dict.fromkeys([*lab.warnings, *planner.warnings])),
        secrets=frozenset(planner.secrets),
        set_aside=planner.set_aside,
    )


@attrs.frozen
class _ScenarioFile:
    """The part of a scenario file that every route reads."""

    id: str | None = None
    title: str | None = None
    goal: str | None = None
    persona: str | None = None


class _Planner:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.faults: list[Fault] = []
        self.warnings: list[str] = []
        self.workspaces: set[Path] = set()
        self.check_files: set[Path] = set()
        self.secrets: set[str] = set()
        self.set_aside: dict[str, str] = {}
        self._has_scripts = self.has_images = False

    @contextlib.contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Keep an error as faults at this place in the lab, and go on after the block."""
        try:
            yield
        except ValidationError as error:
            self.faults += [fault if fault.file else fault.under(*path) for fault in error.faults]
        except PlaycallError as error:
            self.faults.append(Fault(path, str(error)))

    def scenario(self) -> _ScenarioFile:
        if ref := self.lab.scenario.ref:
            with self.at("scenario", "ref"):
                document = read_yaml(self.lab.find("scenarios", ref))
                return document.structure(_ScenarioFile, on_unknown=lambda fault: None)
        return _ScenarioFile()

    def seats(self, scenario: _ScenarioFile, supplied: Mapping[str, Any]) -> Iterator[Seat]:
        lab = self.lab
        for index, entry in enumerate(lab.actors):
            at, lane_ids = ("actors", index), set[str | None]()
            kind = actor_class(entry.type)
            if any(other.name == entry.name for other in lab.actors[:index]):
                self.faults.append(Fault(at, f"{entry.name!r} is taken", "give it its own `id`"))
                continue
            has_goal = entry.mission or lab.scenario.cases or lab.scenario.suite or lab.scenario.ref
            if kind.uses_model and not has_goal:
                self.faults.append(Fault(at, "has no goal", "give `mission` or `scenario.cases`"))
            with self.at(*at):
                for number, given in enumerate(lanes := kind.lanes(entry), 1):
                    lane = attrs.evolve(
                        given,
                        id=given.id or (f"lane-{number}" if len(lanes) > 1 else None),
                        persona=given.persona or entry.persona or scenario.persona,
                        instruction=given.instruction or (entry.lane_focus or Focus()).instruction,
                        stop_when=given.stop_when or entry.stop_when,
                    )
                    if lane.id in lane_ids:
                        raise PlaycallError(f"has two lanes with the id {lane.id!r}")
                    lane_ids.add(lane.id)
                    effort = lane.reasoning_effort or entry.reasoning_effort
                    own = attrs.evolve(entry, reasoning_effort=effort)
                    yield self._seat(kind(Setup(lab, own, lane, supplied)), lane, at)

    def grader(self, scorer: ModelScorer) -> Seat | None:
        entry, at = ActorEntry(type=AgentActor.id, agent=scorer.agent), ("review", "scorer")
        with self.at(*at):
            if not scorer.rubric.strip():
                raise PlaycallError("the rubric is blank")
            actor = AgentActor(Setup(self.lab, entry))
            self._check_agents(actor, at)
            return Seat(Arm("the grader", entry.type, "code"), actor, None, None, 0)
        return None

    def cases(
        self, scenario: _ScenarioFile, actors: Sequence[Actor], *, scored: bool
    ) -> Iterator[Case]:
        """A case that was meant to be judged and is not would pass, whatever the actor did."""
        shared, unchecked, unjudged, any_judged = self.lab.scenario, None, None, False
        for case in self._read_cases(scenario):
            checked = case.check or shared.check
            self._has_scripts |= bool(checked or case.setup or shared.setup)
            if case.env:
                self.secrets.update(secrets_in(case.env))
            if case.image or self.lab.execution.image:
                self.has_images = True
                self.faults += [] if self.faults else image_faults(self.lab, case, actors)
            if not checked and (case.check_files or shared.check_files):
                unchecked = unchecked or case.id
            if checked or case.success_text or scored:
                any_judged = True
            else:
                unjudged = unjudged or case.id
            yield case
        if unchecked:
            message = f"the case {unchecked!r} has `checkFiles`, but no `check` to run them"
            self.faults.append(Fault(("scenario",), message))
        elif unjudged and any_judged:
            message = f"unlike others, the case {unjudged!r} has no check, so any answer passes"
            self._refuse_or_warn([Fault(("scenario", "cases"), message)], refuse=False)

    def sandbox(self, seats: Iterable[Seat]) -> SandboxKind | None:
        if not (self._has_scripts or any(seat.actor.uses_workspace for seat in seats)):
            return None
        return sandbox_kind(self.lab, has_images=self.has_images)

    def check_app(self) -> None:
        lab = self.lab
        self._has_scripts |= lab.subject.serve is not None
        self._need(app_folder(lab), self.workspaces, ("subject", "source"))
        self.secrets.update(passed_variables(lab).values(), secrets_in(lab.subject.env_values))
        self._refuse_or_warn(list(serving_obstacles(lab)), lab.live)

    def check_policies(self) -> None:
        lab = self.lab
        for index, path in enumerate(lab.policies.readable):
            if not lab.path(path).exists():
                self.faults.append(Fault(("policies", "readable", index), f"there is no {path}"))
        if lab.execution.sandbox == "none" and lab.policies.network not in ((), "open"):
            message = "cannot be held with `sandbox: none`"
            self.faults.append(Fault(("policies", "network"), message, "remove one of the two"))

    def _read_cases(self, scenario: _ScenarioFile) -> Iterator[Case]:
        lab = self.lab
        self._need(lab.subject.path, self.workspaces, ("subject", "path"))
        self._need(lab.scenario.check_files, self.check_files, ("scenario", "checkFiles"))
        if suite := lab.scenario.suite:
            with self.at("scenario", "suite"):
                for case in read_suite(lab, suite, tree_digest, self.set_aside):
                    self._need(case.workspace, self.workspaces, ("scenario", "suite"))
                    yield case
            self.warnings += (f"{it} is set aside, as {why}" for it, why in self.set_aside.items())
            return
        if lab.scenario.cases is None:
            yield Case(id=scenario.id or "mission", goal=scenario.goal or "")
            return
        with self.at("scenario", "cases"):
            for case in read_cases(lab.path(lab.scenario.cases), self.warnings):
                self._need(case.workspace, self.workspaces, ("scenario", "cases"))
                self._need(case.check_files, self.check_files, ("scenario", "cases"))
                yield case

    def _need(self, relative: str | Path | None, found: set[Path], at: KeyPath) -> None:
        if relative is not None and (path := self.lab.path(relative)) not in found:
            found.add(path)
            if not (path.is_dir() or (found is self.check_files and path.is_file())):
                self.faults.append(Fault(at, f"there is no folder {relative}"))

    def _check_agents(self, actor: Actor, at: KeyPath) -> None:
        lab = self.lab
        self._refuse_or_warn([Fault(at, message) for message in actor.obstacles()], lab.live)
        try:
            for spec in actor.agents() if lab.execution.sandbox != "none" else ():
                model_hosts(spec)
        except (SpawnError, ValueError) as error:
            self._refuse_or_warn([Fault(at, f"its model cannot be found: {error}")], lab.live)

    def _seat(self, actor: Actor, lane: Lane, at: KeyPath) -> Seat:
        lab, entry = self.lab, actor.setup.entry
        self._check_agents(actor, at)
        persona = None
        try:
            if lane.persona:
                path = lab.find("personas", lane.persona)
                persona = load_persona(path, lambda fault: self._refuse_or_warn([fault], False))
        except ValidationError as error:
            self._refuse_or_warn(list(error.faults), lab.live and actor.uses_model)
        traits = persona.traits_applied if persona and actor.uses_model else ()
        route = lane_kind_of(type(actor), lab.subject.source)
        assert route
        arm = Arm(entry.name, entry.type, route, lane.id, persona.id if persona else None, traits)
        limits = lab.execution.timeout_ms, lab.caps.max_ms
        timeout = int(min(filter(None, limits), default=actor.default_timeout_ms))
        given = entry.lane_focus or Focus()
        name = given.id or lane.id or entry.name
        focus = LaneFocus(name, given.label or name, lane.instruction) if lane.instruction else None
        return Seat(arm, actor, persona, focus, timeout)

    def _refuse_or_warn(self, faults: list[Fault], refuse: bool) -> None:
        if refuse:
            self.faults += faults
        else:
            self.warnings += [str(self.lab.document.locate(fault)) for fault in faults]
