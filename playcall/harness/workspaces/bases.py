"""The folders that workspaces start as. Each is made once, for all who need the same."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from pathlib import Path

import attrs
import trio

from playcall.agents.programs.scratch import remove
from playcall.harness.evidence.outcomes import HarnessError

MAX_IDLE = 8
"""With a workspace for each case, keeping them all would fill the disk."""


@attrs.define(eq=False)
class _Base:
    lock: trio.Lock = attrs.Factory(trio.Lock)
    users: int = 0
    folder: Path | None = None
    failure: HarnessError | None = None


class Bases:
    """A cache of base folders by key, which keeps up to ``MAX_IDLE`` that nobody uses."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._bases: dict[Hashable, _Base] = {}
        self._idle: dict[Hashable, None] = {}
        """The longest unused comes first."""

    @contextlib.asynccontextmanager
    async def use(
        self, key: Hashable, fill: Callable[[Path], Awaitable[None]]
    ) -> AsyncIterator[Path]:
        """Yield the base with this key. If there is none, ``fill`` makes it from an empty folder.

        A failed set-up is raised for all who come later. After any other error the next one tries.
        """
        base = self._bases.setdefault(key, _Base())
        self._idle.pop(key, None)
        base.users += 1
        try:
            async with base.lock:
                if base.failure:
                    raise HarnessError(str(base.failure), base.failure.exclusion)
                folder = base.folder or await self._make(base, fill)
            yield folder
        finally:
            base.users -= 1
            if not base.users:
                self._idle[key] = None
                await self._trim()

    async def _make(self, base: _Base, fill: Callable[[Path], Awaitable[None]]) -> Path:
        parent = Path(tempfile.mkdtemp(prefix="base-", dir=self._scratch))
        try:
            (folder := parent / "files").mkdir()
            await fill(folder)
        except BaseException as error:
            if isinstance(error, HarnessError) and error.exclusion == "setup":
                base.failure = error
            await discard(parent)
            raise
        base.folder = folder
        return folder

    async def _trim(self) -> None:
        if len(self._idle) > MAX_IDLE:
            del self._idle[key := next(iter(self._idle))]
            if folder := self._bases.pop(key).folder:
                await discard(folder.parent)


async def discard(folder: Path) -> None:
    """Remove a folder, even in a task that is cancelled."""
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(remove, folder)
