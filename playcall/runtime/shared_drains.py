"""Lets tasks that run side by side share their checkpoints."""

import trio

_TURNS_TO_GATHER = 3
"""Turns of the scheduler: enough for a task that is ready to run to reach its own next drain."""


class SharedDrains:
    """One drain runs at a time, and all who come meanwhile are served by a single next one.

    Behind a plain lock, each waiter would find that others had moved since, and commit for itself.
    """

    __slots__ = ("_current", "_next", "_save")

    def __init__(self) -> None:
        self._current: trio.Event | None = None
        self._next: trio.Event | None = None
        self._save = False

    async def enter(self, save: bool, behind: bool) -> bool | None:
        """Return ``None`` once another task has drained for the caller.

        Otherwise the caller must drain and `leave`, and the result is whether anyone asked to save.
        If the store is ``behind``, so that the drain will commit, others first get time to join it.
        """
        self._save |= save
        if self._next is not None:
            await self._next.wait()
            return None
        mine = trio.Event()
        if behind or self._current is not None:
            self._next = mine
            try:
                if self._current is not None:
                    await self._current.wait()
                for _ in range(_TURNS_TO_GATHER * behind):
                    await trio.lowlevel.cancel_shielded_checkpoint()
            except BaseException:
                mine.set()
                raise
            finally:
                self._next = None
        self._current, save, self._save = mine, self._save, False
        return save

    def leave(self) -> None:
        assert self._current is not None
        self._current.set()
        self._current = None
