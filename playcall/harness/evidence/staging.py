"""Where a rescoring keeps its results until it has them all, and how they then replace the old.

::

    rescoring/participants/*/  the new trace, transcript and events of each participant that is done
    rescoring/done.jsonl       their new rows
    rescoring/results.jsonl    at the end: every row of the run
    rescoring/run.json         last of all. With it, whoever next locks the run completes the move

Up to that last file the run is untouched, and after it each step can be done again.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from playcall.agents.programs.scratch import remove
from playcall.harness.evidence.rows import Receipt, Row
from playcall.harness.evidence.rundir import (
    EVENTS_FILE,
    PARTICIPANTS,
    REPORT_FILE,
    RESULTS_FILE,
    RUN_FILE,
    decode_row,
)

STAGING, DONE_FILE = "rescoring", "done.jsonl"


def is_half_moved(run: Path) -> bool:
    return (run / STAGING / RUN_FILE).exists()


def finish_move(run: Path) -> None:
    """Put a complete rescoring in the place of the results that it replaces, if there is one."""
    if not is_half_moved(run):
        return
    staging = run / STAGING
    (run / REPORT_FILE).unlink(missing_ok=True)
    for path in list(staging.glob(f"{PARTICIPANTS}/*/*")):
        path.replace(run / path.relative_to(staging))
    (staging / DONE_FILE).unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):
        (staging / RESULTS_FILE).replace(run / RESULTS_FILE)
    (staging / RUN_FILE).replace(run / RUN_FILE)
    remove(staging)


def staged_rows(run: Path) -> Iterator[Row]:
    """The rows that a rescoring has finished, less any that a kill tore."""
    with contextlib.suppress(FileNotFoundError), (run / STAGING / DONE_FILE).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError):
                yield decode_row(line)


def receipts(folder: Path) -> dict[int, Receipt]:
    """The last that a participant's events have for each call."""
    latest = {}
    with contextlib.suppress(OSError), (folder / EVENTS_FILE).open("rb") as events:
        for line in events:
            with contextlib.suppress(ValueError):
                receipt = msgspec.json.decode(line, type=Receipt)
                latest[receipt.call] = receipt
    return latest


def sync(folder: Path) -> None:
    """Have a folder's files reach the disk, before they replace others."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
