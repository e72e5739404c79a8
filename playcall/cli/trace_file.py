"""``--trace FILE``: a session's trace, an event a line, kept equal to the stored one."""

import contextlib
import logging
import os
import stat
from pathlib import Path

import msgspec

from playcall.ports.errors import PlaycallError
from playcall.ports.wire import JsonObject
from playcall.snapshot.store import SessionStore

log = logging.getLogger("playcall.cli")

_EVENT_START = b'{"schemaVersion":'


class TraceFile(contextlib.AbstractContextManager["TraceFile"]):
    """Opening only checks the file. Nothing in it changes until `catch_up`.

    Args:
        session_id: The session that goes on. A new one has none, and replaces an older trace.

    Raises:
        PlaycallError: The file holds something else, which would be lost.
    """

    def __init__(self, path: Path, session_id: str | None) -> None:
        self._path = path
        is_stream = path.exists() and not path.is_file()
        if path.is_file():
            _check_contents(path, session_id)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(path, "ab" if is_stream else "a+b", opener=_privately)  # noqa: SIM115
        self._early: list[JsonObject] | None = []
        self._written: dict[str, int] = {}

    def __exit__(self, *exc_info: object) -> None:
        self._close()

    async def catch_up(self, store: SessionStore, *root_ids: str) -> None:
        """Keep the lines that the store agrees with, and replace the rest with its own.

        After a crash the file may be ahead of the store, behind it, or end in half a line.
        """
        agreed = self._file.readable()
        if agreed:
            self._file.seek(0)
        for root_id in root_ids:
            async for _, page in store.trace_pages(root_id, nested=True):
                for event in page:
                    agreed = agreed and self._is_next(event)
                    self._write(event)
        if agreed:
            self._file.truncate(self._file.tell())
        self.begin()

    def begin(self) -> None:
        """Write what was added so far, and from now on each event as it comes."""
        early, self._early = self._early or [], None
        for event in early:
            self._write(event)

    def add(self, event: JsonObject) -> None:
        if self._early is None:
            self._write(event)
        else:
            self._early.append(event)

    def _is_next(self, event: JsonObject) -> bool:
        start, line = self._file.tell(), _line(event)
        if self._file.read(len(line)) != line:
            self._file.truncate(start)
            return False
        self._written[event["sessionId"]] = event["sequence"]
        return True

    def _write(self, event: JsonObject) -> None:
        if self._file.closed or event["sequence"] <= self._written.get(event["sessionId"], 0):
            return
        self._written[event["sessionId"]] = event["sequence"]
        try:
            self._file.write(_line(event))
            self._file.flush()
        except OSError as error:
            # The store has the trace too, so this is no reason to stop an agent in mid-step.
            fix = "`playcall show SESSION --trace FILE` writes it again"
            log.warning("the trace in %s stops here: %s; %s", self._path, error.strerror, fix)
            self._close()

    def _close(self) -> None:
        with contextlib.suppress(OSError):  # It flushes again what `_write` has warned of.
            self._file.close()


def _privately(path: str, flags: int) -> int:
    """A trace holds every prompt and reply, so even an existing file is made private."""
    descriptor = os.open(path, flags, 0o600)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        with contextlib.suppress(OSError):  # Some file systems have no modes.
            os.fchmod(descriptor, 0o600)
    return descriptor


def _line(event: JsonObject) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def _check_contents(path: Path, session_id: str | None) -> None:
    with path.open("rb") as file:
        first = file.readline(1 << 20)
    if not _EVENT_START.startswith(first[: len(_EVENT_START)]):
        raise PlaycallError(f"--trace: {path} is not a trace; name another file, or remove it")
    if session_id and first.endswith(b"\n") and session_id.encode() not in first:
        raise PlaycallError(f"--trace: {path} is the trace of another session; name another file")
