"""``run --worktree``."""

import contextlib
import functools
import uuid
from collections.abc import Iterator

import trio

from playcall.cli.signals import catch_signals
from playcall.cli.terminal import output
from playcall.git.checkouts import RUN, Checkouts
from playcall.git.runner import LOCAL_GIT
from playcall.host import Plan, in_worktree
from playcall.ports.errors import PlaycallError


@contextlib.contextmanager
def own_worktree(plan: Plan, wanted: bool, setup: str | None) -> Iterator[tuple[Plan, str | None]]:
    """Yield the plan to run, and the id that its session must have. A refusal leaves nothing."""
    if not wanted:
        if setup is not None:
            raise PlaycallError("--setup prepares a new worktree, so it needs --worktree")
        yield plan, None
        return
    session_id = str(uuid.uuid4())
    moved = trio.run(functools.partial(_make, plan, session_id, setup))
    output.note(f"Working in {moved.cwd}")
    try:
        yield moved, session_id
    except (PlaycallError, OSError):
        trio.run(_remove, plan, session_id)
        raise


async def _make(plan: Plan, session_id: str, setup: str | None) -> Plan:
    with catch_signals() as signals, signals.cancelling():
        return await in_worktree(plan, session_id, setup=setup)
    raise SystemExit(signals.exit_code(output.REFUSED))


async def _remove(plan: Plan, session_id: str) -> None:
    checkouts = await Checkouts.of(LOCAL_GIT, str(plan.cwd), session_id)
    await checkouts.remove_unless_unlanded(RUN)
