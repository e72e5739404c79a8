"""The plan of a run: each actor and lane, times each case, times the repeats."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from playcall.agents.secrets.redaction import digest
from playcall.files import Converter
from playcall.harness.actors.contract import Actor, LaneFocus
from playcall.harness.evidence.rundir import PARTICIPANTS, Arm
from playcall.harness.lab.cases import Case, Cases
from playcall.harness.lab.definition import Lab, LabFile
from playcall.harness.lab.personas import Persona
from playcall.harness.planning.folders import stamp, tree_digest
from playcall.harness.planning.model_scorer import ModelScorer
from playcall.harness.planning.sandboxing import SandboxKind

_UNSAFE = re.compile(r"[^\w.-]+", re.ASCII)


@attrs.frozen
class Seat:
    """An actor on one of its lanes, ready to run."""

    arm: Arm
    actor: Actor
    persona: Persona | None
    focus: LaneFocus | None
    timeout_ms: int


class Participant(NamedTuple):
    """One run of one actor, on one of its lanes, on one case."""

    number: int
    seat: Seat
    case: Case
    repeat: int

    @property
    def timeout_ms(self) -> int:
        """The case's time, or else the lab's. The cap ``maxMinutes`` holds over both."""
        if (own := self.case.timeout_ms) is None:
            return self.seat.timeout_ms
        return min(own, self.seat.actor.setup.lab.caps.max_ms or own)


@attrs.frozen(kw_only=True)
class Plan:
    """A checked lab, as a sequence of participants that are made on demand."""

    lab: Lab
    seats: tuple[Seat, ...]
    cases: Cases
    title: str | None
    """That of the scenario file."""
    scorer: object
    grader: Seat | None
    """The agent of a `ModelScorer`."""
    workspaces: frozenset[Path]
    hidden: frozenset[Path]
    """What no workspace may hold: the lab, its cases, its checks and its scorer."""
    own_files: tuple[Path, ...]
    """The lab, its cases and its scorer."""
    check_files: frozenset[Path]
    stamps: Mapping[Path, int]
    """Of the workspaces and check files, when the plan was made."""
    tree_digests: Mapping[Path, str]
    """Of the same."""
    sandbox: SandboxKind | None
    """What confines the programs that the lab starts, or ``None`` if it starts none."""
    has_images: bool
    warnings: tuple[str, ...]
    secrets: frozenset[str]
    """Those in the cases' ``env``."""
    set_aside: Mapping[str, str]
    """Why each of a suite's tasks that cannot be run is not among the cases, by its id."""

    @property
    def is_confined(self) -> bool:
        return self.sandbox not in (None, "none")

    def __len__(self) -> int:
        return len(self.seats) * len(self.cases) * self.lab.execution.repeats

    def __getitem__(self, index: int) -> Participant:
        """Seats come innermost, so a run that is cut short still compares like with like."""
        turn, seat = divmod(index, len(self.seats))
        repeat, case = divmod(turn, len(self.cases))
        return Participant(index, self.seats[seat], self.cases[case], repeat + 1)

    def number(self, seat: int, case: int, repeat: int) -> int:
        return ((repeat - 1) * len(self.cases) + case) * len(self.seats) + seat

    def case_number(self, index: int) -> int:
        return index // len(self.seats) % len(self.cases)

    def only(self, cases: Sequence[int]) -> "Plan":
        """The plan for some of the lab's cases."""
        return attrs.evolve(self, cases=self.cases.only(cases))

    @property
    def all_seats(self) -> tuple[Seat, ...]:
        return (*self.seats, self.grader) if self.grader else self.seats

    def answers(self, case: Case) -> list[Path]:
        """The files that show how a case will be judged."""
        files = case.check_files or self.lab.scenario.check_files
        return [*self.own_files, *([self.lab.path(files)] if files else [])]

    def is_unchanged(self, path: Path) -> bool:
        """Whether a workspace's original, or check files, are still as planned. This blocks."""
        return path.exists() and stamp(path, self.hidden) == self.stamps[path]

    def scorer_sources(self) -> list[Path | str]:
        if isinstance(self.scorer, ModelScorer) and self.grader:
            given = repr(Converter().unstructure(self.scorer))
            return [given, *self.grader.actor.sources()]
        entry = self.lab.review.scorer
        sources: list[Path | str] = [self.lab.path(entry.ref)] if entry and entry.ref else []
        return sources if self.scorer is None else [*sources, type(self.scorer).__qualname__]

    def settings(self, repeats: int | None = None) -> dict[str, Any]:
        """The keys of the lab that decide the results. Caps and concurrency do not."""
        lab = self.lab
        execution = attrs.evolve(lab.execution, repeats=repeats or lab.execution.repeats)
        lab = attrs.evolve(lab, execution=execution)
        keys = attrs.asdict(lab, recurse=False, filter=lambda it, _: it in attrs.fields(LabFile))
        keys = dict(Converter().unstructure(keys))
        for section, key in _NOT_DIGESTED:
            (keys[section] if section else keys).pop(key, None)
        return keys

    def digests(self, repeats: int | None = None) -> dict[str, str]:
        """A digest of each part of the whole lab, as ``playcall.run.v1`` and ``v2`` store them."""
        lab, keys = self.lab, self.settings(repeats)
        # Those formats took no note of the script of a codex-exec.
        actors = (seat.actor for seat in self.seats if seat.actor.id != "codex-exec")
        sources = [source for actor in actors for source in actor.sources()]
        sources += [lab.find("scenarios", lab.scenario.ref)] if lab.scenario.ref else []
        sources += self.scorer_sources()
        parts = {
            "settings": keys,
            "cases": self.cases.digest,
            "personas": [seat.persona and seat.persona.section for seat in self.seats],
            "playbooks, agents or scorer": [
                tree_digest(it) if isinstance(it, Path) else it for it in dict.fromkeys(sources)
            ],
            "check files": [self.tree_digests[path] for path in sorted(self.check_files)],
            "workspace": [self.tree_digests[path] for path in sorted(self.workspaces)],
        }
        here = f"{lab.folder}/"  # A lab that was moved is the same lab.
        return {name: digest(repr(part).replace(here, ""), 16) for name, part in parts.items()}


_NOT_DIGESTED = (
    *((None, key) for key in ("schema", "title", "description", "rates")),
    *(("execution", key) for key in ("caps", "concurrency")),
    *(("scenario", key) for key in ("caps", "mode")),
)


def folder_of(index: int, actor: str, case: str) -> str:
    """A participant's folder. Its number makes it unique, whatever the file system folds."""
    return f"{PARTICIPANTS}/{index:05}-{actor}-{_UNSAFE.sub('-', case)[:40]}"
