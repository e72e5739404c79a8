"""``playcall report`` and ``playcall verify``."""

from pathlib import Path
from typing import TYPE_CHECKING

from playcall.cli import output
from playcall.cli.flags import AsJson

if TYPE_CHECKING:
    from playcall.harness.report import Summary

_FINDINGS_SHOWN = 3


def report(directory: Path, /, *, baseline: str | None = None, json: AsJson = False) -> int:
    """Print a run's pass rates, comparisons and cost, and write its report.html afresh.

    Args:
        directory: The run directory that `eval` wrote. The run may still be going.
        baseline: The actor that the others are compared with. The default is the lab's first.
    """
    from playcall.harness.report.page import write_page
    from playcall.harness.report.summary import survey
    from playcall.harness.rundir import RunDirectory

    summary, tally = survey(source := RunDirectory(directory), baseline)
    page = None
    try:
        page = write_page(source, summary, tally).absolute()
    except OSError as error:  # The figures of a read-only run are still worth having.
        output.warn(f"the page cannot be written in {directory}: {error.strerror}")
    if json:
        output.print_json({**summary.to_json(), "page": page and str(page)})
    else:
        _print(summary, page)
    return output.OK


def verify(directory: Path, /, *, json: AsJson = False) -> int:
    """Check that a run's evidence is sound, and say whether it may be shared.

    Args:
        directory: The run directory that `eval` wrote.
    """
    from rich.text import Text

    from playcall.harness.verify import verify_run

    found = verify_run(directory)
    if json:
        output.print_json(found.to_json())
    else:
        for check in found.checks:
            mark = ("ok    ", "green") if check.ok else ("FAILED", "bold red")
            message = output.one_line(check.message, 2000)
            output.say(Text.assemble(mark, f"  {check.name:<17} {message}"))
        safety = found.share_safety
        reasons = " ".join(safety.reasons) or "Names and other personal data are not looked for."
        output.say(f"\n{safety.status}: {output.one_line(reasons, 2000)}")
    return output.OK if found.ok else output.FAILED


def print_summary(path: Path) -> None:
    """Print the figures of a run whose page is written already."""
    from playcall.harness.report import summarize
    from playcall.harness.rundir import REPORT_FILE

    _print(summarize(path), path / REPORT_FILE)


def _print(summary: "Summary", page: Path | None) -> None:
    from rich.text import Text

    run = summary.run
    output.say(Text(output.one_line(run.title or run.lab_id), "bold"))
    if summary.warning:
        output.say(Text(summary.warning, "yellow"))
    if run.totals.participants:
        output.say()
        _print_rates(summary)
        output.say()
        _print_endings(summary)
        output.say()
    for comparison in summary.comparisons:
        output.say(Text(output.one_line(comparison.sentence, 1000), "bold"))
        output.say(f"{output.one_line(comparison.cost_sentence, 1000)}\n")
    for finding in summary.feedback[:_FINDINGS_SHOWN]:
        said = f"{finding.feedback.summary} {finding.feedback.actual}"
        output.say(
            f"Feedback ({finding.count:,} of {summary.feedback_count:,}): " + output.one_line(said)
        )
    for note in summary.notes:
        output.say(note)
    if run.totals.participants:
        output.say(f"Spent: {run.totals.spend}")
    if page:
        output.say(f"Page: {page}")


def _print_rates(summary: "Summary") -> None:
    from playcall.harness.report import wording

    k = max((k for actor in summary.actors for k in actor.pass_at), default=1)
    lines = []
    for actor in summary.actors:
        rate, best, took = actor.pass_rate, actor.pass_at.get(k), actor.duration_ms
        cells = {
            "actor": actor.name,
            "passed": f"{actor.passed:,}/{actor.finished:,}",
            "rate": rate and wording.percent(rate.value),
            "95% interval": rate and wording.rate_range(rate),
            **({f"pass@{k}": best and wording.percent(best.value)} if k > 1 else {}),
            "median time": took and wording.duration(took.median),
            "cost each": wording.cost_each(actor.totals.cost, actor.totals.participants),
        }
        lines.append([cell or "-" for cell in cells.values()])
    output.print_table(list(cells), lines)


def _print_endings(summary: "Summary") -> None:
    def spelt(counts: dict[str, int]) -> str:
        ranked = sorted(counts.items(), key=lambda pair: -pair[1])
        return ", ".join(f"{count:,} {reason}" for reason, count in ranked)

    width = max(len(output.one_line(actor.name)) for actor in summary.actors)
    for actor in summary.actors:
        parts = [spelt(actor.totals.outcomes) or "no outcome"]
        if broken := actor.totals.harness_failures:
            parts.append(f"harness failures: {spelt(broken)}")
        output.say(f"{output.one_line(actor.name):<{width}}  {'; '.join(parts)}")
