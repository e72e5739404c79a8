"""What Git says is uncommitted, read from its two listings. Paths are bytes, from the top."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from playcall.git.runner import GitRunner

# What tools leave behind in a project that has no .gitignore yet. None of it is anyone's work.
_CACHES = (
    *("__pycache__/", "*.pyc", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
    *(".coverage", ".tox/", ".venv/", "*.egg-info/", "node_modules/", ".DS_Store", ".*.sw[op]"),
)
_REWRITTEN_IF_TRACKED = (b".pyc", b".DS_Store")

_STATUS = (
    *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    *("--untracked-files=normal", "--ignore-submodules=none", "--show-stash"),
)
# In `ls-files -v --stage`: an untracked path, or one that `status` was told to pass over.
_UNLISTED = re.compile(rb"\0(?:\? |[a-zS] 100\d+ (\w+) 0\t)([^\0]+)")
_NO_MODE = b"000000"


class Entry(NamedTuple):
    path: bytes
    committed: str | None = None
    """Its object in HEAD."""
    staged: bool = False
    certain: bool = True
    """If not, only the content can tell whether the file differs from HEAD."""
    hidden: bool = False
    """Marked assume-unchanged or skip-worktree. A sparse checkout lacks such files."""
    submodule_at: str | None = None


class Status(NamedTuple):
    branch: str | None
    head: str | None
    entries: list[Entry]
    has_stashes: bool


async def read_status(runner: GitRunner, top: str) -> Status:
    """Untracked folders and submodules are given file by file."""
    records = (await runner.git(top, *_STATUS)).stdout.split(b"\0")
    headers = dict(it[2:].split(b" ", 1) for it in records if it.startswith(b"# "))
    entries: dict[bytes, Entry] = {}
    for entry, is_submodule in _tracked(records):
        if is_submodule:
            inner = await read_status(runner, f"{top}/{os.fsdecode(entry.path)}")
            if inner.head != entry.committed:
                entries[entry.path] = entry._replace(submodule_at=inner.head)
            for it in inner.entries:
                path = b"%s/%s" % (entry.path, it.path)
                entries[path] = it._replace(path=path)
        elif not entry.path.endswith(_REWRITTEN_IF_TRACKED):
            entries[entry.path] = entry

    others = ["--others", "--exclude-standard", *(f"--exclude={it}" for it in _CACHES)]
    any_untracked = any(it.startswith(b"? ") for it in records)
    listing = await runner.git(top, "ls-files", "-z", "-v", "--stage", *others * any_untracked)
    for blob, name in _UNLISTED.findall(b"\0" + listing.stdout):
        path = name.rstrip(b"/")  # A repository that is no submodule is listed as a folder.
        entry = Entry(path, blob.decode(), certain=False, hidden=True) if blob else Entry(path)
        entries.setdefault(path, entry)

    branch, head = headers[b"branch.head"], headers[b"branch.oid"]
    return Status(
        None if branch == b"(detached)" else branch.decode(errors="backslashreplace"),
        None if head == b"(initial)" else head.decode(),
        list(entries.values()),
        b"stash" in headers,
    )


def _tracked(records: list[bytes]) -> Iterator[tuple[Entry, bool]]:
    """Yield each changed path that Git knows, and whether a submodule is checked out there."""
    for record in records:
        if record.startswith(b"1 "):
            _, letters, module, old_mode, _, new_mode, old, _, path = record.split(b" ", 8)
            staged = not letters.startswith(b".")
            # A hook that writes a file under `git commit FILE` leaves only the index behind.
            certain = letters != b"D." and (b"." in letters or old_mode != new_mode)
            committed = None if old_mode == _NO_MODE else old.decode()
            is_submodule = module.startswith(b"S") and module != b"S..." and new_mode == b"160000"
            yield Entry(path, committed, staged, certain), is_submodule
        elif record.startswith(b"u "):
            yield Entry(record.split(b" ", 10)[-1], staged=True), False
