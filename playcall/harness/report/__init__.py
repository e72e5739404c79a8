"""What a run shows: its figures as a `Summary`, and one page to read them on."""

from playcall.harness.report.comparison import Comparison
from playcall.harness.report.estimates import Estimate
from playcall.harness.report.page import write_comparison, write_report
from playcall.harness.report.runs import RunComparison, compare_runs
from playcall.harness.report.summary import ActorSummary, Summary, summarize

__all__ = [
    "ActorSummary",
    "Comparison",
    "Estimate",
    "RunComparison",
    "Summary",
    "compare_runs",
    "summarize",
    "write_comparison",
    "write_report",
]
