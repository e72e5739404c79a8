"""What a session keeps for workers: whether it is queued, where it worked, and its crashes."""

import socket

import attrs

from playcall.host.records import Records
from playcall.ports.values import ErrorInfo

LEFT = "left"


@attrs.frozen
class Crashes:
    """The owners that have died one after another with no step finished."""

    count: int = 0
    cursor: int = 0
    """Where the trace ended when the last of them had died."""
    set_aside: bool = False
    excuse: int = 0
    """The number of the last `Excuse` that has been allowed for."""


_NO_CRASHES = Crashes()


class Queueing:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.queued = bool(records.get("queued", bool))
        """Whether it has a task and has not begun."""
        self.host = records.get("host", str)
        self.crashes = records.get("crashes", Crashes) or _NO_CRASHES
        self.left = records.get(LEFT, str)
        """Why the last worker that looked at it did not take it."""

    @property
    def error(self) -> ErrorInfo | None:
        if not self.crashes.set_aside:
            return None
        return ErrorInfo(
            "SetAside",
            f"{self.crashes.count} processes in a row died in the same step of this run, so no "
            "worker takes it until somebody resumes it",
        )

    def enqueue(self) -> None:
        self.queued = True
        self._records.put("queued", True)

    def note_taken(self) -> None:
        if self.left is not None:
            self.left = None
            self._records.delete(LEFT)

    def begin_work(self) -> None:
        if self.queued:
            self.queued = False
            self._records.delete("queued")
        if self.crashes.set_aside:
            self.count(Crashes(excuse=self.crashes.excuse))
        if self._records.store is not None and self.host != (host := socket.gethostname()):
            self.host = host
            self._records.put("host", host)

    def count(self, crashes: Crashes) -> None:
        self.crashes = crashes
        self._records.put("crashes", crashes)
