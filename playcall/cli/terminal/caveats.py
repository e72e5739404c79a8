"""Declined requests, unheard guidance and uncommitted files: named however a run ended."""

from collections.abc import Sequence
from pathlib import Path

import attrs

from playcall.cli.terminal import output
from playcall.git.rules import MAX_NAMED, files_being_written, listed, shown
from playcall.git.runner import LOCAL_GIT
from playcall.git.worktree import Worktree
from playcall.host import DeclinedRequest
from playcall.ports.errors import GitError
from playcall.supervision import clock

_GIT_TIMEOUT = 10.0


@attrs.frozen
class Caveats:
    declined: Sequence[DeclinedRequest]
    uncommitted: Sequence[str] | None = ()
    """``None`` if Git could not say."""
    unheard: Sequence[str] = ()
    log: Path | None = None
    """That of a background process which died."""

    @classmethod
    async def find(cls, declined: Sequence[DeclinedRequest], cwd: Path) -> "Caveats":
        worktree = None
        with clock.move_on_after(_GIT_TIMEOUT):
            try:
                worktree = await Worktree.find(LOCAL_GIT, str(cwd))
                files = (await worktree.look(copy=False)).files
            except GitError:
                return cls(declined, None if worktree else [])
            logs = files_being_written(worktree.top) if files else set()
            return cls(declined, [shown(path) for path in sorted(files.keys() - logs)])
        return cls(declined, None)

    def print(self) -> None:
        requests = list(dict.fromkeys(self.declined))
        for it in requests[-MAX_NAMED:]:
            why = f" ({output.one_line(it.reason, 400)})" if it.reason else ""
            output.note(f"! Declined for {it.player_id}: {output.one_line(it.request)}{why}")
        if len(requests) > MAX_NAMED:
            output.note(f"! {len(requests) - MAX_NAMED:,} earlier requests were declined too.")
        for text in self.unheard[-MAX_NAMED:]:
            output.note(f"! No agent heard this guidance: {output.one_line(text)}")
        if self.log:
            output.note(f"! What its background process last printed is in {self.log}")
        if self.uncommitted is None:
            output.note("! Git could not say which files are uncommitted; see `git status`.")
        elif self.uncommitted:
            output.note(f"! Uncommitted: {listed(self.uncommitted)}")
