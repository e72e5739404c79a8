"""The patches of a run, as the predictions that SWE-bench's own harness grades."""

import os
from pathlib import Path

from playcall.harness.evidence.reading import beside, read_file, read_rows, read_run
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import (
    DIFF_FILE,
    PATCH_FILE,
    RunDirectory,
    RunDirectoryError,
    write_file,
)
from playcall.harness.evidence.trace import encode
from playcall.harness.exports.folder import file_name, new_folder


def export_predictions(
    directory: str | os.PathLike[str], out: str | os.PathLike[str]
) -> list[Path]:
    """Write a file for each actor and repeat in the new folder ``out``, and return their paths.

    Excluded participants are left out. The patches are not redacted.

    Raises:
        PlaycallError: The run cannot be read, has lost its patches, or ``out`` is not new.
    """
    source, names = RunDirectory(directory), dict[tuple[str, str | None, int], str]()
    rows = read_rows(source, read_run(source))
    with new_folder(Path(out)) as folder:
        for row in (it for it in rows if not it.exclusion):
            model = "+".join(filter(None, (row.actor, row.lane)))
            name = names.setdefault(
                (row.actor, row.lane, row.repeat), f"{file_name(model)}.{row.repeat}.jsonl"
            )
            prediction = {
                "instance_id": row.case,
                "model_name_or_path": model,
                "model_patch": _patch(source, row),
            }
            write_file(folder / name, encode(prediction) + b"\n", os.O_APPEND)
    return sorted(Path(out, name) for name in names.values())


def _patch(source: RunDirectory, row: Row) -> str:
    if (source.path / (name := beside(row, PATCH_FILE))).exists():
        return read_file(source, name).decode(errors="replace")
    if (source.path / beside(row, DIFF_FILE)).exists():
        raise RunDirectoryError(f"{name} has been removed, so the work of {row.id} is not known")
    return ""
