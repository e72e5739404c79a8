"""Reads run directories of the format ``playcall.run.v1``, which had no excluded rows."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping

from playcall.harness.evidence.outcomes import VERDICT
from playcall.harness.evidence.rows import Row, Totals
from playcall.harness.evidence.trace import Trace, judged_status, verdict_of

FIRST_SCHEMA = "playcall.run.v1"
FIRST_SCHEMA_NOTE = (
    f"This run has the format {FIRST_SCHEMA}, whose rows count a broken scorer, a missing program "
    "or an outage as a failure, and a partial score as a pass. Its programs had no sandbox."
)
BEGUN_IN_FIRST_SCHEMA_NOTE = (
    f"This run began in the format {FIRST_SCHEMA}, whose rows count a missing program or an outage "
    "as a failure."
)


def upgrade_totals(totals: Totals, failures: Mapping[str, int], rows: Iterable[Row]) -> None:
    """Move the counts of excluded rows to their place. Totals that were wrong stay wrong.

    Args:
        failures: The old ``harnessFailures``, which held the actor's own errors too.
    """
    verdicts, outcomes = Counter(totals.verdicts), Counter(totals.outcomes)
    outcomes.update(failures)
    excluded = Counter[str]()
    for row in itertools.islice(rows, max(totals.participants, 0)):
        if row.exclusion:
            verdicts[VERDICT[row.status]] -= 1
            verdicts[row.verdict] += 1
            outcomes[row.completion_reason] -= 1
            excluded[row.exclusion] += 1
    totals.verdicts, totals.outcomes, totals.excluded = (
        {name: count for name, count in counts.items() if count}
        for counts in (verdicts, outcomes, excluded)
    )


def first_verdict(trace: Trace) -> str:
    """The verdict that the first format gave, in which a partial score was a pass."""
    verdict, score = verdict_of(trace), trace.adapter_score
    partial = verdict == "fail" and score and score.status == "partial"
    return VERDICT[judged_status(trace)] if partial else verdict


def judge_again(row: Row, trace: Trace) -> None:
    """Give a scored row today's verdict, so that a run which goes on has one rule for all."""
    score = trace.adapter_score
    if score is None or judged_status(trace) != "passed":
        return
    if score.namespace == "playcall":  # What stood in for the score of a scorer that broke.
        row.verdict, row.exclusion = "excluded", "scorer"
    else:
        row.verdict = verdict_of(trace)
        if score.status == "partial":
            row.reason = f"The score is partial. {row.reason}"
