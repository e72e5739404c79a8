"""A working tree: how it stands now, by content, and what its history holds."""

import io
import os
import re
import stat
from collections.abc import Collection, Iterable, Sequence
from typing import Self

import attrs
import msgspec

from playcall.git.runner import GitRunner, Stat, failure
from playcall.git.status import Entry, read_status
from playcall.ports.errors import GitError

# Past these limits a file is known by its size and time, so that no dataset is ever read.
MAX_COPIED_FILES = 1000
MAX_COPIED_SIZE = 2**20
MAX_COPIED_TOTAL = 2**25
_MAX_UNREADABLE = 10

# The file in Git's folder that shows each operation to be under way.
_OPERATIONS = {
    b"rebase-merge": "rebase",
    b"rebase-apply": "rebase",
    b"MERGE_HEAD": "merge",
    b"CHERRY_PICK_HEAD": "cherry-pick",
    b"REVERT_HEAD": "revert",
    b"BISECT_LOG": "bisect",
}
RAW_CHANGE = re.compile(rb":(\d+) (\d+) (\w+) (\w+) \w+\0([^\0]+)\0")


# Structs, as each step saves and reads a baseline: 0.25 ms for 1,000 files, where cattrs takes 2.5.
class File(msgspec.Struct, frozen=True, array_like=True):
    """What is at a path of the working tree."""

    kind: str
    stamp: str = ""
    """Its size and time; for a submodule, its commit."""
    blob: str | None = None
    """The object that holds its exact bytes, if it is within the limits."""
    committed: str | None = None
    """The path's object in HEAD."""
    staged: bool = False

    def same_as(self, other: "File") -> bool:
        by_content = self.blob is not None and other.blob is not None
        same = self.blob == other.blob if by_content else self.stamp == other.stamp
        return same and self.kind == other.kind


class WorktreeState(msgspec.Struct, frozen=True):
    """A worktree at one moment."""

    branch: str | None
    head: str | None
    """``None`` before the first commit."""
    operation: str | None
    """A merge, a rebase or the like that is in progress."""
    files: dict[bytes, File]
    """Those that differ from HEAD, by their path from the top."""
    stashes: list[str] = []
    """The ids of the stashes that were made on this branch."""


@attrs.frozen
class Worktree:
    """Reads one working tree and its history through ``runner``."""

    runner: GitRunner
    top: str
    git_dir: str

    @classmethod
    async def find(cls, runner: GitRunner, cwd: str) -> Self:
        """Return the worktree that ``cwd`` is in, or raise `GitError`."""
        query = "--is-inside-work-tree", "--show-cdup", "--absolute-git-dir"
        found = await runner.git(cwd, "rev-parse", *query, check=False)
        if not found.stdout.startswith(b"true\n"):
            why = f" ({failure('git', found)})" if found.exit_status else ""
            raise GitError(f"{cwd} is not in a Git working tree{why}")
        _, up, git_dir = os.fsdecode(found.stdout[:-1]).split("\n", 2)
        if up and not (await runner.git(cwd, "check-ignore", "-q", ".", check=False)).exit_status:
            raise GitError(f"the repository around {cwd} ignores that folder")
        return cls(runner, f"{cwd}/{up}", git_dir)

    async def look(self, *, copy: bool = True, first: Collection[bytes] = ()) -> WorktreeState:
        """Say how the worktree stands.

        Args:
            copy: Put uncommitted content among Git's objects, so that it outlives a careless
                agent. No ref leads there, so it is never pushed, and ``git gc`` drops it.
            first: The paths to read first, should there be too many.
        """
        status = await read_status(self.runner, self.top)
        entries = sorted(status.entries, key=lambda it: it.path not in first)
        files = await self._examine(entries, copy)
        for entry in entries:
            file = files[entry.path]
            unchanged = not entry.certain and file.blob == entry.committed is not None
            untracked = entry.committed is None and not entry.staged
            if unchanged or (file.kind == "gone" and (entry.hidden or untracked)):
                del files[entry.path]
        marks = await self.runner.stat(self.git_dir, list(_OPERATIONS))
        operation = next((_OPERATIONS[name] for name in marks), None)
        stashes = await self._stashes(status.branch) if status.has_stashes else []
        return WorktreeState(status.branch, status.head, operation, files, stashes)

    async def files(self, paths: Iterable[bytes]) -> dict[bytes, File]:
        """What is at these paths, whatever Git's status says of them."""
        return await self._examine([Entry(path) for path in paths], copy=False)

    async def commits(
        self, tips: Iterable[str | None], *since: str | None, first_parent: bool = True
    ) -> list[str]:
        """The commits that lead to ``tips`` and to none of ``since``, the newest first."""
        if not (wanted := [tip for tip in tips if tip and tip not in since]):
            return []
        lines = "\n".join([*wanted, *(f"^{it}" for it in since if it)]) + "\n"
        options = ["--first-parent"] * first_parent
        listed = await self.runner.git(
            self.top, "rev-list", *options, "--stdin", stdin=lines.encode()
        )
        return listed.stdout.decode().split()

    async def touched(self, commits: Sequence[str]) -> dict[bytes, bool]:
        """Each path that the commits (newest first) change, and whether a change remains."""
        if not commits:
            return {}
        oldest_first = "".join(f"{commit}\n" for commit in reversed(commits)).encode()
        listed = await self.runner.git(
            self.top, "rev-list", "--no-walk=unsorted", "--parents", "--stdin", stdin=oldest_first
        )
        # A merge is compared with its first parent alone.
        pairs = b"".join(b" ".join(it.split()[:2]) + b"\n" for it in listed.stdout.splitlines())
        options = "--stdin", "-r", "-z", "--root", "--no-commit-id", "--ignore-submodules=none"
        raw = await self.runner.git(self.top, "diff-tree", *options, stdin=pairs)
        before: dict[bytes, tuple[bytes, bytes]] = {}
        remains = {}
        for old_mode, new_mode, old, new, path in RAW_CHANGE.findall(raw.stdout):
            remains[path] = before.setdefault(path, (old_mode, old)) != (new_mode, new)
        return remains

    async def contents(self, blobs: Iterable[str | None]) -> dict[str, bytes]:
        """The bytes of those of the objects that Git still has."""
        if not (wanted := "".join(f"{blob}\n" for blob in set(blobs) if blob)):
            return {}
        batch = await self.runner.git(self.top, "cat-file", "--batch", stdin=wanted.encode())
        stream, found = io.BytesIO(batch.stdout), {}
        for header in stream:
            name, _, *size = header.decode().split()
            if size:
                found[name] = stream.read(int(size[0]) + 1)[:-1]
        return found

    async def _stashes(self, branch: str | None) -> list[str]:
        """All worktrees share one list of stashes, and only the branch tells theirs apart."""
        options = "--no-show-signature", "--encoding=UTF-8", "--format=%H %gs"
        listed = await self.runner.git(self.top, "stash", "list", *options)
        ours = rf"(?m)^(\w+) (?:WIP on|On) {re.escape(branch or '(no branch)')}:"
        return re.findall(ours, listed.stdout.decode(errors="backslashreplace"))

    async def _examine(self, entries: Sequence[Entry], copy: bool) -> dict[bytes, File]:
        paths = [entry.path for entry in entries]
        stats = await self.runner.stat(self.top, paths) if paths else {}
        blobs = await self._hash(_within_limits(stats), copy)
        files = {}
        for entry in entries:
            kind, stamp = _describe(stats.get(entry.path))
            if entry.submodule_at:
                kind, stamp = "submodule", entry.submodule_at
            blob = blobs.get(entry.path)
            files[entry.path] = File(kind, stamp, blob, entry.committed, entry.staged)
        return files

    async def _hash(self, paths: list[bytes], copy: bool) -> dict[bytes, str]:
        """Git stops at a file that is unreadable or has just gone, so go on after that one."""
        blobs: dict[bytes, str] = {}
        command = "hash-object", *["-w"] * copy, "--no-filters", "--stdin-paths"
        for _ in range(_MAX_UNREADABLE):
            if not paths:
                break
            lines = b"".join(map(_quoted_line, paths))
            hashed = await self.runner.git(self.top, *command, stdin=lines, check=False)
            names = hashed.stdout.decode().split()
            blobs.update(zip(paths, names, strict=False))
            paths = paths[len(names) + 1 :]
        return blobs


def _within_limits(stats: dict[bytes, Stat]) -> list[bytes]:
    chosen, room = list[bytes](), MAX_COPIED_TOTAL
    for path, it in stats.items():
        if stat.S_ISREG(it.mode) and it.size <= min(MAX_COPIED_SIZE, room):
            room -= it.size
            chosen.append(path)
    return chosen[:MAX_COPIED_FILES]


def is_placeholder(mode: int, size: int) -> bool:
    """An agent's sandbox mounts over empty read-only files, which a kill leaves behind."""
    return stat.S_ISREG(mode) and not size and not mode & 0o222


def _describe(it: Stat | None) -> tuple[str, str]:
    if it is None or is_placeholder(it.mode, it.size):
        return "gone", ""
    if stat.S_ISDIR(it.mode):
        return "folder", ""
    kind = "link" if stat.S_ISLNK(it.mode) else "program" if it.mode & stat.S_IXUSR else "file"
    return kind, f"{it.size} {it.modified}"


def _quoted_line(path: bytes) -> bytes:
    return b'"%s"\n' % re.sub(rb'[\0-\x1f"\\]', lambda found: b"\\%03o" % ord(found[0]), path)
