"""What a session keeps for workers: whether it is queued, where it worked, and its crashes."""

import socket

import attrs

from playcall.host.records import Records
from playcall.ports.values import ErrorInfo


@attrs.frozen
class Crashes:
    """The owners that have died one after another with no step finished."""

    count: int = 0
    cursor: int = 0
    """Where the trace ended when the last of them had died."""
    set_aside: bool = False


class Queueing:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.queued = bool(records.get("queued", bool))
        """Whether it has a task and has not begun."""
        self.host = records.get("host", str)
        self.crashes = records.get("crashes", Crashes) or Crashes()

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

    def begin_work(self) -> None:
        if self.queued:
            self.queued = False
            self._records.delete("queued")
        if self.crashes.set_aside:
            self.count(Crashes())
        if self.host != (host := socket.gethostname()):
            self.host = host
            self._records.put("host", host)

    def count(self, crashes: Crashes) -> None:
        self.crashes = crashes
        self._records.put("crashes", crashes)
