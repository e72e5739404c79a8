"""A participant's own copy of a folder, and what it changed there. All of this blocks."""

import contextlib
import difflib
import filecmp
import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from playcall.agents.scratch import remove
from playcall.harness.rundir import LOCK_FILE, RUN_FILE

MAX_DIFF = 2**20
MAX_DIFFED_FILE = 2**18
MAX_DIFFED_LINES = 10_000
"""The time that difflib takes can grow with the square of this."""

# Copied, but no part of a diff or a digest.
_DERIVED = frozenset(
    (".git", ".venv", "node_modules", "__pycache__", ".pytest_cache", ".mypy_cache", ".DS_Store")
)


def copy_tree(source: Path, target: Path, hidden: Collection[Path], root: Path) -> None:
    """Copy the contents of a folder, less what would lead the copy back to the original."""
    for path in _shown(source, hidden):
        copy = target / path.name
        if path.name == ".git" and (path.is_symlink() or path.is_file()):
            continue  # A pointer to the repository, such as a worktree has.
        if path.is_symlink():
            aim = Path(os.path.realpath(path))
            inside = aim.is_relative_to(root)
            copy.symlink_to(os.path.relpath(aim, source) if inside else aim)
        elif path.is_dir():
            copy.mkdir()
            copy_tree(path, copy, hidden, root)
        elif path.is_file():
            shutil.copy2(path, copy)


def lay_over(source: Path, target: Path) -> None:
    """Copy over what is there. A link that the actor left is replaced, never followed."""
    for path in source.iterdir() if source.is_dir() else [source]:
        copy = target / path.name
        if copy.is_symlink() or not (path.is_dir() and copy.is_dir()):
            remove(copy)
        if path.is_dir():
            copy.mkdir(exist_ok=True)
            lay_over(path, copy)
        else:
            shutil.copy(path, copy)


def changes(
    before: Path | None, after: Path, hidden: Collection[Path], clean: Callable[[str], str]
) -> str:
    """A unified diff of two folders. Each side is redacted whole, before it is cut into lines."""
    old, new = dict(_files(before, hidden)) if before else {}, dict(_files(after, ()))
    parts, size = [], 0
    for name in sorted(old.keys() | new.keys()):
        was, now = old.get(name), new.get(name)
        if was and now and filecmp.cmp(was, now):
            continue
        if size > MAX_DIFF:
            parts.append("The diff is cut short here.\n")
            break
        sides = [_text(path) if path else "" for path in (was, now)]
        if None in sides:
            part = f"Binary or large file {name} differs\n"
        else:
            first, second = (clean(side or "").splitlines() for side in sides)
            labels = f"a/{name}" if was else "/dev/null", f"b/{name}" if now else "/dev/null"
            lines = difflib.unified_diff(first, second, *labels, lineterm="")
            part = ("\n".join(lines) or f"File {name} differs") + "\n"
        parts.append(part)
        size += len(part)
    return clean("".join(parts))


def tree_digest(path: Path, hidden: Collection[Path] = ()) -> str:
    content = hashlib.sha256()
    for name, file in _listed(path, hidden):
        with file.open("rb") as data:
            content.update(os.fsencode(name) + hashlib.file_digest(data, "sha256").digest())
    return content.hexdigest()


def stamp(path: Path, hidden: Collection[Path]) -> int:
    """A number that changes whenever a file does. Unlike a digest, it needs none to be read."""
    states = ((name, file.stat()) for name, file in _listed(path, hidden))
    return hash(tuple((name, it.st_size, it.st_mtime_ns) for name, it in states))


def _listed(path: Path, hidden: Collection[Path]) -> list[tuple[str, Path]]:
    return sorted(_files(path, hidden)) if path.is_dir() else [("", path)]


def _shown(folder: Path, hidden: Collection[Path]) -> Iterator[Path]:
    for path in folder.iterdir():
        is_run = (path / LOCK_FILE).exists() and (path / RUN_FILE).exists()
        if not (is_run or path in hidden or path.name == ".playcall"):
            yield path


def _files(folder: Path, hidden: Collection[Path], at: str = "") -> Iterator[tuple[str, Path]]:
    for path in _shown(folder, hidden):
        if path.name in _DERIVED or path.is_symlink():
            continue
        if path.is_dir():
            yield from _files(path, hidden, f"{at}{path.name}/")
        elif path.is_file():
            yield at + path.name, path


def _text(path: Path) -> str | None:
    with contextlib.suppress(UnicodeDecodeError):
        if path.stat().st_size <= MAX_DIFFED_FILE and b"\0" not in (data := path.read_bytes()):
            return data.decode() if data.count(b"\n") <= MAX_DIFFED_LINES else None
    return None
