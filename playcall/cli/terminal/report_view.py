"""An evaluation's figures in a terminal: one run's, or several runs' side by side."""

from pathlib import Path

from rich.text import Text

from playcall._wording import duration
from playcall.cli.terminal import output
from playcall.harness.report import Comparison, RunComparison, Summary, wording
from playcall.harness.report.runs import CaseChange, CaseResult

_CHANGES_SHOWN = 20
_FINDINGS_SHOWN = 3


def print_summary(summary: Summary, page: Path | None) -> None:
    run = summary.run
    output.say(Text(output.one_line(run.title or run.lab_id), "bold"))
    if summary.warning:
        output.say(Text(summary.warning, "yellow"))
    if run.totals.participants:
        for print_part in _print_rates, _print_costs, _print_endings:
            output.say()
            print_part(summary)
    for comparison in summary.comparisons:
        _print_comparison(comparison)
    for finding in summary.feedback[:_FINDINGS_SHOWN]:
        said = output.one_line(f"{finding.feedback.summary} {finding.feedback.actual}")
        output.say(f"Feedback ({finding.count:,} of {summary.feedback_count:,}): {said}")
    for note in summary.notes:
        output.say(output.one_line(note, 1000))
    if run.totals.participants:
        output.say(f"Spent: {run.totals.spend}")
    if run.totals.grading:
        output.say(f"Grading: {run.totals.grading.spend}")
    if page:
        output.say(f"Page: {page}")


def _print_rates(summary: Summary) -> None:
    k = max((k for actor in summary.actors for k in actor.pass_at), default=1)
    any_excluded = bool(summary.run.totals.excluded)
    header = [
        "actor",
        "passed",
        *["excluded"] * any_excluded,
        "rate",
        "95% interval",
        *[f"pass@{k}"] * (k > 1),
    ]
    lines = []
    for actor in summary.actors:
        rate, best = actor.pass_rate, actor.pass_at.get(k)
        line = [actor.name, f"{actor.passed:,}/{actor.finished:,}"]
        line += [f"{actor.excluded:,}"] * any_excluded
        line += [wording.percent(rate.value), wording.rate_range(rate)] if rate else ["-", "-"]
        lines.append([*line, wording.percent(best.value) if best else "-"][: len(header)])
    output.print_table(header, lines)
    _print_means(summary)


def _print_costs(summary: Summary) -> None:
    output.print_table(
        ("actor", "median time", "cost per participant", "cost per pass"),
        (
            (
                actor.name,
                duration(actor.duration_ms.median / 1000) if actor.duration_ms else "-",
                wording.cost_each(actor.finished_cost, actor.finished),
                wording.cost_each(actor.finished_cost, actor.passed),
            )
            for actor in summary.actors
        ),
    )


def _print_endings(summary: Summary) -> None:
    names = [output.one_line(actor.name) for actor in summary.actors]
    for excluded, heading in (False, "outcome"), (True, "exclusion"):
        lines = [
            (
                " ".join(filter(None, (it.exclusion or it.completion_reason, it.stop_cause))),
                it.verdict,
                *(f"{count:,}" for count in counts),
                it.reason,
            )
            for it, counts in summary.endings()
            if bool(it.exclusion) == excluded
        ]
        if lines:
            output.print_table((heading, "verdict", *names, "for example"), lines)
            output.say()


def _print_means(summary: Summary) -> None:
    if lines := [
        (actor.name, name, wording.figure(mean.value), wording.figure_range(mean))
        for actor in summary.actors
        for name, mean in actor.means.items()
    ]:
        output.say()
        output.print_table(("actor", "figure", "mean", "95% interval"), lines)


def _print_comparison(comparison: Comparison) -> None:
    output.say(Text(output.one_line(comparison.sentence, 1000), "bold"))
    for sentence in *(it.sentence for it in comparison.means), comparison.cost_sentence:
        if sentence:
            output.say(output.one_line(sentence, 1000))
    output.say()


def print_runs(found: RunComparison, page: Path | None) -> None:
    for warning in found.warnings:
        output.say(Text(output.one_line(warning, 1000), "yellow"))
    if found.warnings:
        output.say()
    output.print_table(
        ("run", "actor", "passed", "rate", "95% interval", "cost per participant"),
        (
            (
                name,
                actor.name,
                f"{actor.passed:,}/{actor.finished:,}",
                wording.percent(actor.pass_rate.value) if actor.pass_rate else "-",
                wording.rate_range(actor.pass_rate) if actor.pass_rate else "-",
                wording.cost_each(actor.finished_cost, actor.finished),
            )
            for name, summary in found.runs.items()
            for actor in summary.actors
        ),
    )
    output.say()
    for pair in found.pairs:
        _print_comparison(pair.comparison)
        if pair.changes:
            _print_changes(pair.comparison, pair.changes)
    if page:
        output.say(f"Page: {page}")


def _print_changes(comparison: Comparison, changes: list[CaseChange]) -> None:
    hidden, half = len(changes) - _CHANGES_SHOWN, _CHANGES_SHOWN // 2
    shown = changes[:half] + changes[-half:] if hidden > 0 else changes
    output.print_table(
        ("case", *map(output.one_line, (comparison.baseline, comparison.actor)), "change"),
        ((it.case, _result(it.baseline), _result(it.actor), it.direction) for it in shown),
    )
    if hidden > 0:
        output.say(f"The page and --json have the {hidden:,} between these.")
    output.say()


def _result(result: CaseResult) -> str:
    score = "" if result.score is None else f", score {wording.figure(result.score)}"
    return f"{result.passed:,}/{result.finished:,}{score}"
