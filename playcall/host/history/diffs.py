"""What each step of a stored session did to the files."""

from pathlib import Path

import attrs

from playcall.git.runner import LOCAL_GIT
from playcall.git.snapshots import FileChange, changed_files, patch_between
from playcall.host.history.steps import At, Past, StoredStep
from playcall.host.planning.stored_plan import path_of
from playcall.host.records import read_record
from playcall.host.running.file_history import Repository, StepFiles, files_key
from playcall.snapshot.store import SessionStore


@attrs.frozen
class StepDiff:
    """The change from the start of a step to its end, committed or not."""

    files: tuple[FileChange, ...]
    patch: str | None = None


async def step_diffs(
    store: SessionStore, session_id: str, *, at: At | None = None, patch: bool = False
) -> list[tuple[StoredStep, StepDiff | None]]:
    """Return each step, or the one ``at``, with its diff: ``None`` if its files were not kept.

    Raises:
        Refused: There is no such step, or no history (`NoHistory`).
        GitError: The repository is gone.
    """
    past = await Past.read(store, session_id)
    repository = past.records.get("repository", Repository)
    found = []
    for step in past.steps if at is None else [past.step(at)]:
        files = past.records.get(files_key(step.session_id, step.sequence), StepFiles)
        found.append((step, await _diff(repository, past.plan.cwd, files, patch)))
    return found


async def step_diff(store: SessionStore, root_id: str, at: tuple[str, int]) -> StepDiff | None:
    """One step's diff and patch, by its ``session_id`` and ``sequence``. No history is read."""
    if (files := await read_record(store, root_id, files_key(*at), StepFiles)) is None:
        return None
    repository = await read_record(store, root_id, "repository", Repository)
    return await _diff(repository, Path((await store.find(root_id)).cwd or ""), files, patch=True)


def git_folder(repository: Repository | None, cwd: Path) -> str:
    """Where to run Git for a session. Its own directory may be a worktree that is gone."""
    known = repository and path_of(repository.git_dir)
    return str(known if known and known.exists() else cwd)


async def _diff(
    repository: Repository | None, cwd: Path, files: StepFiles | None, patch: bool
) -> StepDiff | None:
    if files is None or files.after is None:
        return None
    if files.before.tree == files.after.tree:
        return StepDiff((), "" if patch else None)
    between = LOCAL_GIT, git_folder(repository, cwd), files.before, files.after
    return StepDiff(await changed_files(*between), await patch_between(*between) if patch else None)
