"""Notices a full disk, and tells who filled it from those who only suffered from it.

It goes by what the file system says. An agent's "No space left on device" proves nothing.
"""

import contextlib
import math
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path

import attrs
import trio

from playcall.harness.alerts import alert
from playcall.harness.evidence.outcomes import Ending, HarnessError, excluded

MIN_FREE = 2**20
"""With fewer bytes than this to spare, a disk is full."""
MAX_FAIR_USE = 2**30
"""Nobody is blamed for writing less than this, or than a quarter of a smaller disk."""

_POLL = 0.1
_PATIENCE = 60.0


@attrs.define(eq=False)
class DiskUse:
    """One participant's time on the disk. All that it writes lies under ``folder``."""

    folder: Path
    was_full: bool = False
    _since: float = math.inf
    _allowed: float = math.inf
    _written: int = 0

    def begin(self) -> None:
        """From now on what is written is the actor's doing, and not that of the set-up."""
        disk = os.statvfs(self.folder)
        fair = min(MAX_FAIR_USE, disk.f_blocks * disk.f_frsize / 4)
        self._allowed = max(fair, disk.f_bavail * disk.f_frsize / 2)
        self._since = time.time() - _POLL  # A file's time comes from a coarser clock.

    async def measure(self) -> None:
        written = await trio.to_thread.run_sync(_bytes_written, self.folder, self._since)
        self._written = max(self._written, written)

    @property
    def ending(self) -> Ending | None:
        """What takes the place of its own ending.

        Passes go too: to run only the failures again would give them a second chance.
        """
        if self._written > self._allowed:
            return Ending("actor_error", f"It filled the disk with {self._written >> 20:,} MiB.")
        if self.was_full:
            return excluded("disk_full", "The disk was full while it ran.")
        return None


class DiskMonitor:
    """Watches the disks of one worker's workspaces and evidence. Start `poll` in a nursery."""

    def __init__(self, *places: Path) -> None:
        self._places = places
        self._users: set[DiskUse] = set()
        self._wanted = trio.Event()

    async def poll(self) -> None:
        await self._wanted.wait()
        while True:
            await trio.sleep(_POLL)
            for user in self._look():
                await user.measure()

    @contextlib.asynccontextmanager
    async def watching(self, folder: Path) -> AsyncIterator[DiskUse]:
        """Leave the block before ``folder`` is removed."""
        self._users.add(user := DiskUse(folder))
        self._wanted.set()
        try:
            yield user
            self._look()
            if user.was_full:
                await user.measure()
                await trio.sleep(2 * _POLL)  # So that the other workers see it too.
        finally:
            self._users.remove(user)

    async def wait_for_room(self) -> None:
        """Return once no disk is full. Raise `HarnessError` if nobody is left to free one."""
        waited = 0.0
        while place := self._full_place():
            if waited > _PATIENCE:
                raise HarnessError(f"the disk of {place} is full; make room, and run this again")
            alert(f"The disk of {place} is full; waiting for room.")
            await trio.sleep(_POLL)
            waited = 0.0 if self._users else waited + _POLL

    def _look(self) -> list[DiskUse]:
        """If a disk is full, note that for all who are at work, and return those new to it."""
        if not (self._users and self._full_place()):
            return []
        newly = [user for user in self._users if not user.was_full]
        for user in newly:
            user.was_full = True
        return newly

    def _full_place(self) -> Path | None:
        return next(filter(_is_full, self._places), None)


def _is_full(place: Path) -> bool:
    disk = os.statvfs(place)
    # Some file systems state no size, or no number of inodes.
    no_bytes = disk.f_blocks and disk.f_bavail * disk.f_frsize < MIN_FREE
    return bool(no_bytes or (disk.f_files and not disk.f_favail))


def _bytes_written(folder: Path, since: float) -> int:
    """A copy keeps the time of its original, so the workspace's own files do not count."""
    sizes = {}  # By inode, since a file may have several names.
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                if (file := Path(parent, name).lstat()).st_mtime >= since:
                    sizes[file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())
