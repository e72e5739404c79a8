"""One participant's folder. All text is redacted on its way in."""

import os
import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from playcall._wording import shorten
from playcall.agents.secrets.redaction import LOCAL_PATH, RUNTIME_PATH, TARGET_CWD
from playcall.harness.actors.contract import ActorInput
from playcall.harness.alerts import alert
from playcall.harness.evidence.outcomes import STATUS, Ending, shortage_behind
from playcall.harness.evidence.rundir import EVENTS_FILE, TRACE_FILE, TRANSCRIPT_FILE, write_file
from playcall.harness.evidence.trace import (
    MAX_TITLE,
    CommandRef,
    ToolRef,
    Trace,
    TraceItem,
    encode,
    now,
)
from playcall.ports.results import ScriptRequest, ScriptResult, is_cut
from playcall.ports.wire import Json

T = TypeVar("T")

MAX_TEXT = 100_000
MAX_OUTPUT = 4_000
TAIL = 2_000

_AMPLE = 10 * MAX_TEXT
_ESCAPE_CODE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Evidence:
    """Writes one participant's files. The writes are small and not synced, so need no thread."""

    __slots__ = ("_cwd", "_disk", "_prefix", "_redaction", "folder")

    def __init__(self, input: ActorInput) -> None:
        self.folder = input.run_root / input.folder
        self._prefix = f"{self.folder}/"
        self._cwd = str(input.cwd)
        self._redaction = input.redaction
        self._disk = input.disk

    def clean(self, text: str) -> str:
        """Redact text, once rid of the control codes that could hide a secret or harm a reader."""
        return self._redaction.redact_text(self._plain(text))

    def clean_common(self, text: str) -> str:
        """As `clean`, for what other participants have too, such as a file before its change."""
        return self._redaction.redact_common(self._plain(text))

    def reason(self, ending: Ending) -> str:
        """An ending's words, to store. If an error loses a path here, the user is shown it."""
        stored = shorten(self.clean(ending.reason), MAX_OUTPUT)
        is_error = ending.completion_reason in ("actor_error", "harness_error")
        if is_error and (LOCAL_PATH in stored or RUNTIME_PATH in stored):
            local = self._redaction.redact_secrets(self._plain(ending.reason))
            alert(shorten(local, TAIL), stored)
        return stored

    def clean_all(self, value: T) -> T:
        """Return a copy of a record with every string in it redacted."""
        return msgspec.convert(self._clean_json(msgspec.to_builtins(value)), type(value))

    def clean_item(self, item: TraceItem) -> None:
        """Redact an item, and only then shorten it, so that no secret is cut out of shape."""
        clean = self.clean
        item.id, item.at = clean(item.id), now()
        item.title = shorten(clean(" ".join(clean(item.title).split())), MAX_TITLE)
        item.status = item.status and clean(item.status)
        item.text = item.text and self._start_of(item.text)
        if tool := item.tool:
            item.tool = ToolRef(tool.server and clean(tool.server), tool.name and clean(tool.name))
        if command := item.command:
            item.command = CommandRef(
                command.text and self._start_of(command.text),
                command.cwd and clean(command.cwd),
                command.exit_code,
                command.output_tail and clean(command.output_tail)[-MAX_OUTPUT:],
            )

    def begin(self, first_event: Json) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            self._drop_or_raise(error)
        self.write(EVENTS_FILE, encode(first_event) + b"\n")

    def log(self, event: Json) -> None:
        self.write(EVENTS_FILE, encode(event) + b"\n", os.O_APPEND)

    def store(self, trace: Trace) -> str:
        """Write the trace and the transcript, and return the transcript."""
        text = transcript(trace)
        self.write(TRANSCRIPT_FILE, text.encode())
        self.write(TRACE_FILE, encode(trace))
        return text

    def write(self, name: str, data: bytes, mode: int = os.O_TRUNC) -> None:
        try:
            write_file(self._prefix + name, data, mode)
        except OSError as error:
            self._drop_or_raise(error)

    def amend(self, trace: Trace, ending: Ending) -> None:
        """Give a trace another ending. It has to be stored again."""
        trace.exclusion = ending.exclusion
        trace.completion_reason, trace.stop_cause = ending.completion_reason, ending.stop_cause
        trace.status, trace.reason = STATUS[ending.completion_reason], self.reason(ending)
        self.log({"event": "reviewed", "at": now(), "as": trace.completion_reason})

    def _drop_or_raise(self, error: OSError) -> None:
        if not (self._disk and (self._disk.was_full or shortage_behind(error) == "disk_full")):
            raise error
        self._disk.was_full = True

    def _plain(self, text: str) -> str:
        if not text.isprintable() and _CONTROL.search(text):
            text = _CONTROL.sub("", _ESCAPE_CODE.sub("", re.sub("\r\n?", "\n", text)))
        if self._cwd in text and self._cwd.count("/") > 1:
            text = re.sub(rf"{re.escape(self._cwd)}(?![\w-])", TARGET_CWD, text)
        return text

    def _start_of(self, text: str) -> str:
        """Redacting all of a huge text would use up the time of the other participants."""
        start = self.clean(text[:_AMPLE])
        if len(text) > _AMPLE and len(start) < 2 * MAX_TEXT:  # The cut, in a secret, could show.
            start = self.clean(text)
        return shorten(start, MAX_TEXT)

    def _clean_json(self, value: Json, name: str = "") -> Json:
        if isinstance(value, dict):
            named = ((str(key), item) for key, item in value.items())
            return {self.clean(key): self._clean_json(item, key) for key, item in named}
        if isinstance(value, list | tuple):
            return [self._clean_json(item, name) for item in value]
        if isinstance(value, str):
            return self._redaction.redact_value(name, self.clean(value))
        return value


def script_item(
    item_id: str, title: str, request: ScriptRequest, result: ScriptResult
) -> TraceItem:
    output = result.output
    if is_cut(output):
        # The tail may start inside a secret, which would then be out of shape.
        output = re.sub(r"\n\S*", "\n", output, count=1)
    command = CommandRef(request.command, None, result.exit_status, output)
    status = "failed" if result.exit_status else "completed"
    return TraceItem(item_id, "command", "completed", title, status, command=command)


def transcript(trace: Trace) -> str:
    return "".join(_paragraphs(trace))


def _paragraphs(trace: Trace) -> Iterator[str]:
    for item in trace.items:
        status = f" ({item.status})" if item.status else ""
        yield f"[{item.kind}] {item.title}{status}\n"
        for text in item.text, item.command and item.command.output_tail:
            if text:
                yield text.rstrip() + "\n"
        yield "\n"
    yield f"[{trace.completion_reason}] {trace.reason}\n"
