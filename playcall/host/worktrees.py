"""A worktree for a whole run, and those that its items have left."""

import contextlib
from pathlib import Path

import attrs
import trio

from playcall.git.checkouts import RUN, Checkout, Checkouts, local_root
from playcall.git.origin import Origin
from playcall.git.runner import LOCAL_GIT, GitRunner
from playcall.host.planning.plan import Plan
from playcall.ports.errors import GitError
from playcall.supervision import clock
from playcall.supervision.script import run_script

_GIT_TIMEOUT = 10.0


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


async def follow_move(plan: Plan, root_id: str) -> None:
    """Make the items' worktrees usable again, after their repository has moved to the plan's."""
    if any(it.worktree for it in plan.fan_outs):
        with contextlib.suppress(GitError):  # An item that needs its worktree says what is wrong.
            await (await Checkouts.of(LOCAL_GIT, str(plan.cwd), root_id)).relink()


async def kept_worktrees(plan: Plan, root_id: str, described: int) -> dict[Checkout, str | None]:
    """The branches that a run and its items have, the first ``described`` with their unlanded work.

    There are fewer or none if Git fails, or is slow.
    """
    kept: dict[Checkout, str | None] = {}
    has_its_own = plan.cwd.is_relative_to(local_root())
    if not (has_its_own or any(it.worktree for it in plan.fan_outs)):
        return kept
    with contextlib.suppress(GitError), clock.move_on_after(_GIT_TIMEOUT):
        ours = await Checkouts.of(LOCAL_GIT, str(plan.cwd), root_id)
        kept = dict.fromkeys(it for it in await ours.every() if it.branch)
        for checkout in list(kept)[:described]:
            kept[checkout] = await ours.unlanded(checkout)
    return kept
