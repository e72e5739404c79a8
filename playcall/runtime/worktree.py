"""What a boundary does for a playbook with ``changes``.

A boundary holds the worktree from start to end. Between boundaries others may work there, so each
unfinished step notes how it leaves the worktree, and later sets aside whatever has changed since.
An item of an `each` state does all this for itself, with its own setup.
"""

import contextlib
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from playcall.actors.context import SessionSetup
from playcall.git import lock
from playcall.git.baseline import Baseline, catch_up, differences, moved
from playcall.git.rules import listed, shown
from playcall.git.runner import GitRunner
from playcall.git.worktree import Worktree, WorktreeState
from playcall.machine.events import Disputed, Observed
from playcall.machine.playbook import Playbook
from playcall.machine.position import Step
from playcall.machine.states import changes_of
from playcall.ports.errors import GitError
from playcall.ports.values import ErrorInfo
from playcall.runtime.engine import Engine


async def hold_worktree(engine: Engine, setup: SessionSetup, until: contextlib.ExitStack) -> None:
    """Hold the worktree until the stack closes, and bring the steps' baselines up to date.

    Raises:
        GitError: There is no repository, another run holds it, or a crash has left a doubt.
    """
    identity = setup.identity
    assert setup.git is not None
    worktree = await Worktree.find(setup.git, setup.cwd)
    exclusive = "commit" in setup.playbook.changes
    holder = f"{identity.session_id}/{setup.item.index}" if setup.item else identity.session_id
    held = lock.hold(worktree, identity.root_session_id, holder, exclusive=exclusive)
    await _catch_up(engine, setup, worktree, until.enter_context(held))
    until.enter_context(setup.holding(worktree))


async def require_worktree(git: GitRunner, cwd: str, playbook: Playbook, run_id: str) -> None:
    """Raise the `GitError` that would refuse a new run, before a host has stored any of it."""
    worktree = await Worktree.find(git, cwd)
    with lock.hold(worktree, run_id, run_id, exclusive="commit" in playbook.changes):
        pass


async def note_departure(engine: Engine, setup: SessionSetup) -> None:
    """Have each unfinished step remember how it leaves the worktree."""
    if (worktree := setup.worktree) is None:
        return
    # If Git cannot say, the step goes on as it would after a crash.
    with contextlib.suppress(GitError):
        for step, _, baseline in _unfinished(engine, setup):
            left = await worktree.look(first=baseline.start.files)
            engine.send(Observed(step.key, msgspec.to_builtins(replace(baseline, left=left))))


async def _catch_up(
    engine: Engine, setup: SessionSetup, worktree: Worktree, follows_another: bool
) -> None:
    updates, doubt = [], None
    for step, read_only, baseline in _unfinished(engine, setup):
        start, now = baseline.start, await worktree.look(first=baseline.start.files)
        if (left := baseline.left) is None:  # A crash: the step's work and others' look alike.
            if read_only and moved(start, now):
                doubt = _doubt(step, start, now)
                engine.send(Disputed(step.key, ErrorInfo.of(doubt)))
                continue
            left = replace(now, branch=start.branch, head=start.head) if follows_another else now
        changed = moved(left, now)
        baseline = await catch_up(worktree, replace(baseline, left=left), now, adopt=not read_only)
        # A review of what has since changed says nothing about what is there now.
        redo = changed and read_only
        updates.append(Observed(step.key, msgspec.to_builtins(baseline), changed, redo))
    if doubt is not None:
        raise doubt
    for update in updates:
        engine.send(update)


def _unfinished(engine: Engine, setup: SessionSetup) -> Iterator[tuple[Step, bool, Baseline]]:
    """Yield each step that has a baseline, and whether it may change nothing."""
    position = engine.position
    if setup.item is None:
        steps = [step for step in position.steps.values() if step.item is None]
    else:
        step = position.step_of_item(setup.item.index)
        steps = [step] if step else []
    for step in steps:
        if step.baseline is not None:
            rule = changes_of(engine.setup.playbook.working[step.state_id])
            yield step, rule == "none", msgspec.convert(step.baseline, Baseline)


def _doubt(step: Step, start: WorktreeState, now: WorktreeState) -> GitError:
    names = [shown(path) for path in differences(start, now)]
    if (now.branch, now.head) != (start.branch, start.head):
        names.insert(0, f"HEAD (it was {(start.head or 'empty')[:12]})")
    return GitError(
        f"the repository has changed since a crash cut {step.state_id} short, and Git cannot say "
        f"by whom: {listed(names) or 'the operation in progress'}. Undo whatever is not your own "
        "work, and then resume with --retry"
    )
