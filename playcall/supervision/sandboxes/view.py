"""From rules about paths to the few mounts and links that show a sandbox just what it may read."""

import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from playcall.supervision.sandboxes.tools import SYSTEM

_ALWAYS_SHOWN = (*SYSTEM, Path("/etc/resolv.conf"), Path("/sys/devices/system/cpu"))
_NEVER_SHOWN = tuple(map(Path, ("/", "/tmp", "/proc", "/dev")))
_MAX_LINKS = 40


class View:
    """Making one reads the disk, so keep it for all sandboxes with the same access."""

    def __init__(self, readable: frozenset[Path], hidden: frozenset[Path]) -> None:
        self._links: dict[Path, Path] = {}
        shown = (path for path in (*_ALWAYS_SHOWN, *readable) if os.path.exists(path))  # noqa: PTH110 (Path may raise)
        self._rules = {self._resolve(path): True for path in shown}
        covered = (path.resolve() for path in hidden if path.exists())
        self._rules |= dict.fromkeys((*covered, *_NEVER_SHOWN, *_own_secrets("/etc")), False)
        self.mounts = {
            path: is_shown
            for path, is_shown in sorted(self._rules.items())
            if is_shown != self.shows(path.parent)
        }
        """Whether each path is to be shown or covered. A folder comes before what is in it."""
        self.links = {path: aim for path, aim in self._links.items() if not self.shows(path)}
        """The links on the way to what is shown, which no mount brings along."""
        self.kernel_settings = [path for path in Path("/proc").iterdir() if _can_write_in(path)]
        """The parts of /proc to make read-only: root can write there without any capability."""

    def shows(self, path: Path) -> bool:
        return next(self._rules[it] for it in (path, *path.parents) if it in self._rules)

    def leads_to(self, path: Path) -> bool:
        """Whether a path is shown, and so is each link that it names."""
        links = (it.parent.resolve() / it.name for it in (path, *path.parents) if it.is_symlink())
        return all(self.shows(it) or it in self.links for it in (path.resolve(), *links))

    def _resolve(self, path: Path, hops: int = 0) -> Path:
        """``Path.resolve``, but it notes each link that it follows."""
        real = Path("/")
        for part in path.parts[1:]:
            real = real.parent if part == ".." else real / part
            if real.is_symlink() and hops < _MAX_LINKS:
                self._links[real] = aim = real.readlink()
                real = self._resolve(real.parent / aim, hops + 1)
        return real


def _own_secrets(folder: str) -> Iterator[Path]:
    """What only its owner or group may read, such as /etc/shadow when the user is root."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() or not os.access(entry, os.R_OK):
                continue
            if entry.stat().st_mode & stat.S_IROTH:
                yield from _own_secrets(entry.path) if entry.is_dir() else ()
            elif os.listdir(entry) if entry.is_dir() else entry.stat().st_size:  # noqa: PTH208
                yield Path(entry)  # Each costs a mount, and an empty one has nothing to hide.


def _can_write_in(path: Path) -> bool:
    if path.name.isdecimal() or path.is_symlink():
        return False
    return any(os.access(it, os.W_OK) for it in itertools.chain([path], path.rglob("*")))
