"""A shield that lets cancellation through only where it is wanted."""

import math

import trio

LAST_WORDS = 5.0
"""Seconds that shielded code is still given when an open gate has used up the time."""


def is_cancelled() -> bool:
    """Whether the next checkpoint would raise ``Cancelled``."""
    return trio.current_effective_deadline() == -math.inf


class Halted(BaseException):
    """Unwinds work whose cancellation was seen where no checkpoint raised it."""


class Gate:
    """Code in ``with gate.shield`` can be cancelled only in a further ``with gate``.

    Whoever cancels a scope around the shield must also call ``stop``. That is what makes the
    gate cheap: the shield moves only when there is a cancellation to let in.
    """

    __slots__ = ("_deadline", "_open", "shield", "stopped")

    def __init__(self) -> None:
        self.shield = trio.CancelScope(shield=True)
        self.stopped = False
        self._open = False
        self._deadline = math.inf

    def stop(self) -> None:
        self.stopped = True
        if self._open:
            self.shield.shield = False

    def stop_by(self, deadline: float) -> None:
        """Stop, and cancel even the shielded code at ``deadline``.

        A block that is slow to take its cancellation must not cost the code after it all its
        time, so while the gate is open the deadline waits.
        """
        self._deadline = deadline
        if not self._open:
            self.shield.deadline = deadline
        self.stop()

    def __enter__(self) -> None:
        if self.stopped:
            raise Halted
        self._open = True

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._open = False
        if self.stopped:
            self.shield.shield = True
            self.shield.deadline = max(self._deadline, trio.current_time() + LAST_WORDS)
            if kind is None:  # The block outlasted its cancellation, so its result is not wanted.
                raise Halted
