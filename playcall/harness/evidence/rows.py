"""The rows of ``results.jsonl``, and their totals."""

from typing import Any, Literal, Self

import msgspec

from playcall.agents.cost import Spend, exact_usd
from playcall.harness.evidence.outcomes import (
    CompletionReason,
    Exclusion,
    Status,
    StopCause,
    Verdict,
)
from playcall.harness.evidence.trace import CheckResult, Record

GRADER_CALL = 10**9
"""The number under which a receipt has all that a participant's grader spent."""


class Tokens(Record, omit_defaults=False):
    """With any ``uncounted_calls``, the figures are lower bounds."""

    calls: int = 0
    input: int = 0
    output: int = 0
    cached_input: int = 0
    cache_write_input: int = 0
    uncounted_calls: int = 0


class Cost(Record, omit_defaults=False):
    """Each call is charged by its vendor, estimated from its tokens, or unpriced."""

    charged_usd: float = 0.0
    estimated_usd: float = 0.0
    unpriced_calls: int = 0


class Spending(Record, kw_only=True, omit_defaults=False):
    usage: Tokens = msgspec.field(default_factory=Tokens)
    cost: Cost = msgspec.field(default_factory=Cost)

    @property
    def spend(self) -> Spend:
        """Both as one value, which adds up and prints itself."""
        return Spend(**msgspec.structs.asdict(self.usage), **msgspec.structs.asdict(self.cost))

    def add_spend(self, tokens: Tokens | Spend, money: Cost | Spend) -> None:
        usage, cost = self.usage, self.cost
        usage.calls += tokens.calls
        usage.input += tokens.input
        usage.output += tokens.output
        usage.cached_input += tokens.cached_input
        usage.cache_write_input += tokens.cache_write_input
        usage.uncounted_calls += tokens.uncounted_calls
        cost.charged_usd = exact_usd(cost.charged_usd + money.charged_usd)
        cost.estimated_usd = exact_usd(cost.estimated_usd + money.estimated_usd)
        cost.unpriced_calls += money.unpriced_calls


class Receipt(Spending, kw_only=True, tag_field="event", tag="spent"):
    """The line of ``events.ndjson`` that gives a call's running total."""

    call: int


class AdapterData(Record):
    namespace: str
    data: dict[str, Any]


class Feedback(Record, kw_only=True):
    """Something for a person to look into: a giving up, a reported friction, a scorer's finding."""

    summary: str
    expected: str
    actual: str
    owner: Literal["harness", "target-app", "actor", "environment", "unknown"]
    evidence: tuple[str, ...] = ()
    """Paths, relative to the run directory."""
    adapter: AdapterData | None = None


class RowDigests(Record, array_like=True):
    """Of what a row depends on. The first four decide the work, and the last two judge it."""

    settings: str
    workspace: str
    case: str
    actor: str
    check: str
    scorer: str

    @property
    def mark(self) -> str:
        """Tells apart the cases whose ids are redacted to the same words."""
        return f"#{self.case[:6]}"


class Row(Spending, kw_only=True, omit_defaults=True):
    """One finished participant. Rows are in the order of finishing; ``index`` is the plan's."""

    id: str
    index: int
    actor: str
    lane: str | None = None
    persona: str | None = None
    case: str
    repeat: int
    """Counted from 1."""
    status: Status
    completion_reason: CompletionReason
    stop_cause: StopCause | None = None
    verdict: Verdict
    """From the judged status, and then the scorer: it can be worse than ``status`` suggests."""
    exclusion: Exclusion | None = None
    """Why the verdict is ``excluded``, if it is."""
    reason: str
    duration_ms: int
    trace_path: str
    """Relative to the run directory. The participant's other files lie beside it."""
    score: float | None = None
    """The scorer's or, without one, the main one of the ``rewards``."""
    rewards: dict[str, float] = msgspec.field(default_factory=dict)
    """The named numbers that a suite's check gave."""
    data: dict[str, Any] = msgspec.field(default_factory=dict)
    """The case's own columns, redacted, and shortened where they are long."""
    feedback: tuple[Feedback, ...] = ()
    check: CheckResult | None = None
    """How the check ended, if it ran. It makes no pass of a timeout or an agent's error."""
    withheld: tuple[str, ...] = ()
    """The first few changed files that did not carry over to the check."""
    declined: tuple[str, ...] = ()
    """The first few different requests that it made in vain, such as ``bash: pytest``."""
    refused_hosts: tuple[str, ...] = ()
    """The first few hosts that its sandboxes kept it or its check from."""
    grading: Spending | None = None
    """What a model-graded scorer spent on it. It is no part of ``usage`` and ``cost``."""
    digests: RowDigests | None = None


class Totals(Spending, kw_only=True):
    """The sum of some rows. ``outcomes`` and ``excluded`` add up to ``participants``."""

    participants: int = 0
    verdicts: dict[str, int] = msgspec.field(default_factory=dict)
    outcomes: dict[str, int] = msgspec.field(default_factory=dict)
    """By completion reason, for those that are not excluded."""
    excluded: dict[str, int] = msgspec.field(default_factory=dict)
    """By exclusion."""
    duration_ms: int = 0
    grading: Spending | None = None

    @property
    def passed(self) -> int:
        return self.verdicts.get("pass", 0)

    @property
    def counted(self) -> int:
        """The participants that are not excluded: the denominator of a rate."""
        return self.participants - self.verdicts.get("excluded", 0)

    def add(self, row: Row) -> Self:
        reason = row.exclusion or row.completion_reason
        reasons = self.excluded if row.exclusion else self.outcomes
        reasons[reason] = reasons.get(reason, 0) + 1
        self.verdicts[row.verdict] = self.verdicts.get(row.verdict, 0) + 1
        self.participants += 1
        self.duration_ms += row.duration_ms
        self.add_spend(row.usage, row.cost)
        if row.grading:
            self.grading = self.grading or Spending()
            self.grading.add_spend(row.grading.usage, row.grading.cost)
        return self
