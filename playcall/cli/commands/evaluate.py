"""``playcall eval``."""

from pathlib import Path
from typing import TYPE_CHECKING

from playcall.cli.terminal import output

if TYPE_CHECKING:
    from playcall.harness import RunDirectory


def evaluate(
    lab: Path,
    /,
    *,
    out: Path | None = None,
    workers: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    json: bool = False,
) -> int:
    """Run a lab's actors over its cases, and keep the evidence. Run it again to continue.

    Args:
        lab: The lab file. Nothing is started or spent unless it says `mode: live`.
        out: The run directory. The default is under .playcall/runs, and follows from the lab.
        workers: How many processes share the lab's concurrency (with --ray: one for each CPU).
        ray: Run the workers on the Ray cluster at this address; `local` starts a node.
        dry_run: Check the lab and print its plan, even if it says `mode: live`.
        json: Print run.json, with the path of the run directory.
    """
    import attrs
    import msgspec
    import trio

    from playcall import harness
    from playcall.cli.commands.report import print_summary
    from playcall.cli.signals import catch_signals
    from playcall.cli.terminal.evaluate_view import Display

    loaded = harness.load_lab(lab)
    if dry_run:
        loaded = attrs.evolve(loaded, scenario=attrs.evolve(loaded.scenario, mode="dry-run"))

    async def main() -> int:
        with catch_signals() as signals, Display(quiet=json) as display:
            directory = await harness.evaluate(
                loaded, out, workers=workers, ray=ray, abort=signals.abort, watcher=display
            )
        run = directory.run()
        if json:
            output.print_json({**msgspec.to_builtins(run), "path": str(directory.path)})
        elif loaded.live:
            print_summary(directory.path)
        if not loaded.live:
            switch = "leave out --dry-run" if dry_run else "set `mode: live` under `scenario`"
            output.note(f"This was a dry run: nothing was started. To run it, {switch}.")
        elif run.state == "stopped":
            cause = "Stopped" if signals.received else _why_capped(directory)
            output.note(f"{cause}. The same command runs the participants that are left.")
        return signals.exit_code(output.OK if run.ok else output.FAILED)

    return trio.run(main)


def _why_capped(directory: "RunDirectory") -> str:
    if "unpriced" in directory.run().totals.excluded:
        return "Stopped, as the total spend cap cannot see what a call cost; check the `rates`"
    return "Stopped by the total spend cap; raise `maxTotalUsd` to go on"
