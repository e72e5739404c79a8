"""Careful reading of a run directory, which may be damaged or have come from someone else."""

import os
import stat
import struct
from collections.abc import Iterator

from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import (
    MAX_PARTICIPANTS,
    RESULTS_FILE,
    RUN_FILE,
    Run,
    RunDirectory,
    RunDirectoryError,
)
from playcall.harness.evidence.staging import is_half_moved

MAX_FILE_BYTES = 256 * 2**20
PNG = b"\x89PNG\r\n\x1a\n"

_MAX_FIGURE = 10**15
_MAX_BLURRED_WIDTH = 128


def read_run(directory: RunDirectory) -> Run:
    if not (directory.path / RUN_FILE).is_file():
        raise RunDirectoryError(f"{directory.path} is not a run directory: it has no {RUN_FILE}")
    if is_half_moved(directory.path):
        raise RunDirectoryError(
            "a rescoring is storing its results, or died at it; `playcall rescore` finishes that"
        )
    size_of(directory, RUN_FILE)
    run = directory.run()
    if not (run.arms and 0 <= run.planned <= MAX_PARTICIPANTS):
        raise RunDirectoryError(f"{RUN_FILE} is damaged: it holds no plan that could have run")
    return run


def read_rows(directory: RunDirectory, run: Run) -> Iterator[Row]:
    """The rows, each of which is one of the plan's participants, and is there once."""
    size_of(directory, RESULTS_FILE)
    arms, seen = {(arm.actor, arm.lane) for arm in run.arms}, bytearray(run.planned)
    for line, row in enumerate(directory.rows(), 1):
        figures = row.duration_ms, row.cost.charged_usd, row.cost.estimated_usd
        if not 0 <= row.index < run.planned or (row.actor, row.lane) not in arms:
            fault = "is not in the plan"
        elif seen[row.index]:
            fault = "has a row already"
        elif min(figures) < 0 or max(figures) > _MAX_FIGURE:
            fault = "has an impossible duration or cost"
        else:
            seen[row.index] = 1
            yield row
            continue
        raise RunDirectoryError(f"{RESULTS_FILE}:{line} is damaged: {row.id} {fault}")


def size_of(directory: RunDirectory, relative: str) -> int:
    """The size of a plain file in the directory. A link could lead out, and a pipe could hang."""
    parts = relative.split("/")
    if "" in parts or ".." in parts or "\0" in relative:
        raise RunDirectoryError(f"{relative!r} is not a path inside the run directory")
    path = os.fspath(directory.path)
    for part in parts:
        try:
            found = os.lstat(path := f"{path}/{part}")
        except OSError as error:
            raise RunDirectoryError(f"{relative} cannot be read: {error.strerror}") from None
        if stat.S_ISLNK(found.st_mode):
            break
    if not stat.S_ISREG(found.st_mode):
        raise RunDirectoryError(f"{relative} is not a plain file in the run directory")
    return found.st_size


def read_file(directory: RunDirectory, relative: str, limit: int = MAX_FILE_BYTES) -> bytes:
    if size_of(directory, relative) > limit:
        raise RunDirectoryError(f"{relative} is over {limit // 2**20} MB")
    return directory.read(relative)


def beside(row: Row, name: str) -> str:
    """The path of another of a participant's files."""
    folder, slash, _ = row.trace_path.rpartition("/")
    return folder + slash + name


def is_blurred(frame: bytes) -> bool:
    """Whether a frame is as small as blurring leaves one. Its label alone is not believed."""
    if not frame.startswith(PNG) or len(frame) < 24:
        return False
    return bool(struct.unpack_from(">I", frame, 16)[0] <= _MAX_BLURRED_WIDTH)
