"""The files of a worktree at one moment, uncommitted ones included, kept as Git objects.

They are built in an index of our own, so the user's index, branches and stash are only ever read.
Refs under ``refs/playcall/`` keep them from ``git gc``. Uncommitted work is a tree and no commit,
so it does not show in ``git log --all``.
"""

import os
import re
import stat
import tempfile
from collections.abc import Iterator

import attrs
import trio

from playcall.git.rules import MAX_NAMED, files_being_written, shown
from playcall.git.runner import GitRunner, Stat
from playcall.git.status import Entry, read_status
from playcall.git.worktree import Worktree, is_placeholder

# Uncommitted files past these limits are left out, so that no dataset is copied at every step.
MAX_FILES = 10_000
MAX_FILE_SIZE = 10 * 2**20
MAX_TOTAL_SIZE = 100 * 2**20
MAX_PATCH = 2**20


@attrs.frozen
class Snapshot:
    head: str | None
    """``None`` before the first commit."""
    tree: str
    """Has all the files. If nothing was uncommitted, it is ``head`` itself."""
    left_out: tuple[str, ...] = ()
    """The first few uncommitted paths that are not in ``tree``."""


@attrs.frozen
class FileChange:
    """One file of a diff, with its lines added and removed. A binary file has no counts."""

    path: str
    added: int | None
    removed: int | None


@attrs.define
class Snapshots:
    """Takes the snapshots of one worktree, and keeps them under one name."""

    _worktree: Worktree
    _name: str
    _kept: set[str] = attrs.Factory(set)
    _logs: set[bytes] | None = None
    _last: tuple[object, Snapshot] | None = None

    async def take(self) -> Snapshot:
        """Raises `GitError` if Git fails."""
        runner, top = self._worktree.runner, self._worktree.top
        status = await read_status(runner, top)
        if self._logs is None and status.entries:  # A trace, or the store, changes at every step.
            self._logs = await trio.to_thread.run_sync(files_being_written, top)
        entries = [it for it in status.entries if it.path not in (self._logs or ())]
        stats = await runner.stat(top, [it.path for it in entries]) if entries else {}
        state = status.head, entries, stats
        if self._last is None or self._last[0] != state:
            paths, left_out = await trio.to_thread.run_sync(_choose, top, entries, stats)
            tree = (
                status.head if status.head and not paths else await self._write(status.head, paths)
            )
            snapshot = Snapshot(status.head, tree, tuple(map(shown, left_out[: MAX_NAMED + 1])))
            await self.keep(snapshot)
            self._last = state, snapshot
        return self._last[1]

    async def keep(self, snapshot: Snapshot) -> None:
        if new := {it for it in (snapshot.head, snapshot.tree) if it} - self._kept:
            lines = "".join(f"update refs/playcall/{self._name}/{it} {it}\n" for it in new)
            await self._worktree.runner.change(
                self._worktree.top, "update-ref", "--stdin", stdin=lines.encode()
            )
            self._kept |= new

    async def _write(self, head: str | None, paths: list[bytes]) -> str:
        change, top = self._worktree.runner.change, self._worktree.top
        with tempfile.TemporaryDirectory(prefix="playcall-index-") as folder:
            index, names = f"{folder}/index", b"".join(path + b"\0" for path in paths)
            await change(top, "read-tree", head or "--empty", index=index)
            update = "update-index", "--add", "--remove", "--replace", "-z", "--stdin"
            await change(top, *update, stdin=names, index=index)
            return (await change(top, "write-tree", index=index)).stdout.decode().strip()


async def forget(runner: GitRunner, cwd: str, name: str) -> None:
    """Drop the snapshots kept under this name. Git's next ``gc`` frees what only they held."""
    found = await runner.git(
        cwd, "for-each-ref", "--format=delete %(refname)", f"refs/playcall/{name}/"
    )
    if found.stdout:
        await runner.change(cwd, "update-ref", "--stdin", stdin=found.stdout)


async def restore(runner: GitRunner, top: str, snapshot: Snapshot) -> None:
    """Give a new worktree at the snapshot's HEAD its uncommitted files, none of them staged."""
    if snapshot.tree != snapshot.head:
        await runner.change(top, "read-tree", "--reset", "-u", snapshot.tree)
        await runner.change(top, "reset", "--quiet", "--no-recurse-submodules")


async def changed_files(
    runner: GitRunner, cwd: str, old: Snapshot, new: Snapshot
) -> tuple[FileChange, ...]:
    found = await runner.git(cwd, "diff-tree", "-r", "-z", "--numstat", old.tree, new.tree)
    return tuple(
        FileChange(shown(path), *(int(it) if it.isdigit() else None for it in (added, removed)))
        for added, removed, path in re.findall(rb"(\S+)\t(\S+)\t([^\0]+)\0", found.stdout)
    )


async def patch_between(runner: GitRunner, cwd: str, old: Snapshot, new: Snapshot) -> str:
    found = await runner.git(cwd, "diff-tree", "-r", "--patch", old.tree, new.tree)
    text = found.stdout[:MAX_PATCH].decode(errors="backslashreplace")
    if len(found.stdout) > MAX_PATCH:
        text += f"\n… cut short; see the rest with: git diff {old.tree[:12]} {new.tree[:12]}\n"
    return text


async def lost_commits(
    worktree: Worktree, old: str, new: str | None, *, since: str | None
) -> list[str]:
    """The commits from ``since`` to ``old`` whose changes ``new`` lacks, the newest first.

    One that was only rebased or reworded is not lost.
    """
    tips = ("--cherry-pick", "--left-only", f"{old}...{new}") if new else (old,)
    bounds = [f"^{since}"] if since else []
    found = await worktree.runner.git(worktree.top, "rev-list", "--no-merges", *tips, *bounds, "--")
    return found.stdout.decode().split()


def _choose(
    top: str, entries: list[Entry], stats: dict[bytes, Stat]
) -> tuple[list[bytes], list[bytes]]:
    """Split the uncommitted paths into those to take, and those that must be left out."""
    root = os.fsencode(top)
    folders = {folder for entry in entries for folder in _folders(entry.path)}
    submodules = {it for it in folders if os.path.lexists(b"%s/%s/.git" % (root, it))}
    links = {it for it in folders if os.path.islink(b"%s/%s" % (root, it))}  # noqa: PTH114
    taken, left_out, room = list[bytes](), list[bytes](), MAX_TOTAL_SIZE
    for entry in sorted(entries, key=lambda it: it.committed is None):
        path, found = entry.path, stats.get(entry.path)
        if not submodules.isdisjoint(_folders(path)):
            left_out.append(path)
        elif not links.isdisjoint(_folders(path)):
            continue  # The link that took its folder's place replaces it.
        elif found is None or is_placeholder(found.mode, found.size):
            if entry.committed and not entry.hidden:
                taken.append(path)
        elif stat.S_ISDIR(found.mode):
            (taken if entry.committed else left_out).append(path)
        elif (
            len(taken) < MAX_FILES
            and found.size <= min(MAX_FILE_SIZE, room)
            and _is_readable(b"%s/%s" % (root, path), found)
        ):
            room -= found.size
            taken.append(path)
        else:
            left_out.append(path)
    return taken, left_out


def _folders(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def _is_readable(path: bytes, found: Stat) -> bool:
    return stat.S_ISLNK(found.mode) or (stat.S_ISREG(found.mode) and os.access(path, os.R_OK))
