"""How ``playcall report`` prints means, comparisons, and one run against another."""

from pathlib import Path

from rich.text import Text

from playcall.cli.terminal import output
from playcall.harness.report import Comparison, RunComparison, Summary, wording
from playcall.harness.report.runs import CaseChange, CaseResult

_CHANGES_SHOWN = 20


def print_means(summary: Summary) -> None:
    if lines := [
        (actor.name, name, wording.figure(mean.value), wording.figure_range(mean))
        for actor in summary.actors
        for name, mean in actor.means.items()
    ]:
        output.say()
        output.print_table(("actor", "figure", "mean", "95% interval"), lines)


def print_comparison(comparison: Comparison) -> None:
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
        print_comparison(pair.comparison)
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
