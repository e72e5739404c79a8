"""The branch that work lands on. Somebody may have it checked out, and be at work there."""

import os
import stat
from typing import NamedTuple

import attrs
import trio

from playcall.git.checkouts import Checkouts
from playcall.git.rules import listed, shown
from playcall.git.runner import Output, failure
from playcall.git.worktree import RAW_CHANGE, Worktree
from playcall.ports.errors import GitError

_JOURNAL = "playcall-landing"
"""A file in the checkout's Git folder. It names both commits while the files move between them."""
_SUBMODULE = b"160000"
_PAUSES = (0.1, 0.4, 1.5)


class _Change(NamedTuple):
    old_mode: bytes
    new_mode: bytes
    old: bytes
    new: bytes
    path: bytes

    @property
    def adds(self) -> bool:
        return not int(self.old_mode)


@attrs.frozen
class Target:
    checkouts: Checkouts
    branch: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    async def tip(self) -> str:
        found = await self.checkouts.query("rev-parse", "--verify", "-q", self.ref, check=False)
        if found.exit_status:
            raise GitError(f"the branch {self.branch} does not exist, or has no commit yet")
        return found.stdout.decode().strip()

    async def advance(self, old: str, new: str) -> bool:
        """Move the branch from ``old`` to its child ``new``, with the files of its checkout.

        Do not cancel this. Git moves it only from ``old``, so a commit or a reset that somebody
        makes at the last moment is never undone.

        Returns:
            False if the branch is no longer at ``old``. Nothing has then changed.

        Raises:
            GitError: Uncommitted work or a rebase is in the way. Nothing has changed.
        """
        pauses = iter(_PAUSES)
        while True:
            checkout = await self._checkout()
            if await self.tip() != old:
                return await self._holds(new)
            move = self._move_with(checkout, old, new) if checkout else self._move(old, new)
            output = await move
            if await self._holds(new):
                return True
            # An editor that watches the repository often holds its index for a moment.
            if (pause := next(pauses, None)) is None:
                why = f": {failure('git', output)}" if output else ""
                raise GitError(f"cannot move {self.branch}{why}")
            await trio.sleep(pause)

    async def _holds(self, commit: str) -> bool:
        query = "merge-base", "--is-ancestor", commit, self.ref
        return not (await self.checkouts.query(*query, check=False)).exit_status

    async def _checkout(self) -> Worktree | None:
        """Where the branch is checked out. A move that a kill cut short there is undone."""
        for folder, ref in (await self.checkouts.worktrees()).items():
            if ref == self.ref:
                checkout = await Worktree.find(self.checkouts.runner, folder)
                if journal := await checkout.runner.read(checkout.git_dir, _JOURNAL):
                    await _recover(checkout, *journal.decode().split())
                return checkout
        return None

    async def _move(self, old: str, new: str) -> Output:
        """Unlike ``update-ref``, ``fetch`` refuses a branch that is being rebased."""
        quiet = "-q", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules"
        fetch = "fetch", "--dry-run", *quiet, ".", f"{new}:{self.ref}"
        if (refusal := await self.checkouts.manage(*fetch, check=False)).exit_status:
            return refusal
        swap = "update-ref", "-m", "playcall: land", self.ref, new, old
        return await self.checkouts.manage(*swap, check=False)

    async def _move_with(self, checkout: Worktree, old: str, new: str) -> Output | None:
        """Return ``None`` if the checkout has just gone to another branch or commit."""
        runner, top = checkout.runner, checkout.top
        edited = await _in_the_way(checkout, old, await _changes(checkout, old, new))
        at = await runner.git(top, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
        if os.fsdecode(at.stdout).split() != [old, self.ref]:
            return None
        if edited:
            raise GitError(
                f"it would overwrite uncommitted work in {top.rstrip('/')}: "
                f"{listed(map(shown, edited))}; commit that or set it aside, and resume"
            )
        await runner.write(checkout.git_dir, _JOURNAL, f"{old} {new}".encode())
        careful = "--ff-only", "--no-autostash", "--no-overwrite-ignore"
        plain = "--no-squash", "--no-verify-signatures"  # Whatever the user's config says.
        # The journal begins with `old`. With history cut off there, only that commit can be
        # fast-forwarded, and not an earlier one that the user has just reset the branch to.
        only_from_old = "--shallow-file", f"{checkout.git_dir}/{_JOURNAL}"
        no_options = "-c", f"branch.{self.branch}.mergeOptions="
        merge = *only_from_old, *no_options, "merge", "--quiet", *careful, *plain, new
        output = await runner.change(top, *merge, check=False)
        if output.exit_status:
            await _undo(checkout, old, new, killed=False)
        await runner.delete(checkout.git_dir, _JOURNAL)
        return output


async def _changes(checkout: Worktree, old: str, new: str) -> list[_Change]:
    raw = await checkout.runner.git(checkout.top, "diff-tree", "-r", "-z", old, new)
    changes = (_Change(*it) for it in RAW_CHANGE.findall(raw.stdout))
    return [it for it in changes if _SUBMODULE not in (it.old_mode, it.new_mode)]


async def _differing(checkout: Worktree, commit: str, *options: str) -> set[bytes]:
    """The tracked paths whose files are not as in the commit."""
    names = "--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules"
    output = await checkout.runner.git(checkout.top, "diff", *names, *options, commit, "--")
    return set(output.stdout.split(b"\0"))


async def _in_the_way(checkout: Worktree, old: str, changes: list[_Change]) -> list[bytes]:
    """Git would refuse most of these itself, but would bring back a file that was deleted."""
    edited = await _differing(checkout, old) | await _differing(checkout, old, "--cached")
    # Where the file system ignores case, a file is found under the name that it is about to get.
    leaving = {it.path.lower() for it in changes if not int(it.new_mode)}
    added = [it.path for it in changes if it.adds and it.path.lower() not in leaving]
    present = await checkout.runner.stat(checkout.top, added)
    edited |= {path for path, it in present.items() if not stat.S_ISDIR(it.mode)}
    return [it.path for it in changes if it.path in edited]


async def _recover(checkout: Worktree, old: str, new: str) -> None:
    # After some weeks Git drops a commit that is on no branch. The files are the user's by then.
    if not (
        await checkout.runner.git(checkout.top, "cat-file", "-e", new, check=False)
    ).exit_status:
        await _undo(checkout, old, new, killed=True)
    await checkout.runner.delete(checkout.git_dir, _JOURNAL)


async def _undo(checkout: Worktree, old: str, new: str, *, killed: bool) -> None:
    """Put back the files of a move that did not reach the branch.

    None of them had edits when it began. One that has been edited or committed since is left alone.
    """
    runner, top = checkout.runner, checkout.top
    committed = {it.path for it in await _changes(checkout, old, "HEAD")}
    changes = [it for it in await _changes(checkout, old, new) if it.path not in committed]
    files = await checkout.files(it.path for it in changes)
    not_old, not_new = await _differing(checkout, old), await _differing(checkout, new)

    def was_moved(change: _Change) -> bool:
        file = files[change.path]
        untouched = change.path not in not_old and (file.kind == "gone" or not change.adds)
        if untouched or file.kind == "folder":
            return False
        half_written = killed and (file.kind == "gone" or file.stamp.startswith("0 "))
        return half_written or change.path not in not_new or file.blob == change.new.decode()

    if moved := list(filter(was_moved, changes)):
        entries = b"".join(b"%s %s\t%s\0" % (it.old_mode, it.old, it.path) for it in moved)
        await runner.change(top, "update-index", "-z", "--index-info", stdin=entries)
        added = b"".join(it.path + b"\0" for it in moved if it.adds)
        await runner.shell(top, "xargs -0 rm -f --", stdin=added)
        others = b"".join(it.path + b"\0" for it in moved if not it.adds)
        await runner.change(top, "checkout-index", "-f", "-u", "-z", "--stdin", stdin=others)
