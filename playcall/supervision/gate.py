"""A shield that lets cancellation through only where it is wanted."""

import trio


class Halted(BaseException):
    """Unwinds work whose cancellation was seen where no checkpoint raised it."""


class Gate:
    """Code in ``with gate.shield`` can be cancelled only in a further ``with gate``.

    Whoever cancels a scope around the shield must also call ``stop``. That is what makes the
    gate cheap: the shield moves only when there is a cancellation to let in.
    """

    __slots__ = ("_open", "shield", "stopped")

    def __init__(self, deadline: float) -> None:
        self.shield = trio.CancelScope(shield=True, deadline=deadline)
        self.stopped = False
        self._open = False

    def stop(self) -> None:
        self.stopped = True
        if self._open:
            self.shield.shield = False

    def __enter__(self) -> None:
        if self.stopped:
            raise Halted
        self._open = True

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._open = False
        if self.stopped:
            self.shield.shield = True
            if kind is None:  # The block outlasted its cancellation, so its result is not wanted.
                raise Halted
