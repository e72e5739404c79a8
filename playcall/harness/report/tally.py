"""One pass over the rows, which keeps a few numbers for each and lets the rest go."""

from array import array
from collections.abc import Iterable, Iterator

import attrs

from playcall.harness.evidence.rows import Feedback, Row, RowDigests, Spending, Totals
from playcall.harness.evidence.rundir import Arm, Run
from playcall.harness.evidence.trace import Record

MAX_ARMS = 12
"""With more, the lanes of each actor are pooled: they are then a crowd, not alternatives."""
MAX_FINDINGS = 200
MAX_EXAMPLES = 5
MAX_FIGURES = 20
"""The score, and the named rewards."""
SCORE = "score"


class Finding(Record):
    """A feedback candidate, with how often it came up and the first participant that had it."""

    feedback: Feedback
    count: int
    participant: str
    index: int


class Outcome(Record):
    """One way of ending, and the first participant that ended so."""

    completion_reason: str
    stop_cause: str | None
    verdict: str
    exclusion: str | None
    count: int
    participant: str
    index: int
    reason: str


class Refusals:
    """How many participants were refused something, and the first few such things."""

    def __init__(self) -> None:
        self.participants = 0
        self.examples: list[str] = []

    def add(self, refused: tuple[str, ...]) -> None:
        if refused:
            self.participants += 1
            self.examples = list(dict.fromkeys([*self.examples, *refused]))[:MAX_EXAMPLES]


@attrs.define
class Figures:
    """The count and the sum of one actor's scores, or of a named reward, for each case."""

    least: float = 0.0
    most: float = 1.0
    _counts: "array[int]" = attrs.Factory(lambda: array("I"))
    _sums: "array[float]" = attrs.Factory(lambda: array("d"))

    def add(self, case: int, value: float) -> None:
        for column in self._counts, self._sums:
            column.extend(bytes(max(0, case + 1 - len(column))))
        self._counts[case] += 1
        self._sums[case] += value
        self.least, self.most = min(self.least, value), max(self.most, value)

    def of(self, case: int) -> tuple[int, float]:
        return (self._counts[case], self._sums[case]) if case < len(self._counts) else (0, 0.0)

    @property
    def count(self) -> int:
        return sum(self._counts)


class ArmTally:
    """The lists from ``tries`` to ``ms`` have an entry for each case, by its number.

    An excluded participant is in ``totals``, ``outcomes`` and ``excluded``, and in nothing else.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.totals, self.counted = Totals(), Spending()
        self.outcomes = dict[tuple[str, str | None, str, str | None], Outcome]()
        self.declined, self.refused_hosts = Refusals(), Refusals()
        self.withheld = Refusals()
        self.unfinished_passes = 0
        """Those whose work passed the check, though they ran out of time or ended otherwise."""
        self.tries, self.passes, self.excluded = array("I"), array("I"), array("I")
        self.usd, self.ms = array("d"), array("d")
        self.durations, self.costs, self.scores = array("d"), array("d"), array("d")
        self.figures: dict[str, Figures] = {}

    def add(self, row: Row, case: int) -> None:
        self.totals.add(row)
        self.declined.add(row.declined)
        self.refused_hosts.add(row.refused_hosts)
        self.withheld.add(row.withheld)
        self.unfinished_passes += (
            row.check == "passed" and row.status != "passed" and not row.exclusion
        )
        key = row.completion_reason, row.stop_cause, row.verdict, row.exclusion
        if key not in self.outcomes:
            self.outcomes[key] = Outcome(*key, 0, row.id, row.index, row.reason)
        self.outcomes[key].count += 1
        if case >= len(self.tries):
            room = bytes(case + 64 - len(self.tries))
            for column in self.tries, self.passes, self.excluded, self.usd, self.ms:
                column.extend(room)
        if row.exclusion:
            self.excluded[case] += 1
            return
        usd = row.cost.charged_usd + row.cost.estimated_usd
        self.counted.add_spend(row.usage, row.cost)
        self.tries[case] += 1
        self.passes[case] += row.verdict == "pass"
        self.usd[case] += usd
        self.ms[case] += row.duration_ms
        self.durations.append(row.duration_ms)
        if not row.cost.unpriced_calls:
            self.costs.append(usd)
        if row.score is not None:
            self.scores.append(row.score)
            self._add_figure(SCORE, case, row.score)
        for name, value in row.rewards.items():
            self._add_figure("reward: score" if name == SCORE else name, case, value)

    def _add_figure(self, name: str, case: int, value: float) -> None:
        if name not in self.figures and len(self.figures) < MAX_FIGURES:
            self.figures[name] = Figures()
        if name in self.figures:
            self.figures[name].add(case, value)

    def results(self) -> Iterator[tuple[int, int]]:
        """The tries and passes of each case."""
        return zip(self.tries, self.passes, strict=True)

    def supposing(self, *, passed: bool) -> Iterator[tuple[int, int]]:
        """The same, had every excluded participant passed, or had every one failed."""
        for (tries, passes), excluded in zip(self.results(), self.excluded, strict=True):
            yield tries + excluded, passes + excluded * passed


class Tally:
    def __init__(self, run: Run, rows: Iterable[Row], cases: dict[str, int] | None = None) -> None:
        """Runs that are to be compared share ``cases``, which numbers the cases by their ids."""
        self.pooled = len(run.arms) > max(MAX_ARMS, len({arm.actor for arm in run.arms}))
        names = {(arm.actor, arm.lane): self._name(arm) for arm in run.arms}
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
        self.arms = [ArmTally(name) for name in numbers]
        self.arm_numbers = {key: numbers[name] for key, name in names.items()}
        self._case_numbers = {} if cases is None else cases
        self._is_compared = cases is not None
        self.case_digests: dict[str, RowDigests | None] = {}
        """For each case that has a row. Only a run that is to be compared keeps the digests."""
        self.totals = Totals()
        self.findings: dict[tuple[str, ...], Finding] = {}
        self.feedback_count = 0
        for row in rows:
            self._add(row)

    def _name(self, arm: Arm) -> str:
        return arm.actor if self.pooled or arm.lane is None else f"{arm.actor}/{arm.lane}"

    def _add(self, row: Row) -> None:
        case = self._case_numbers.setdefault(row.case, len(self._case_numbers))
        self.case_digests[row.case] = row.digests if self._is_compared else None
        self.arms[self.arm_numbers[row.actor, row.lane]].add(row, case)
        self.totals.add(row)
        for feedback in row.feedback:
            self.feedback_count += 1
            key = feedback.owner, feedback.summary, feedback.expected, feedback.actual
            if key in self.findings:
                self.findings[key].count += 1
            elif len(self.findings) < MAX_FINDINGS:
                self.findings[key] = Finding(feedback, 1, row.id, row.index)
