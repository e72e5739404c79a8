"""A private, writable view of a folder: an overlay on it, or a copy. All of this blocks.

What is found in one may be anything, so no link in it is ever followed. Use these methods only
while no program runs in it.
"""

import contextlib
import filecmp
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

import attrs

MAX_PATH = 1500
MAX_DEPTH = 100

Kind: TypeAlias = Literal["file", "link", "folder", "other"]
"""``other`` cannot be copied: a socket, a pipe, or what lies past ``MAX_PATH`` or ``MAX_DEPTH``."""

# How overlayfs marks a removal, and a folder that was removed and made again.
_WHITEOUT, _OPAQUE = stat.S_IFCHR, "user.overlay.opaque"
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "folder"}


class Change(NamedTuple):
    """A path that differs from the base. A kind is ``None`` where there is nothing."""

    name: str
    before: Kind | None
    after: Kind | None


@attrs.frozen(kw_only=True)
class Workspace:
    base: Path
    """What it starts as. This is never written."""
    folder: Path
    """Where its files lie on this machine: all of them or, in an overlay, those that changed."""
    path: Path
    """Where its programs find it."""
    alias: Path | None = None
    """A second path to it, for files that name the folder which the base was copied from."""
    is_overlay: bool = False

    def create(self, copy: Callable[[str, str], object] = shutil.copy2) -> Self:
        """Make its folder. Unless it is an overlay, ``copy`` is called for each plain file."""

        def copy_if_plain(source: str, target: str) -> None:
            if stat.S_ISREG(os.lstat(source).st_mode):
                copy(source, target)

        if self.is_overlay:
            self.folder.mkdir()
        else:
            shutil.copytree(self.base, self.folder, symlinks=True, copy_function=copy_if_plain)
        return self

    def changes(self) -> Iterator[Change]:
        """Yield what differs, each folder before its contents. An overlay reads only that."""
        return self._compare("", "folder", "folder", whole=not self.is_overlay)

    def put(self, name: str, source: Path | None, *, share: bool = False) -> None:
        """Make a path what ``source`` is: a file, a link, a folder (without contents) or nothing.

        Args:
            share: A file may be linked to ``source``, which then changes with it.
        """
        kind, target = _kind(source) if source else None, self.folder
        *parents, last = name.split("/")
        for part in parents:
            self._make_folder(target := target / part)
        target /= last
        if source and kind == "folder":
            self._make_folder(target)
            _copy_mode(source, target)
            return
        _clear(target)
        if source is None:
            if self.is_overlay:
                os.mknod(target, _WHITEOUT)
        elif share and kind == "file":
            os.link(source, target)
        else:
            shutil.copy(source, target, follow_symlinks=False)

    def _make_folder(self, path: Path) -> None:
        if _kind(path) == "folder":
            _allow(path, stat.S_IRWXU)
            return
        was_replaced = os.path.lexists(path)
        _clear(path)
        path.mkdir()
        if was_replaced and self.is_overlay:  # What the base has there must stay gone.
            os.setxattr(path, _OPAQUE, b"y")
        elif (covered := self.base / path.relative_to(self.folder)).is_dir():
            _copy_mode(covered, path)

    def _compare(
        self, at: str, before: Kind | None, after: Kind | None, *, whole: bool
    ) -> Iterator[Change]:
        """With ``whole``, a name that ``folder`` lacks here is gone, and not just unchanged."""
        names = set()
        if after == "folder":
            _allow(here := self.folder / at, stat.S_IRWXU)
            names.update(os.listdir(here))  # noqa: PTH208
            whole = whole or _is_opaque(here)
        if before == "folder" and (whole or after != "folder"):
            names.update(os.listdir(self.base / at))  # noqa: PTH208
        for name in sorted(at + it for it in names):
            old, new = self.base / name, self.folder / name
            was = _kind(old) if before == "folder" else None
            if len(os.fsencode(name)) > MAX_PATH or name.count("/") >= MAX_DEPTH:
                yield Change(name, None, "other")
                continue
            now = _kind(new) if after == "folder" else None
            if now == "file":
                _allow(new, stat.S_IRUSR)
            if was != now or not _is_same(now, old, new):
                yield Change(name, was, now)
            if "folder" in (was, now):
                yield from self._compare(f"{name}/", was, now, whole=whole)


def _kind(path: Path) -> Kind | None:
    try:
        found = stat.S_IFMT(path.lstat().st_mode)
    except FileNotFoundError:
        return None
    return None if found == _WHITEOUT else _KINDS.get(found, "other")


def _is_same(kind: Kind | None, old: Path, new: Path) -> bool:
    if kind == "file":
        return old.stat().st_mode == new.stat().st_mode and filecmp.cmp(old, new, shallow=False)
    if kind == "folder":
        return old.stat().st_mode | stat.S_IRWXU == new.stat().st_mode | stat.S_IRWXU
    return kind != "link" or old.readlink() == new.readlink()


def _is_opaque(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.getxattr(folder, _OPAQUE) == b"y"
    return False


def _allow(path: Path, rights: int) -> None:
    """A program can lock its owner out of a file, and the owner can undo that."""
    if (mode := path.lstat().st_mode) & rights != rights:
        path.chmod(stat.S_IMODE(mode) | rights)


def _copy_mode(source: Path, folder: Path) -> None:
    folder.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IRWXU)


def _clear(path: Path) -> None:
    if _kind(path) == "folder":
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
