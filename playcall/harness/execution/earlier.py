"""Fits the rows that a run directory has to today's lab, or says why they no longer hold."""

import bisect
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from playcall.agents.secrets.redaction import digest
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import (
    MAX_PARTICIPANTS,
    RESULTS_FILE,
    RUN_FILE,
    RunDirectory,
    RunDirectoryError,
)
from playcall.harness.planning.digests import Digests
from playcall.harness.planning.plan import Plan

REVIEW_FAILURES = ("check", "scorer")
"""The exclusions that leave an actor's work whole, so that only its review need be done again."""


class LabMismatchError(RunDirectoryError):
    """A run has results that would be untrue of the lab as it is now."""


class Earlier:
    """What a directory holds of a plan. One with no live run holds nothing.

    Raises:
        LabMismatchError: A change to the lab has outdated the work of a participant.
    """

    def __init__(self, path: Path, plan: Plan, digests: Digests) -> None:
        self.directory = RunDirectory(path)
        self.cases: set[int] = set()
        """The numbers of those that have a row."""
        self.results = self.broken_reviews = 0
        self.outdated: str | None = None
        """``check`` or ``scorer``, if a verdict came from one that has changed since."""
        self.plan, self.digests = plan, digests
        self._seats = {(it.arm.actor, it.arm.lane): at for at, it in enumerate(plan.seats)}
        self._case_numbers: dict[str, int] = {}
        self._is_unchanged = False
        self.run = self.directory.run() if (path / RUN_FILE).exists() else None
        if self.run and self.run.mode == "live" and plan.lab.live:
            if self.run.lab_id != plan.lab.id:
                raise self._refusal(f"it is a run of the lab {self.run.lab_id!r}")
            self._survey()

    def place(self, row: Row) -> int | None:
        """Its participant's number in the plan. An excluded row that has none is ``None``."""
        try:
            return self._place(row)
        except LabMismatchError:
            if row.exclusion and row.exclusion not in REVIEW_FAILURES:
                return None
            raise

    def require_same_review(self) -> None:
        if self.outdated:
            path, file = self.directory.path, self.plan.lab.file
            # Without --lab it would take the run's own file, which may not be the one that changed.
            words = ["playcall", "rescore", str(path), *(["--lab", str(file)] if file else [])]
            raise RunDirectoryError(
                f"the lab has changed (in its {self.outdated}) since {path} was judged. "
                f"`{shlex.join(words)}` judges the kept work again, with no agent; "
                "or choose another --out for a new run"
            )

    def _survey(self) -> None:
        seen, plan = bytearray(MAX_PARTICIPANTS), self.plan
        for row in self.directory.rows():
            if not 0 <= row.index < len(seen) or seen[row.index]:
                results = self.directory.path / RESULTS_FILE
                raise RunDirectoryError(f"{results} has a stray row for {row.id}")
            seen[row.index] = 1
            if (number := self.place(row)) is not None:
                self.cases.add(plan.case_number(number))
                self.results += not row.exclusion or row.exclusion in REVIEW_FAILURES
                self.broken_reviews += row.exclusion in REVIEW_FAILURES

    def _place(self, row: Row) -> int:
        plan, was = self.plan, row.digests
        if was is None:
            self._require_unchanged()
            if row.index >= len(plan):
                raise self._refusal(f"it has no place for {row.id}")
            return row.index
        name = "/".join(filter(None, (row.actor, row.lane)))
        if (seat := self._seats.get((row.actor, row.lane))) is None:
            raise self._refusal(f"it no longer has the actor {name!r}")
        if (case := self._case_number(was.case)) is None:
            raise self._refusal(
                f"the lab has changed (in its cases: {row.case!r} differs or is gone)"
            )
        if not 0 < row.repeat <= plan.lab.execution.repeats:
            raise self._refusal(f"the lab has fewer repeats than the {row.repeat} that ran")
        now = self.digests.of(plan.seats[seat], plan.cases[case])
        if was != now:
            for part, differs in (
                ("settings", was.settings != now.settings),
                ("workspace", was.workspace != now.workspace),
                (f"actor {name!r}; a new `id` would add it beside the old", was.actor != now.actor),
            ):
                if differs:
                    raise self._refusal(f"the lab has changed (in its {part})")
            if not row.exclusion:
                self.outdated = "check" if was.check != now.check else "scorer"
        return plan.number(seat, case, row.repeat)

    def _case_number(self, case_digest: str) -> int | None:
        if not self._case_numbers:
            cases = self.plan.cases
            self._case_numbers = {self.digests.of_case(cases[at]): at for at in range(len(cases))}
        return self._case_numbers.get(case_digest)

    def _require_unchanged(self) -> None:
        """A row of an earlier format has only the digest of the whole lab to go by."""
        assert self.run
        if self._is_unchanged:
            return
        parts, was = self.plan.digests(self.run.repeats), self.run.digests or {}
        if digest(repr(parts), 16) != self.run.lab_digest:
            changed = "; ".join(part for part, it in parts.items() if was.get(part) != it)
            raise self._refusal(
                f"the lab has changed (in its {changed}). A run of the format {self.run.schema} "
                "takes more than repeats only after one `playcall eval` with the lab as it was"
            )
        self._is_unchanged = True

    def _refusal(self, why: str) -> LabMismatchError:
        return LabMismatchError(
            f"the results in {self.directory.path} do not hold for this lab: {why}. "
            "Undo the change, or choose another --out"
        )


class Carrier:
    """Decides which rows stay when a run goes on, and gives them their place in its new plan."""

    def __init__(self, earlier: Earlier, chosen: Sequence[int], *, retry_errors: bool) -> None:
        """The run will have the ``chosen`` cases and those that it has, and only the first run."""
        self._earlier, self._retry_errors = earlier, retry_errors
        self.cases = sorted(earlier.cases.union(chosen)) if earlier.cases else chosen
        self.plan = earlier.plan.only(self.cases)
        self.reviewed: Collection[str] = ()
        """The traces of those whose kept work has just been judged again."""
        self._is_all = len(chosen) == len(self.cases)
        self._chosen = set[int]() if self._is_all else set(chosen)

    def is_chosen(self, row: Row) -> bool:
        if self._is_all or (number := self._earlier.place(row)) is None:
            return True
        return self._earlier.plan.case_number(number) in self._chosen

    def keeps(self, row: Row) -> bool:
        earlier = self._earlier
        if (number := earlier.place(row)) is None:
            return False
        earlier.require_same_review()
        if self.is_chosen(row) and self._runs_again(row):
            return False
        case = earlier.plan.case_number(number)
        if case not in earlier.cases:
            raise RunDirectoryError(f"{earlier.directory.path} was added to meanwhile; try again")
        seat, place = number % len(self.plan.seats), bisect.bisect_left(self.cases, case)
        row.index = self.plan.number(seat, place, row.repeat)
        if row.digests is None:
            who = self.plan[row.index]
            row.digests = earlier.digests.of(who.seat, who.case)
            if row.case != who.case.id:  # It was redacted, and marked by its place in the plan.
                row.case = row.case.rpartition("#")[0] + row.digests.mark
        return True

    def members(self, unfinished: bytes | bytearray) -> bytes:
        """Those of the unfinished participants whose cases were chosen."""
        if self._is_all:
            return bytes(unfinished)
        seats, repeats = len(self.plan.seats), self.plan.lab.execution.repeats
        one_repeat = b"".join(bytes([case in self._chosen]) * seats for case in self.cases)
        return bytes(map(min, unfinished, one_repeat * repeats))

    def _runs_again(self, row: Row) -> bool:
        if self._retry_errors:
            return bool(row.exclusion) or row.completion_reason == "actor_error"
        # New work would meet the same broken check or scorer.
        is_waiting = row.exclusion in REVIEW_FAILURES and row.trace_path in self.reviewed
        return bool(row.exclusion) and not is_waiting


def default_place(plan: Plan, digests: Digests) -> Path:
    """The run under ``.playcall/runs`` that has the most of this lab's work, or else a new one."""
    runs, name = Path(".playcall/runs").resolve(), plan.lab.id
    if not plan.lab.live:
        return runs / f"{name}-dry-run"
    own, fitting = runs / f"{name}-{digests.lab[:8]}", dict[Path, tuple[bool, int]]()
    for path in sorted(runs.glob(f"{name}-*")):
        try:
            earlier = Earlier(path, plan, digests)
        except RunDirectoryError as error:
            if path == own and isinstance(error, LabMismatchError):  # It has grown since.
                own = own.with_name(f"{own.name}-2")
            continue
        if earlier.results:
            fitting[path] = not earlier.outdated, earlier.results
    return max(fitting, key=fitting.__getitem__, default=own)
