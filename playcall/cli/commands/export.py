"""``export``: a run's evidence, for other tools."""

from pathlib import Path
from typing import Literal

from playcall._wording import counted
from playcall.cli.flags import AsJson
from playcall.cli.terminal import output


def export(
    directory: Path, /, *, format: Literal["swebench", "atif"], out: Path, json: AsJson = False
) -> int:
    """Write a run's patches as SWE-bench predictions, or its traces as ATIF trajectories.

    Args:
        directory: The run directory that `eval` wrote.
        format: `swebench` gives a file for each actor and repeat; `atif`, for each participant.
        out: A new folder for the files.
    """
    from playcall.harness.exports import export_predictions, export_trajectories

    write = export_predictions if format == "swebench" else export_trajectories
    files = write(directory, out)
    if json:
        output.print_json({"files": [str(path.absolute()) for path in files]})
    else:
        output.say(f"Wrote {counted(len(files), 'file')} in {out}.")
    return output.OK
