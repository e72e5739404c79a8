"""One pass over the rows, which keeps a few numbers for each and lets the rest go."""

from array import array
from collections.abc import Iterable, Iterator

from playcall.harness.evidence.rows import Feedback, Row, Spending, Totals
from playcall.harness.evidence.rundir import Arm, Run
from playcall.harness.evidence.trace import Record

MAX_ARMS = 12
"""With more, the lanes of each actor are pooled: they are then a crowd, not alternatives."""
MAX_FINDINGS = 200
MAX_EXAMPLES = 5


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

    def results(self) -> Iterator[tuple[int, int]]:
        """The tries and passes of each case."""
        return zip(self.tries, self.passes, strict=True)

    def supposing(self, *, passed: bool) -> Iterator[tuple[int, int]]:
        """The same, had every excluded participant passed, or had every one failed."""
        for (tries, passes), excluded in zip(self.results(), self.excluded, strict=True):
            yield tries + excluded, passes + excluded * passed


class Tally:
    def __init__(self, run: Run, rows: Iterable[Row]) -> None:
        self.pooled = len(run.arms) > max(MAX_ARMS, len({arm.actor for arm in run.arms}))
        names = {(arm.actor, arm.lane): self._name(arm) for arm in run.arms}
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
        self.arms = [ArmTally(name) for name in numbers]
        self.arm_numbers = {key: numbers[name] for key, name in names.items()}
        self.case_numbers: dict[str, int] = {}
        self.totals = Totals()
        self.findings: dict[tuple[str, ...], Finding] = {}
        self.feedback_count = 0
        for row in rows:
            self._add(row)

    def _name(self, arm: Arm) -> str:
        return arm.actor if self.pooled or arm.lane is None else f"{arm.actor}/{arm.lane}"

    def _add(self, row: Row) -> None:
        case = self.case_numbers.setdefault(row.case, len(self.case_numbers))
        self.arms[self.arm_numbers[row.actor, row.lane]].add(row, case)
        self.totals.add(row)
        for feedback in row.feedback:
            self.feedback_count += 1
            key = feedback.owner, feedback.summary, feedback.expected, feedback.actual
            if key in self.findings:
                self.findings[key].count += 1
            elif len(self.findings) < MAX_FINDINGS:
                self.findings[key] = Finding(feedback, 1, row.id, row.index)
