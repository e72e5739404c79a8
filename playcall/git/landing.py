"""Bringing the work in one of a session's worktrees onto a branch, behind a check.

The work lands as one new commit on the tip, and that very commit is what is checked. So the branch
gains no commit that was red or half merged on the way. A trailer in its message names the worktree:
the move and its record are one write, and after a kill Git itself says whether the work has landed.
"""

import os
import re
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, TypeAlias

import attrs
import trio

from playcall.git.checkouts import Checkout, Checkouts, lock_for, uncommitted
from playcall.git.mistakes import mistake_in, work_elsewhere
from playcall.git.rules import listed, shown
from playcall.git.runner import failure
from playcall.git.target import Target
from playcall.git.worktree import RAW_CHANGE, Worktree
from playcall.ports.errors import GitError

TRAILER = "Playcall-Item"
CHECK = ".check"
"""Ends the name of the worktree in which another one's work is merged and checked."""
_MERGING = "playcall-merging"
"""A file in the worktree's Git folder, for as long as playcall merges the target into it."""
_MERGE = ("merge", "--quiet", "--ff", "--no-autostash", "--no-verify-signatures")


class Obstacle(NamedTuple):
    """What keeps work from landing, and an agent could mend."""

    kind: Literal["conflict", "check_failed"]
    summary: str
    output: str = ""


class Candidate(NamedTuple):
    """A commit that has passed the check. It is ``tip`` itself if the work changes nothing."""

    tip: str
    commit: str


Check: TypeAlias = Callable[[str], Awaitable[Obstacle | None]]
"""Tests a new checkout of the merged work, given its top folder."""


@attrs.frozen
class Landing:
    """The steps by which one worktree lands. After a kill, begin again with `landed`.

    Each raises `GitError` for what no agent could mend.
    """

    target: Target
    name: str
    start: str
    """The commit at which its work began."""

    @property
    def _checkouts(self) -> Checkouts:
        return self.target.checkouts

    @property
    def queue(self) -> trio.Lock:
        """Hold this from `propose` to `advance`, or the tip will often have moved between them."""
        return lock_for(self._checkouts.git_dir, self.target.ref)

    async def landed(self, checkout: Checkout) -> str | None:
        """The commit as which the work has landed, if it has."""
        since = [f"^refs/heads/{checkout.branch}"] if checkout.branch else []
        return await self.find(self.name, *since)

    async def find(self, name: str, *since: str) -> str | None:
        """The commit that landed a worktree of the session. ``name`` is a regular expression."""
        grep = "-E", f"--grep=^{TRAILER}: {self._checkouts.label}/{name}$"
        found = await self._checkouts.query("rev-list", "-1", *grep, self.target.ref, *since, "--")
        return found.stdout.decode().strip() or None

    async def propose(
        self, worktree: Worktree, check: Check, *, subject: str, mended: bool
    ) -> Candidate | Obstacle:
        """Merge the work onto the tip in a worktree of its own, and check the result.

        At an obstacle, the tip is merged into ``worktree``, so that it can be mended there.
        However this ends, call `remove_check` once the queue is free: in a large repository,
        removing a checkout can take longer than all the rest.

        Args:
            subject: For the commit of what was left uncommitted.
            mended: An agent has been at an earlier obstacle.
        """
        if obstacle := await commit_leftovers(
            self._checkouts, self.name, worktree, subject, self.target.branch
        ):
            return obstacle
        tip = await self.target.tip()
        await self._follow_rewrite(worktree, tip)
        name = f"{self.name}{CHECK}"
        await remove_check(self._checkouts, self.name)
        scratch = await self._checkouts.open(name, tip, branch=False)
        result = await self._merge(scratch, tip, subject, mended)
        if result == (tip, tip) and (place := await work_elsewhere(worktree, tip)):
            raise GitError(f"its work is in {place}; bring it onto its own branch, and resume")
        if isinstance(result, Candidate):
            result = await check(self._checkouts.folder(name)) or result
        if isinstance(result, Obstacle):
            await self._catch_up(worktree, tip)
        return result

    async def advance(self, candidate: Candidate) -> bool:
        """See `Target.advance`."""
        return candidate.tip == candidate.commit or await self.target.advance(*candidate)

    async def _merge(
        self, scratch: Worktree, tip: str, subject: str, mended: bool
    ) -> Candidate | Obstacle:
        runner, top = scratch.runner, scratch.top
        branch = f"refs/heads/{self._checkouts.branch(self.name)}"
        merged = await runner.change(top, *_MERGE, "--squash", branch, check=False)
        if merged.exit_status:
            if obstacle := await _conflicts(scratch, self.target.branch):
                return obstacle
            raise failure("git merge", merged)
        if not (await runner.git(top, "diff-index", "--cached", "--name-only", tip, "--")).stdout:
            if mended:
                raise GitError("nothing is left of its work after the mend")
            return Candidate(tip, tip)
        if mistake := await mistake_in(scratch, self.start, tip, mended):
            return Obstacle("conflict", mistake)
        author, message = await self._describe(scratch, f"{tip}..{branch}")
        trailer = f"{TRAILER}: {self._checkouts.label}/{self.name}"
        text = b"%s\n\n%s\n" % (message or subject.encode(), trailer.encode())
        await _commit(scratch, text, *([f"--author={author}"] if author else []))
        return Candidate(tip, (await runner.git(top, "rev-parse", "HEAD")).stdout.decode().strip())

    async def _describe(self, worktree: Worktree, commits: str) -> tuple[str, bytes]:
        """The first author of the commits, and all their messages."""
        options = "--no-merges", "--reverse", "--encoding=UTF-8", "--no-show-signature", "-z"
        log = await worktree.runner.git(
            worktree.top, "log", *options, "--format=%an <%ae>%n%B", commits, "--"
        )
        entries = [it.partition(b"\n") for it in log.stdout.split(b"\0") if it]
        messages = (re.sub(rb"(?m)^%s: .*" % TRAILER.encode(), b"", it[2]) for it in entries)
        author = os.fsdecode(entries[0][0]) if entries else ""
        return author, b"\n\n".join(dict.fromkeys(it.strip() for it in messages))

    async def _follow_rewrite(self, worktree: Worktree, tip: str) -> None:
        """A plain merge would bring back commits that were since amended or dropped."""
        runner, top = worktree.runner, worktree.top
        found = await runner.git(top, "merge-base", "--fork-point", self.target.ref, check=False)
        if not (base := found.stdout.decode().strip()) or not await worktree.commits([base], tip):
            return
        rebase = "rebase", "--quiet", "--no-autosquash", "--no-autostash", "--onto", tip, base
        with trio.CancelScope(shield=True):
            if (await runner.change(top, *rebase, check=False)).exit_status:
                await runner.change(top, "rebase", "--abort", check=False)
                raise GitError(
                    f"{self.target.branch} was rewritten after the work began; in its worktree run "
                    f"`git rebase --onto {self.target.branch} {base[:12]}`, and resume"
                )

    async def _catch_up(self, worktree: Worktree, tip: str) -> None:
        runner, message = worktree.runner, f"--message=Merge {self.target.branch}"
        with trio.CancelScope(shield=True):
            await runner.write(worktree.git_dir, _MERGING, b"")
            merged = await runner.change(worktree.top, *_MERGE, message, tip, check=False)
            await runner.delete(worktree.git_dir, _MERGING)
            if merged.exit_status and not await _conflicts(worktree, self.target.branch):
                raise failure("git merge", merged)


async def remove_check(checkouts: Checkouts, name: str) -> None:
    """Remove the worktree in which the work of ``name`` was checked."""
    await checkouts.remove(await checkouts.find(f"{name}{CHECK}"))


async def commit_leftovers(
    checkouts: Checkouts, name: str, worktree: Worktree, subject: str, other: str
) -> Obstacle | None:
    """Put all of a worktree's work on its branch, unless a conflict with ``other`` is open."""
    runner, top, branch = worktree.runner, worktree.top, checkouts.branch(name)
    now = await worktree.look(copy=False)
    if now.branch != branch or now.operation not in (None, "merge"):
        what = f"a {now.operation} is in progress" if now.operation else f"HEAD has left {branch}"
        raise GitError(f"{what} in its worktree; put that right, and resume")
    half_merged = await runner.stat(worktree.git_dir, [_MERGING.encode()])
    if now.operation and not half_merged and (obstacle := await _conflicts(worktree, other)):
        return obstacle
    if paths := await uncommitted(worktree, now):
        add = "update-index", "--add", "--remove", "--replace", "-z", "--stdin"
        await runner.change(top, *add, stdin=b"".join(path + b"\0" for path in paths))
    if half_merged:  # What a kill left of playcall's own merge is nobody's work.
        await runner.change(top, "reset", "--quiet", "--hard", "--no-recurse-submodules")
        await runner.delete(worktree.git_dir, _MERGING)
    elif paths or now.operation:
        await _commit(worktree, subject.encode(), "--allow-empty")
    return None


async def moves_submodule(checkouts: Checkouts, commit: str) -> bool:
    """If so, the submodule's new commit may exist only in the worktree that the work came from."""
    raw = await checkouts.query("diff-tree", "-r", "-z", "--ignore-submodules=none", commit, "--")
    return any(new_mode == b"160000" for _, new_mode, *_ in RAW_CHANGE.findall(raw.stdout))


async def _commit(worktree: Worktree, message: bytes, *options: str) -> None:
    commit = "commit", "--quiet", "--cleanup=whitespace", "--file=-"
    await worktree.runner.change(worktree.top, *commit, *options, stdin=message)


async def _conflicts(worktree: Worktree, other: str) -> Obstacle | None:
    unmerged = await worktree.runner.git(worktree.top, "ls-files", "--unmerged", "-z")
    paths = dict.fromkeys(re.findall(rb"\t([^\0]+)", unmerged.stdout))
    names = listed(map(shown, paths))
    return Obstacle("conflict", f"it conflicts with {other} in {names}") if paths else None
