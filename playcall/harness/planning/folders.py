"""Copies and digests of the lab's own folders. All of this blocks."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import trio

from playcall.harness.evidence.rundir import LOCK_FILE, RUN_FILE
from playcall.supervision.sandboxes.workspace import Workspace

CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"))
DERIVED = CACHES | {".git", ".venv", "node_modules"}
"""Copied, but no part of a patch or a digest."""


def copy_tree(source: Path, target: Path, hidden: Collection[Path], root: Path) -> None:
    """Copy the contents of a folder, less what would lead the copy back to the original.

    Call it in one of Trio's threads. It stops when its task is cancelled.
    """
    for entry in _shown(source, hidden):
        trio.from_thread.check_cancelled()
        copy = target / entry.name
        if entry.name == ".git" and not entry.is_dir(follow_symlinks=False):
            continue  # A pointer to the repository, such as a worktree has.
        if entry.name == ".git" and any(path.is_relative_to(source) for path in hidden):
            continue  # Its history may have what is hidden.
        if entry.is_symlink():
            aim = Path(os.path.realpath(entry))
            copy.symlink_to(os.path.relpath(aim, source) if aim.is_relative_to(root) else aim)
        elif entry.is_dir():
            copy.mkdir()
            copy_tree(Path(entry), copy, hidden, root)
        elif entry.is_file():
            shutil.copy2(entry, copy)


def lay_over(source: Path, workspace: Workspace, at: str = "") -> None:
    """Copy a file, or a folder's contents, over whatever the workspace has by those names."""
    for path in source.iterdir() if source.is_dir() else [source]:
        workspace.put(at + path.name, path.resolve())
        if path.is_dir():
            lay_over(path, workspace, f"{at}{path.name}/")


def write_over(files: Mapping[str, bytes], workspace: Workspace) -> None:
    """Write files over whatever the workspace has by those names. A script is made runnable."""
    for name, data in files.items():
        workspace.put(name, None)
        (path := workspace.folder / name).unlink(missing_ok=True)  # An overlay marks a removal.
        path.write_bytes(data)
        path.chmod(0o755 if data.startswith(b"#!") else 0o644)


def tree_digest(path: Path, hidden: Collection[Path] = ()) -> str:
    content = hashlib.sha256()
    for name, file in listed(path, hidden):
        with open(file, "rb") as data:  # noqa: PTH123
            content.update(os.fsencode(name) + hashlib.file_digest(data, "sha256").digest())
    return content.hexdigest()


def context_digest(folder: Path) -> str:
    """Of all that an image may be built from. Unlike `tree_digest`, it leaves nothing out."""
    content = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        aim = path.readlink() if path.is_symlink() else path.is_file() and tree_digest(path)
        content.update(ascii((str(path.relative_to(folder)), path.lstat().st_mode, aim)).encode())
    return content.hexdigest()[:24]


def stamp(path: Path, hidden: Collection[Path]) -> int:
    """A number that changes whenever a file does. Unlike a digest, it needs none to be read."""
    states = ((name, os.stat(file)) for name, file in listed(path, hidden))  # noqa: PTH116
    return hash(tuple((name, it.st_size, it.st_mtime_ns) for name, it in states))


def listed(path: Path, hidden: Collection[Path] = ()) -> list[tuple[str, str]]:
    """The name and the path of each plain file."""
    return sorted(_files(path, hidden)) if path.is_dir() else [("", str(path))]


def _shown(folder: Path, hidden: Collection[Path]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        found = (it for it in entries if it.name != ".playcall" and not _is_run(it))
        return [it for it in found if folder / it.name not in hidden]


def _is_run(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir() and all(Path(entry, name).exists() for name in (LOCK_FILE, RUN_FILE))


def _files(folder: Path, hidden: Collection[Path], at: str = "") -> Iterator[tuple[str, str]]:
    for entry in _shown(folder, hidden):
        if entry.name in DERIVED or entry.is_symlink():
            continue
        if entry.is_dir():
            yield from _files(Path(entry), hidden, f"{at}{entry.name}/")
        elif entry.is_file():
            yield at + entry.name, entry.path
