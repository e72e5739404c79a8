"""``eval``, ``rescore``, ``report`` and ``verify``: running a lab, and reading its evidence."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from cyclopts import Parameter

from playcall.cli.flags import AsJson
from playcall.cli.terminal import output

if TYPE_CHECKING:
    from playcall.harness import Lab, Run, RunDirectory
    from playcall.harness.report import RunComparison, Summary


OutDir: TypeAlias = Annotated[Path | None, Parameter(metavar="DIR")]
Number: TypeAlias = Annotated[int | None, Parameter(metavar="N")]

_OBJECTS_PER_COLLECTION = 50_000


def evaluate(
    lab: Path,
    /,
    *,
    out: OutDir = None,
    filter: Annotated[tuple[str, ...], Parameter(metavar="GLOB")] = (),
    sample: Number = None,
    seed: Annotated[int, Parameter(metavar="N")] = 0,
    limit: Number = None,
    retry_errors: bool = False,
    workers: Number = None,
    ray: Annotated[str | None, Parameter(metavar="ADDRESS")] = None,
    dry_run: bool = False,
    validate: bool = False,
    json: bool = False,
) -> int:
    """Run a lab's actors over its cases, and keep the evidence. Run it again to continue.

    Args:
        lab: The lab file. Nothing is started or spent unless it says `mode: live`.
        out: The run directory. The default is under .playcall/runs, and follows from the lab.
        filter: Only the cases whose ids match this pattern, such as 'api-*'. It may be repeated.
        sample: Only so many cases, drawn at random. The same number draws the same ones.
        seed: Draws another sample.
        limit: Only the first so many cases.
        retry_errors: Also run again those whose agent crashed, or whose work cannot be judged.
            A new try replaces the evidence of the old one.
        workers: How many processes share the lab's concurrency (with --ray: one for each CPU).
        ray: Run the workers on the Ray cluster at this address; `local` starts a node.
        dry_run: Check the lab and print its plan, even if it says `mode: live`.
        validate: Name each case that fails its solution or passes with no work. Calls no model.
        json: Print run.json, with the path of the run directory.
    """
    import attrs
    import trio

    from playcall import harness
    from playcall.cli.signals import catch_signals
    from playcall.cli.terminal.evaluate_view import EvaluationView
    from playcall.cli.terminal.report_view import print_summary
    from playcall.cli.terminal.validation_view import print_validation
    from playcall.harness.evidence.rundir import REPORT_FILE
    from playcall.harness.execution import validation
    from playcall.harness.report import summarize

    loaded = harness.load_lab(lab)
    if validate:
        loaded, out = validation.for_validation(loaded), out or validation.new_directory(loaded)
    if dry_run:
        loaded = attrs.evolve(loaded, scenario=attrs.evolve(loaded.scenario, mode="dry-run"))

    async def main() -> int:
        with (
            catch_signals() as signals,
            EvaluationView(quiet=json) as view,
            _collecting_seldom(),
            # Ray prints there when it loses a node, and a scorer may print too.
            contextlib.redirect_stdout(sys.stderr if json else sys.stdout),
        ):
            directory = await harness.evaluate(
                loaded,
                out,
                filter=filter,
                sample=sample,
                seed=seed,
                limit=limit,
                retry_errors=retry_errors,
                workers=workers,
                ray=ray,
                abort=signals.abort,
                watcher=view,
            )
        if validate and loaded.live:
            print_validation(found := validation.validation_of(directory), as_json=json)
            return signals.exit_code(output.OK if found.ok else output.FAILED)
        run = directory.run()
        if json:
            output.print_json({**run.to_json(), "path": str(directory.path)})
        elif loaded.live:
            print_summary(summarize(directory.path), directory.path / REPORT_FILE)
        if not loaded.live:
            place = "" if loaded.schema == "humanish.study.v3" else " under `scenario`"
            switch = "leave out --dry-run" if dry_run else f"set `mode: live`{place}"
            output.note(f"This was a dry run: nothing was started. To run it, {switch}.")
        elif run.state == "stopped" and not (signals.received or _is_capped(loaded, run)):
            output.note("Cases that were not chosen have participants left to run.")
        elif run.state == "stopped":
            cause = "Stopped" if signals.received else _why_capped(directory)
            output.note(f"{cause}. The same command runs the participants that are left.")
        return signals.exit_code(output.OK if run.ok else output.FAILED)

    return trio.run(main)


def rescore(
    directory: Path,
    /,
    *,
    lab: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    out: OutDir = None,
    json: bool = False,
) -> int:
    """Check and score a run's kept patches again, as its lab now says. No actor runs.

    Args:
        directory: The run directory that `eval` wrote.
        lab: The lab file. The default is the one that the run came from.
        out: A new directory for the result, so that the run keeps its own verdicts.
        json: Print run.json, with the path of the run directory.
    """
    import trio

    from playcall import harness
    from playcall.cli.signals import catch_signals
    from playcall.cli.terminal.evaluate_view import EvaluationView
    from playcall.cli.terminal.report_view import print_summary
    from playcall.harness.evidence.rundir import REPORT_FILE

    async def main() -> int:
        with catch_signals() as signals, EvaluationView(quiet=json) as view:
            try:
                done = await harness.rescore(
                    directory, lab, out=out, abort=signals.abort, watcher=view
                )
            except harness.HarnessError as error:
                if not signals.received:
                    raise
                output.note(str(error))
                return signals.exit_code(output.FAILED)
        run = done.run()
        if json:
            output.print_json({**run.to_json(), "path": str(done.path)})
        else:
            print_summary(harness.summarize(done.path), done.path / REPORT_FILE)
        return output.OK if run.ok else output.FAILED

    return trio.run(main)


def report(
    directory: Path,
    /,
    *later: Path,
    baseline: Annotated[str | None, Parameter(metavar="ACTOR")] = None,
    json: AsJson = False,
) -> int:
    """Print a run's pass rates, comparisons and cost, and write its report.html afresh.

    Args:
        directory: The run directory that `eval` wrote. The run may still be going.
        later: Runs to compare with it, case by case. The last one gets a comparison.html.
        baseline: The actor that the others are compared with.
            The default is the lab's first or, between runs, the first run's actor of the same name.
    """
    from playcall.cli.terminal.report_view import print_runs, print_summary
    from playcall.harness.evidence.rundir import RunDirectory
    from playcall.harness.report import compare_runs, write_comparison
    from playcall.harness.report.page import write_page
    from playcall.harness.report.summary import survey

    found: RunComparison | Summary
    if later:
        found = compare_runs(directory, *later, baseline=baseline)
        write = partial(write_comparison, found, directory := later[-1])
        show = partial(print_runs, found)
    else:
        found, tally = survey(source := RunDirectory(directory), baseline)
        write, show = partial(write_page, source, found, tally), partial(print_summary, found)
    page = None
    try:
        page = write().absolute()
    except OSError as error:  # The figures of a read-only run are still worth having.
        output.warn(f"the page cannot be written in {directory}: {error.strerror}")
    if json:
        output.print_json({**found.to_json(), "page": page and str(page)})
    else:
        show(page)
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


def _is_capped(lab: "Lab", run: "Run") -> bool:
    cap = lab.caps.max_total_usd
    return cap is not None and (run.spent_usd >= cap or "unpriced" in run.totals.excluded)


def _why_capped(directory: "RunDirectory") -> str:
    if "unpriced" in directory.run().totals.excluded:
        return "Stopped, as the total spend cap cannot see what a call cost; check the `rates`"
    return "Stopped by the total spend cap; raise `maxTotalUsd` to go on"


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Participants leave few cycles, and looking for those takes up to a fifth of their time."""
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)
