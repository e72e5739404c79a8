"""What the steps on a page did to the files, and the worktrees that they left."""

import contextlib
import re
from collections.abc import Iterable

from playcall.git.checkouts import Checkout
from playcall.host import Explanation, StepDiff, step_diff
from playcall.host.worktrees import kept_worktrees
from playcall.pages.rows import TimelineRow
from playcall.ports.errors import GitError
from playcall.snapshot.store import SessionStore

MOST_DIFFS = 200
MOST_LINES = 2000
"""Of one file's patch."""
_WORKTREES_DESCRIBED = 10


async def diffs_of(
    store: SessionStore, root_id: str, rows: Iterable[TimelineRow]
) -> dict[str, StepDiff]:
    """By row id, for the first `MOST_DIFFS` that changed anything, if the repository is there."""
    found: dict[str, StepDiff] = {}
    with contextlib.suppress(GitError, OSError):
        for row in rows:
            if row.entered_by is None or row.retried or len(found) == MOST_DIFFS:
                continue
            diff = await step_diff(store, root_id, (row.session_id, row.entered_by))
            if diff and diff.files:
                found[row.id] = diff
    return found


async def worktrees_of(session: Explanation) -> dict[Checkout, str | None]:
    """While a run is at work its worktrees are simply in use, so none is listed."""
    found: dict[Checkout, str | None] = {}
    for root in session.roots if session.report.status != "running" else ():
        found |= await kept_worktrees(session.plan, root, _WORKTREES_DESCRIBED)
    return found


def file_patches(patch: str | None) -> list[list[str]]:
    """Each file's lines, from its first hunk on."""
    files: dict[str, list[str]] = {}
    # Git gives a file that changed its type two patches, under the same first line.
    for part in re.split(r"^diff --git ", patch or "", flags=re.MULTILINE)[1:]:
        name, _, rest = part.partition("\n")
        _, mark, hunks = rest.partition("\n@@")
        lines = f"@@{hunks}".removesuffix("\n").split("\n") if mark else []
        files.setdefault(name, []).extend(lines)
    for lines in files.values():
        if more := len(lines[MOST_LINES:]):
            lines[MOST_LINES:] = [f"… and {more:,} more lines"]
    return list(files.values())
