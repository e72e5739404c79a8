"""The worktree that a step is compared with, kept up to date while the step is parked."""

import msgspec

from playcall.git.worktree import File, Worktree, WorktreeState

_CLEAN = File("clean")


class Baseline(msgspec.Struct, frozen=True, omit_defaults=True):
    start: WorktreeState
    """The worktree before the step, with all that others have done since."""
    commits: list[str] = []
    """The step's own commits that lie below ``start.head``, the newest first."""
    late: list[bytes] = []
    """Those of ``start.files`` that others changed only after the step had begun."""
    left: WorktreeState | None = None
    """How the step left the worktree when its run came to rest. ``None`` while it is at work."""


def differences(old: WorktreeState, new: WorktreeState) -> list[bytes]:
    """The uncommitted paths of either state that are not the same in both."""
    return [
        path
        for path in {**old.files, **new.files}
        if not old.files.get(path, _CLEAN).same_as(new.files.get(path, _CLEAN))
    ]


def moved(old: WorktreeState, new: WorktreeState) -> bool:
    """Whether anything differs."""
    places = [(it.branch, it.head, it.operation) for it in (old, new)]
    return places[0] != places[1] or bool(differences(old, new))


def same_branch(start: WorktreeState, now: WorktreeState) -> bool:
    """A rebase or a bisection is on no branch until it is finished."""
    return now.branch == start.branch or (start.branch is None and start.operation is not None)


async def catch_up(
    worktree: Worktree, baseline: Baseline, now: WorktreeState, *, adopt: bool
) -> Baseline:
    """Take what happened between ``baseline.left`` and ``now`` as the work of others.

    What the step had done stays its own, a breach too, unless they have undone it.

    Args:
        adopt: Count a commit of theirs as the step's if it has files that the step had changed.
            That is how a person finishes or repairs the step's commit.
    """
    start, left, commits = baseline.start, baseline.left, baseline.commits
    assert left is not None
    branch, head = start.branch, start.head
    uncommitted = set(differences(start, left))
    undone: set[bytes] = set()
    if (now.branch, now.head) != (left.branch, left.head) and (
        await _follows(worktree, start, left) or await _follows(worktree, start, now)
    ):
        made = [*await worktree.commits([left.head], start.head), *commits]
        gone = set(await worktree.commits(made, now.head, first_parent=False))
        undone = set(await worktree.touched([it for it in made if it in gone]))
        theirs = await worktree.commits([now.head], left.head, start.head) if adopt else []
        adopted = await _changing(worktree, theirs, uncommitted | undone)
        commits = [*adopted, *(it for it in made if it not in gone)]
        branch, head = now.branch, now.head

    files = dict(start.files)
    for path in differences(left, now):
        if path not in now.files:
            files.pop(path, None)
        elif path not in undone and (path in files or path not in uncommitted):
            files[path] = now.files[path]
    operation = start.operation if now.operation == left.operation else now.operation
    late = [path for path in files if path not in start.files or path in baseline.late]
    own_stashes = set(left.stashes) - set(start.stashes)
    stashes = [it for it in now.stashes if it not in own_stashes]
    return Baseline(WorktreeState(branch, head, operation, files, stashes), commits, late)


async def _follows(worktree: Worktree, start: WorktreeState, later: WorktreeState) -> bool:
    return same_branch(start, later) and not await worktree.commits([start.head], later.head)


async def _changing(worktree: Worktree, commits: list[str], paths: set[bytes]) -> list[str]:
    """Those of the commits that change one of the paths, found by halving: a pull brings many."""
    if not paths or paths.isdisjoint(await worktree.touched(commits)):
        return []
    if len(commits) == 1:
        return commits
    half = len(commits) // 2
    newer, older = commits[:half], commits[half:]
    return await _changing(worktree, newer, paths) + await _changing(worktree, older, paths)
