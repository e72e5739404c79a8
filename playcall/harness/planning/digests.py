"""Digests of all that a row depends on, which tell whether it still holds for an edited lab.

Whatever is not named here as harmless, or as only judging the work, counts as deciding the work.
"""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from playcall.agents.secrets.redaction import digest
from playcall.files import Converter
from playcall.harness.evidence.rows import RowDigests
from playcall.harness.lab.cases import Case
from playcall.harness.planning.folders import tree_digest
from playcall.harness.planning.plan import Plan, Seat
from playcall.harness.planning.served import app_folder

_JUDGING = ("check", "check_files", "submit")
_JUDGING_IN_CASE = ("check", "checkFiles", "data")
_JUDGING_IN_TASK = (
    *("checkFiles", "submit", "checkInput", "checkTimeoutMs"),
    *("grader", "tests", "keptTests"),
)


class Digests:
    """Those of one plan. Making it reads the lab's files. It can be pickled."""

    def __init__(self, plan: Plan) -> None:
        lab = self._lab = plan.lab
        self._app = app_folder(lab)
        self._trees = plan.tree_digests
        self._of = functools.partial(_digest, f"{lab.folder}/")
        self._files: dict[Path, str] = {}
        keys = plan.settings()
        scenario = keys.get("scenario", {})
        self._shared_check = {name: scenario.pop(name, None) for name in _JUDGING}
        for name in "cases", "suite":
            scenario.pop(name, None)
        keys.get("execution", {}).pop("repeats", None)
        keys.pop("actors", None)
        review = keys.pop("review", None)
        files = [lab.find("scenarios", lab.scenario.ref)] if lab.scenario.ref else []
        self.settings = self._of({name: it for name, it in keys.items() if it}, self._read(files))
        self.scorer = self._of(review or None, self._read(plan.scorer_sources()))
        self._actors = {(it.arm.actor, it.arm.lane): self._actor(it) for it in plan.seats}
        self.lab = self._of(plan.digests(), self._actors, self.scorer)
        """Of everything together."""

    def of(self, seat: Seat, case: Case) -> RowDigests:
        work, judging, solution = _parts(case)
        actor = self._actors[seat.arm.actor, seat.arm.lane]
        check_files = self._tree(case.check_files or self._lab.scenario.check_files)
        return RowDigests(
            settings=self.settings,
            workspace=self._tree(case.workspace or self._lab.subject.path or self._app)[:16],
            case=self._case(case, work),
            actor=self._of(actor, solution) if seat.actor.sees_answers else actor,
            check=self._of(self._shared_check, judging, check_files),
            scorer=self.scorer,
        )

    def of_case(self, case: Case) -> str:
        """Of its id and of all that an actor is given of it, but the files of its workspace."""
        return self._case(case, _parts(case)[0])

    def _case(self, case: Case, work: object) -> str:
        image = case.image or self._lab.execution.image
        folder = self._lab.path(image) if image else None
        return self._of(work, self._file(folder) if folder and folder.is_dir() else None)

    def _actor(self, seat: Seat) -> str:
        setup, plain = seat.actor.setup, Converter().unstructure
        entry = {key: it for key, it in plain(setup.entry).items() if key not in ("count", "lanes")}
        persona = seat.persona and seat.persona.section
        return self._of(entry, plain(setup.lane), persona, self._read(seat.actor.sources()))

    def _read(self, sources: Iterable[Path | str]) -> list[str]:
        return [self._file(it) if isinstance(it, Path) else it for it in sources]

    def _file(self, path: Path) -> str:
        if path not in self._files:
            self._files[path] = tree_digest(path)
        return self._files[path]

    def _tree(self, name: str | Path | None) -> str:
        return self._trees[self._lab.path(name)] if name else ""


def _digest(here: str, *parts: object) -> str:
    return digest(repr(parts).replace(here, ""), 16)  # A lab that was moved is the same lab.


def _parts(case: Case) -> tuple[dict[str, Any], list[object], list[object]]:
    """What every actor is given of a case, what judges the work, and what only an oracle sees."""
    work = msgspec.to_builtins(case, order="deterministic")
    task = work.get("task", {})
    judging = [work.pop(key, None) for key in _JUDGING_IN_CASE]
    judging += [task.pop(key, None) for key in _JUDGING_IN_TASK if task]
    task.get("harbor", {}).pop("folder", None)  # Its digest stands for it.
    return work, judging, [work.pop("solution", None), task.pop("solutionInput", None)]
