"""A worktree for a whole run."""

from pathlib import Path

import attrs
import trio

from playcall.git.origin import Origin
from playcall.git.runner import LOCAL_GIT, GitRunner
from playcall.host.planning.plan import Plan
from playcall.supervision.script import run_script

RUN = "run"
"""The name of a whole run's worktree."""


async def in_worktree(
    plan: Plan, session_id: str, *, setup: str | None = None, git: GitRunner = LOCAL_GIT
) -> Plan:
    """Make a branch and a worktree from HEAD, and return the plan that works there.

    Args:
        session_id: The id that you will give to `open_run`. The worktree is that session's.
        setup: A shell command to run in the new worktree, such as ``npm ci``.

    Raises:
        GitError: The plan's directory is in no repository, or that has no commit.
        WorkflowError: ``setup`` failed. Nothing is left, nor is it after a cancellation.
    """
    origin = await Origin.of(git, str(plan.cwd), session_id, run_script)
    commit, _ = await origin.head()
    try:
        worktree = await origin.open(RUN, commit, setup, {})
        return attrs.evolve(plan, cwd=Path(await origin.directory_in(worktree.top)))
    except BaseException:
        with trio.CancelScope(shield=True):
            await origin.checkouts.remove_unless_unlanded(RUN)
        raise
